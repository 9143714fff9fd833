//! `bus`, `latency`, `reflect`, `throughput` and `rules` as a user runs them. No test here depends on how long
//! anything takes: `ci/latency` has the checks that do.

mod bad_input;
mod bus;
mod latency;
mod limits;
mod outputs;
mod reflect;
mod rules;
mod support;
mod throughput;
