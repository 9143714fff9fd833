//! What `mlx-testpmd`, `mlx-devbind`, `mlx-model` and `mlx-bench` share. It is no stable API:
//! applications depend on `mlx-pmd`.

pub mod cli;
mod console;
pub mod cores;
pub mod devices;
pub mod heap;
pub mod help;
pub mod recovery;
mod signals;
