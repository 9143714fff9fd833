//! Runs the whole comparison, and prints its tables and its JSON.

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use mlx_pmd_tools::cli::Console;
use mlx_pmd_tools::cores::{CoreList, pin};
use serde_json::{Map, Value, json};

use crate::args::Args;
use crate::counting;
use crate::dpdk::{Dpdk, Harness};
use crate::ours::Ours;
use crate::timing::{self, Times};
use crate::variant::Variant;
use crate::workload::{BURST, Case, Workload, allowed_cores, proc_self_field};

struct Comparison<'a> {
    harness: &'a Harness,
    console: Console,
    /// Whether each of DPDK's ports has had transparent hugepages.
    hugepages: bool,
}

fn rounded(value: f64, digits: i32) -> f64 {
    (value * 10f64.powi(digits)).round() / 10f64.powi(digits)
}

/// The least value, and its position.
fn least(values: impl Iterator<Item = f64>) -> (usize, f64) {
    let least = values.enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
    least.expect("DPDK has variants")
}

/// A core for the driver, and one for the card that shares no level 1 cache with it.
fn choose_cores() -> Result<(usize, Option<usize>)> {
    let parse = |list: &str| {
        list.trim()
            .parse::<CoreList>()
            .map_err(|text| anyhow!(text))
    };
    let allowed = parse(&allowed_cores()?)?;
    let own = allowed.main();
    let path = format!("/sys/devices/system/cpu/cpu{own}/topology/thread_siblings_list");
    let siblings = parse(&std::fs::read_to_string(path).unwrap_or(own.to_string()))?;
    let apart = |core: &usize| *core != siblings.main() && !siblings.workers().contains(core);
    Ok((own, allowed.workers().iter().copied().find(apart)))
}

impl Comparison<'_> {
    fn heading(&self, title: &str) -> Result<()> {
        self.console.print_line(format_args!(
            "\n{title}\n  {:<20} {:>7} {:>7} {:>6}  DPDK's cheapest like variant",
            "", "ours", "DPDK", "ratio"
        ))
    }

    /// Prints a row and returns it. `all` has the figure by which each like variant was judged.
    fn row(&self, case: Case, figures: Times, best: usize, all: (&str, &[f64])) -> Result<Value> {
        let variants = Variant::like(Workload::warm(case));
        let (name, variant, Times { ours, dpdk, ratio }) = (case.name(), variants[best], figures);
        self.console.print_line(format_args!(
            "  {name:<20} {ours:>7.1} {dpdk:>7.1} {ratio:>6.2}  {:>2}: {}",
            variant.number,
            variant.name()
        ))?;
        let each = variants.iter().map(|variant| variant.name()).zip(all.1);
        let each: Map<_, _> = each
            .map(|(name, &figure)| (name, rounded(figure, 2).into()))
            .collect();
        Ok(json!({
            "case": name,
            "ours": rounded(ours, 1),
            "dpdk": rounded(dpdk, 1),
            "ratio": rounded(ratio, 2),
            "variant": variant.name(),
            "variant_number": variant.number,
            all.0: each,
        }))
    }

    fn count(&self, case: Case) -> Result<Value> {
        let counts = counting::compare(case, &Variant::like(Workload::warm(case)))?;
        let (ours, (best, dpdk)) = (counts.ours, least(counts.dpdk.iter().copied()));
        let ratio = dpdk / ours;
        let all = ("dpdk_by_variant", &counts.dpdk[..]);
        self.row(case, Times { ours, dpdk, ratio }, best, all)
    }

    fn time_variant(&mut self, workload: Workload, variant: Variant) -> Result<Times> {
        let mut dpdk = Dpdk::open(self.harness, variant, workload)?;
        self.hugepages &= proc_self_field("smaps_rollup", "AnonHugePages")? != "0 kB";
        timing::compare(workload, &mut Ours::open(workload)?, &mut dpdk)
    }

    /// Times ours against each like variant. The one that comes closest to ours counts.
    fn time(&mut self, workload: Workload) -> Result<Value> {
        let variants = Variant::like(workload).into_iter();
        let times = variants.map(|variant| self.time_variant(workload, variant));
        let times = times.collect::<Result<Vec<_>>>()?;
        let ratios: Vec<f64> = times.iter().map(|times| times.ratio).collect();
        let (best, _) = least(ratios.iter().copied());
        self.row(
            workload.case,
            times[best],
            best,
            ("ratio_by_variant", &ratios),
        )
    }

    fn time_all(
        &mut self,
        title: &str,
        works: impl Iterator<Item = Workload>,
    ) -> Result<Vec<Value>> {
        self.heading(title)?;
        works.map(|workload| self.time(workload)).collect()
    }
}

pub fn run(harness: &Harness, args: &Args) -> Result<()> {
    let (console, version) = (Console::new(args.json), harness.version());
    let mut cases = Case::value_variants().to_vec();
    cases.retain(|case| args.cases.is_empty() || args.cases.contains(case));
    let mut comparison = Comparison {
        harness,
        console,
        hugepages: true,
    };
    console.print_line(format_args!(
        "mlx-pmd beside {version}, forwarding 64-byte frames. No card: one is played for both.\n\
         Figures are per packet, or per empty poll. PCIe and the card itself are left out."
    ))?;

    comparison.heading("Instructions (callgrind), 256-entry rings")?;
    let rows = cases.iter().map(|&case| comparison.count(case));
    let rows = rows.collect::<Result<Vec<_>>>()?;

    let (own, other) = choose_cores()?;
    pin(own)?;
    let warm = comparison.time_all(
        "Nanoseconds less the timer's own, 256-entry rings, warm caches",
        cases.iter().copied().map(Workload::warm),
    )?;
    cases.retain(|case| case.arrivals() == BURST);
    let (mut two_cores, mut line) = (Vec::new(), None);
    match other {
        _ if cases.is_empty() => {}
        Some(other) => {
            let cores = Some((own, other));
            two_cores = comparison.time_all(
                "Nanoseconds less the timer's own, 4,096-entry rings, the card on another core",
                cases.iter().map(|&case| Workload { case, cores }),
            )?;
            let time = rounded(timing::cache_line_transfer_time(other)?, 1);
            console.print_line(format_args!(
                "  Just reading a cache line that the other core wrote takes {time:.1} ns.\n  \
                 A plain completion is one such line."
            ))?;
            line = Some(time);
        }
        None => {
            console.print_line("\nNote: with one core, the card was not played from another.")?
        }
    }
    if !comparison.hugepages {
        console.print_line(
            "\nNote: DPDK got no transparent hugepages, which makes its times worse.",
        )?;
    }

    console.print_json(&json!({
        "modelled": true,
        "card": "played",
        "dpdk_version": version.trim_start_matches("DPDK "),
        "dpdk_hugepages": comparison.hugepages,
        "rows": rows,
        "nanoseconds": {"warm": warm, "two_cores": two_cores, "line": line},
    }))
}
