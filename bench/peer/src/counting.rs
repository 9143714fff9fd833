//! Instructions per packet, from runs of this program under callgrind.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use mlx_pmd_tools::cli::usage;

use crate::callgrind;
use crate::dpdk::{self, Dpdk, Harness};
use crate::ours::{self, Ours};
use crate::player::Player;
use crate::work::{Case, Driver, Work};

/// Packets, or empty polls. So many that the first lap of the rings does not show.
const UNITS: usize = 1 << 15;

pub struct Counts {
    pub ours: f64,
    /// One for each variant.
    pub dpdk: Vec<f64>,
}

fn forward(work: Work, (mut driver, mut player): (impl Driver, Player)) -> Result<()> {
    work.play(&mut player, UNITS / work.units(), || {
        work.take_turns(&mut driver)
    })
}

/// The run that is counted: of our driver, or of a variant of DPDK.
pub fn run_case(harness: &Harness, case: Case, variant: Option<usize>) -> Result<()> {
    let (work, variants) = (Work::warm(case), harness.variants().len());
    let Some(variant) = variant else {
        return forward(work, Ours::open(work)?);
    };
    ensure!(
        variant < variants,
        usage(format!("DPDK's variants are 0 to {}", variants - 1))
    );
    forward(work, Dpdk::open(harness, variant, work)?)
}

fn count(case: Case, variant: Option<usize>) -> Result<f64> {
    let mut arguments = vec![format!("--run-case={}", case.name())];
    arguments.extend(variant.map(|variant| format!("--variant={variant}")));
    let function = variant.map_or(ours::COUNTED_FUNCTION, |_| dpdk::COUNTED_FUNCTION);
    let total = callgrind::count(function, &std::env::current_exe()?, &arguments)
        .map_err(|error| anyhow!("{}: {error}", arguments.join(" ")))?;
    Ok(total as f64 / UNITS as f64)
}

pub fn compare(case: Case, variants: usize) -> Result<Counts> {
    thread::scope(|scope| {
        let dpdk: Vec<_> = (0..variants)
            .map(|variant| scope.spawn(move || count(case, Some(variant))))
            .collect();
        let ours = count(case, None)?;
        let dpdk = dpdk
            .into_iter()
            .map(|run| run.join().expect("counting does not panic"))
            .collect::<Result<_>>()?;
        Ok(Counts { ours, dpdk })
    })
}
