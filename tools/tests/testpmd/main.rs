//! Runs `mlx-testpmd` as a user would, on software cards.

mod bad_input;
mod forwarding;
mod lifecycle;
mod reference;
mod support;
mod tap;
