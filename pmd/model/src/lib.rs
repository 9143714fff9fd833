//! Strict software models of Mellanox/NVIDIA network cards.

pub mod wire;
