//! Runs `mlx-testpmd` as a user would, on software cards.

mod bad_input;
mod blocks;
mod bonding;
mod captures;
mod forwarding;
mod lifecycle;
mod limits;
mod modes;
mod outputs;
mod ports;
mod prompt;
mod reference;
mod selftest;
mod signals;
mod steering;
mod support;
mod tap;
mod terminal;
mod tshark;
