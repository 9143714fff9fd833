//! Compares our packet path with DPDK's. Both get the same workload from one emulated card.
//!
//! `bench/vs-dpdk` links this library, `dpdk.c` and DPDK's static libraries into one program. So
//! the workspace builds without DPDK, and DPDK pays for no dynamic linking.

mod args;
mod card;
mod comparison;
mod counting;
mod dpdk;
mod ours;
mod timing;
mod variant;
mod workload;

use std::ffi::c_int;
use std::process::ExitCode;

use clap::Parser;
use mlx_pmd_tools::cli;

use args::Args;
pub use dpdk::Harness;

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
