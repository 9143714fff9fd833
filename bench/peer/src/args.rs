//! The command line of `bench/vs-dpdk`.

use clap::Parser;
use mlx_pmd_bench::case::Case;

/// Compares our packet path with DPDK's mlx5 driver. There is no card: one is played for both.
#[derive(Parser)]
#[command(name = "vs-dpdk")]
pub struct Args {
    /// Print one JSON document on standard output, and all else on standard error
    #[arg(long)]
    pub json: bool,

    /// Measure only these cases
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',')]
    pub cases: Vec<Case>,

    /// Run one case of our driver directly, for a profiler to watch
    #[arg(long, value_name = "CASE", conflicts_with_all = ["json", "cases"])]
    pub run_case: Option<Case>,

    /// With --run-case, run this variant of DPDK instead. The tables give the numbers
    #[arg(long, value_name = "NUMBER", requires = "run_case")]
    pub variant: Option<usize>,
}
