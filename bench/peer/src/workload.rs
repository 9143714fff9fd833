//! The workload that both drivers get.

use anyhow::{Context, Result, ensure};

use crate::card::{EmulatedCard, FRAME_LEN, Mode};
pub use mlx_pmd_bench::case::{BURST, Case};

/// A driver under the application's loop. It must outlive the use of its [`EmulatedCard`].
pub trait Driver {
    /// Receives a burst and, unless it is empty, reads each length and sends it. Returns the bytes.
    fn forward_burst(&mut self) -> usize;
}

/// A case, run in rounds. In each the card delivers frames, the driver forwards them, and the card
/// sends them.
#[derive(Clone, Copy)]
pub struct Workload {
    pub case: Case,
    /// The cores of the driver and the card, if the card has its own.
    pub cores: Option<(usize, usize)>,
}

impl Workload {
    pub fn warm(case: Case) -> Workload {
        Workload { case, cores: None }
    }

    pub fn mode(self) -> Mode {
        use Case::*;
        Mode {
            compressed: self.case.is_compressed(),
            striding: self.case == Burst32Striding,
            inline: matches!(self.case, Burst32Inline | Burst32Striding | Burst1Inline),
        }
    }

    pub fn ring(self) -> u32 {
        if self.cores.is_some() { 4096 } else { 256 }
    }

    /// The bursts in a round. A card on another core delivers a backlog, as under full load, so
    /// that one burst's cache misses may overlap the next one's.
    pub fn bursts(self) -> usize {
        match (self.case, self.cores) {
            (Case::EmptyPoll, _) => 32,
            (_, Some(_)) => 8,
            (_, None) => 1,
        }
    }

    /// The packets in a round, or its polls if it has none.
    pub fn units(self) -> usize {
        self.bursts() * self.case.arrivals().max(1)
    }

    pub fn deliver(self, emulated: &mut EmulatedCard) -> Result<()> {
        (0..self.bursts()).try_for_each(|_| emulated.deliver(self.case.arrivals()))
    }

    pub fn check_bytes(self, seen: usize) -> Result<()> {
        let arrived = self.bursts() * self.case.arrivals() * FRAME_LEN;
        ensure!(
            seen == arrived,
            "the application saw {seen} bytes where {arrived} had arrived"
        );
        Ok(())
    }

    /// Runs `rounds` on this thread. `bursts` is the driver's part, and returns the bytes that it
    /// saw.
    pub fn run_rounds(
        self,
        emulated: &mut EmulatedCard,
        rounds: usize,
        mut bursts: impl FnMut() -> usize,
    ) -> Result<()> {
        (0..rounds).try_for_each(|_| {
            self.deliver(emulated)?;
            self.check_bytes(bursts())?;
            emulated.collect()
        })
    }

    #[inline(always)]
    pub fn forward_bursts(self, driver: &mut impl Driver) -> usize {
        (0..self.bursts()).map(|_| driver.forward_burst()).sum()
    }
}

/// The value of a `name: value` line in a file of this process under /proc.
pub fn proc_self_field(file: &str, name: &str) -> Result<String> {
    let path = format!("/proc/self/{file}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let field = fields.find(|field| field.0 == name);
    let field = field.with_context(|| format!("{path} has no {name}"))?;
    Ok(field.1.trim().into())
}

/// The cores that the main thread may use, as a list such as `0-3,8`.
pub fn allowed_cores() -> Result<String> {
    proc_self_field("status", "Cpus_allowed_list")
}
