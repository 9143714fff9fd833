//! What `mlx-bench cost` shares with the comparison against DPDK. This is no stable API.

pub mod callgrind;
pub mod case;
