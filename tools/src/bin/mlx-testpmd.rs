//! `mlx-testpmd` forwards packets between ports, as DPDK's testpmd does.

use std::process::ExitCode;

use mlx_pmd_tools::allocator::ExitOnOom;
use mlx_pmd_tools::{cli, testpmd};

#[global_allocator]
static ALLOCATOR: ExitOnOom = ExitOnOom("mlx-testpmd");

fn main() -> ExitCode {
    cli::run("mlx-testpmd", testpmd::run)
}
