//! `mlx-model` serves software cards to QEMU.

use std::process::ExitCode;

use mlx_pmd_tools::allocator::ExitOnOom;
use mlx_pmd_tools::{cli, model_server};

#[global_allocator]
static ALLOCATOR: ExitOnOom = ExitOnOom("mlx-model");

fn main() -> ExitCode {
    cli::run("mlx-model", model_server::run)
}
