//! `mlx-devbind` binds cards to vfio-pci and back.

use std::process::ExitCode;

use mlx_pmd_tools::{cli, devbind};

fn main() -> ExitCode {
    cli::run("mlx-devbind", devbind::run)
}
