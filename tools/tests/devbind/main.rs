//! Runs `mlx-devbind` on made-up machines, never on this one.

mod bind;
mod doctor;
mod fake_host;
mod network;
