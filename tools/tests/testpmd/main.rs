//! Runs `mlx-testpmd` as a user would, on software cards.

mod bad_input;
mod blocks;
mod bonding;
mod forwarding;
mod lifecycle;
mod limits;
mod modes;
mod ports;
mod prompt;
mod reference;
mod selftest;
mod steering;
mod support;
mod tap;
mod terminal;
mod tshark;
