//! The work that both drivers get.

use anyhow::{Context, Result, ensure};

pub use crate::case::{BURST, Case};
use crate::player::{FRAME_LEN, Player};

/// A driver under the application's loop. It must outlive the use of its [`Player`].
pub trait Driver {
    /// Receives a burst and, unless it is empty, reads each length and sends it. Returns the bytes.
    fn turn(&mut self) -> usize;
}

/// A case, in rounds: the card delivers, the driver takes its turns, the card sends.
#[derive(Clone, Copy)]
pub struct Work {
    pub case: Case,
    /// The cores of the driver and the card, if the card has its own.
    pub cores: Option<(usize, usize)>,
}

impl Work {
    pub fn warm(case: Case) -> Work {
        Work { case, cores: None }
    }

    pub fn compressed(self) -> bool {
        self.case == Case::Burst32Compressed
    }

    pub fn ring(self) -> u32 {
        if self.cores.is_some() { 4096 } else { 256 }
    }

    /// The turns in a round. From another core comes a backlog, as under full load, so that one
    /// burst's cache misses may overlap the next one's.
    pub fn turns(self) -> usize {
        match (self.case, self.cores) {
            (Case::EmptyPoll, _) => 32,
            (_, Some(_)) => 8,
            (_, None) => 1,
        }
    }

    /// The packets in a round, or its polls if it has none.
    pub fn units(self) -> usize {
        self.turns() * self.case.arrivals().max(1)
    }

    pub fn deliver(self, player: &mut Player) -> Result<()> {
        (0..self.turns()).try_for_each(|_| player.deliver(self.case.arrivals()))
    }

    pub fn check_bytes(self, seen: usize) -> Result<()> {
        let arrived = self.turns() * self.case.arrivals() * FRAME_LEN;
        ensure!(
            seen == arrived,
            "the application saw {seen} bytes where {arrived} had arrived"
        );
        Ok(())
    }

    /// Plays `rounds` on this thread. `turns` is the driver's part, and returns the bytes it saw.
    pub fn play(
        self,
        player: &mut Player,
        rounds: usize,
        mut turns: impl FnMut() -> usize,
    ) -> Result<()> {
        (0..rounds).try_for_each(|_| {
            self.deliver(player)?;
            self.check_bytes(turns())?;
            player.collect()
        })
    }

    #[inline(always)]
    pub fn take_turns(self, driver: &mut impl Driver) -> usize {
        (0..self.turns()).map(|_| driver.turn()).sum()
    }
}

/// The value of a `name: value` line in a file of this process under /proc.
pub fn own_status(file: &str, name: &str) -> Result<String> {
    let path = format!("/proc/self/{file}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let field = fields.find(|field| field.0 == name);
    let field = field.with_context(|| format!("{path} has no {name}"))?;
    Ok(field.1.trim().into())
}

/// The cores that the main thread may use, as a list such as `0-3,8`.
pub fn allowed_cores() -> Result<String> {
    own_status("status", "Cpus_allowed_list")
}
