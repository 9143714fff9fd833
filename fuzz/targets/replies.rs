//! Corrupts command replies, capabilities, events and registers.
#![no_main]

use mlx_pmd_testing::corruption::{Scope, script};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    script::run(Scope::Everything, bytes);
});
