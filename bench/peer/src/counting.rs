//! Instructions per packet, from runs of this program under callgrind.

use std::num::NonZero;
use std::thread;

use anyhow::{Result, anyhow};
use mlx_pmd_tools::cli::usage;

use crate::card::EmulatedCard;
use crate::dpdk::{self, Dpdk, Harness};
use crate::ours::{self, Ours};
use crate::variant::Variant;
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
    let workload = Workload::warm(case);
    let Some(variant) = variant else {
        return forward(workload, Ours::open(workload)?);
    };
    let last = Variant::all().count() - 1;
    let variant = Variant::all().nth(variant);
    let variant = variant.ok_or_else(|| usage(format!("DPDK's variants are 0 to {last}")))?;
    forward(workload, Dpdk::open(harness, variant, workload)?)
}

fn count(case: Case, variant: Option<Variant>) -> Result<f64> {
    let mut arguments = vec![format!("--run-case={}", case.name())];
    arguments.extend(variant.map(|variant| format!("--variant={}", variant.number)));
    let function = variant.map_or(ours::COUNTED_FUNCTION, |_| dpdk::COUNTED_FUNCTION);
    let total = callgrind::count(function, &std::env::current_exe()?, &arguments)
        .map_err(|error| anyhow!("{}: {error}", arguments.join(" ")))?;
    Ok(total as f64 / UNITS as f64)
}

pub fn compare(case: Case, variants: &[Variant]) -> Result<Counts> {
    let mut runs: Vec<_> = variants.iter().copied().map(Some).collect();
    runs.push(None);
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut counts = Vec::new();
    thread::scope(|scope| {
        let count_all = |runs: &[Option<Variant>]| -> Result<Vec<f64>> {
            runs.iter().map(|&variant| count(case, variant)).collect()
        };
        let threads: Vec<_> = runs
            .chunks(runs.len().div_ceil(cores))
            .map(|runs| scope.spawn(move || count_all(runs)))
            .collect();
        for thread in threads {
            counts.extend(thread.join().expect("counting does not panic")?);
        }
        anyhow::Ok(())
    })?;
    let ours = counts.pop().expect("our driver was counted last");
    Ok(Counts { ours, dpdk: counts })
}
