//! Corrupts the CQEs of receive, send, UMR and steering queues.
#![no_main]

use mlx_pmd_testing::corruption::{Scope, script};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    script::run(Scope::Completions, bytes);
});
