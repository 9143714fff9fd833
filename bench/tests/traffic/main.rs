//! `latency`, `reflect` and `throughput` as a user runs them. No test here depends on how long
//! anything takes: `ci/latency` has the checks that do.

mod bad_input;
mod latency;
mod reflect;
mod support;
mod throughput;
