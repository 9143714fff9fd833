//! Runs `mlx-devbind` on made-up machines, never on this one.

mod bind;
mod doctor;
mod network;
mod tree;
