//! Runs `mlx-testpmd` as a user would, on software cards.

mod bad_input;
mod forwarding;
mod lifecycle;
mod reference;
mod selftest;
mod support;
mod tap;
