//! Instructions per packet, from runs of this program under callgrind.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use mlx_pmd_tools::cli::usage;

use crate::card::EmulatedCard;
use crate::dpdk::{self, Dpdk, Harness};
use crate::ours::{self, Ours};
use crate::workload::{Case, Driver, Workload};
use mlx_pmd_bench::callgrind;

/// How many packets, or empty polls, are counted. It is large enough that the first pass over the
/// rings does not show in the average.
const UNITS: usize = 1 << 15;

pub struct Counts {
    pub ours: f64,
    /// One for each variant.
    pub dpdk: Vec<f64>,
}

fn forward(
    workload: Workload,
    (mut driver, mut emulated): (impl Driver, EmulatedCard),
) -> Result<()> {
    workload.run_rounds(&mut emulated, UNITS / workload.units(), || {
        workload.forward_bursts(&mut driver)
    })
}

/// The run that is counted: of our driver, or of a variant of DPDK.
pub fn run_case(harness: &Harness, case: Case, variant: Option<usize>) -> Result<()> {
    let (workload, variants) = (Workload::warm(case), harness.variants().len());
    let Some(variant) = variant else {
        return forward(workload, Ours::open(workload)?);
    };
    ensure!(
        variant < variants,
        usage(format!("DPDK's variants are 0 to {}", variants - 1))
    );
    forward(workload, Dpdk::open(harness, variant, workload)?)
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
