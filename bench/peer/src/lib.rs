//! Our packet path beside DPDK's, on the same work from one played card.
//!
//! `bench/vs-dpdk` links this library, `dpdk.c` and DPDK's static libraries into one program. So
//! the workspace builds without DPDK, and DPDK pays for no dynamic linking.

#[path = "../../src/callgrind.rs"]
mod callgrind;
#[path = "../../src/case.rs"]
mod case;
mod comparison;
mod counting;
mod dpdk;
mod ours;
mod player;
mod timing;
mod work;

use std::ffi::c_int;
use std::process::ExitCode;

use clap::Parser;
use mlx_pmd_tools::cli;

pub use dpdk::Harness;
use work::Case;

/// Compares our packet path with DPDK's mlx5 driver. There is no card: one is played for both.
#[derive(Parser)]
#[command(name = "vs-dpdk")]
struct Args {
    /// Print one JSON document on standard output, and all else on standard error
    #[arg(long)]
    json: bool,

    /// Measure only these cases
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',')]
    cases: Vec<Case>,

    /// Run one case of our driver directly, for a profiler to watch
    #[arg(long, value_name = "CASE", conflicts_with_all = ["json", "cases"])]
    run_case: Option<Case>,

    /// With --run-case, run this variant of DPDK instead, counted from 0
    #[arg(long, value_name = "NUMBER", requires = "run_case")]
    variant: Option<usize>,
}

/// The program, which `dpdk.c` calls. Returns its exit status.
#[allow(unsafe_code)]
// SAFETY: nothing else in the program has this name.
#[unsafe(no_mangle)]
pub extern "C" fn peer_main(harness: &Harness) -> c_int {
    let status = cli::run("vs-dpdk", || {
        let args = Args::try_parse().map_err(|error| cli::parse_error(&error))?;
        match args.run_case {
            Some(case) => counting::run_case(harness, case, args.variant),
            None => comparison::run(harness, &args),
        }
    });
    let number = (0..=u8::MAX).find(|&number| ExitCode::from(number) == status);
    number.map_or(1, c_int::from)
}
