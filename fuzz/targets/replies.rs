//! Command replies, capabilities, events and registers of a card that lies.
#![no_main]

mod lies;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    lies::script::play(lies::tour::Extent::Whole, script);
});
