//! The traffic and the figures of a bus count. `mlx-bench bus` takes one of our driver, and
//! `mlx-model` of a guest's. Both use this code, so that every driver meets the same frames.

mod measurement;
mod row;
mod workload;

pub use measurement::Measurement;
pub use row::{PCIE_LINKS, Row, totals_json};
pub use workload::Workload;
