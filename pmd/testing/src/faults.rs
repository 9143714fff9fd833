//! Faults that many tests inject, and a check of the errors that result.

use std::fmt::Display;

use mlx_pmd::model::Fault;

/// Completes the next send WQE with a local protection error, which stops its queue.
pub const SEND_ERROR: Fault = Fault::SendError {
    syndrome: 4,
    vendor: 0,
};

/// Fails one firmware command with the status "internal error", after `skip` others have passed.
/// With an `opcode`, only commands of that kind count.
pub fn fail_command(opcode: Option<u16>, skip: u32) -> Fault {
    Fault::FailCommand {
        opcode,
        skip,
        status: 1,
        syndrome: 0,
    }
}

/// Asserts that `outcome` is an error whose message contains `words`.
#[track_caller]
pub fn assert_error_says<T>(outcome: Result<T, impl Display>, words: &str) {
    let error = outcome.err().expect(words).to_string();
    assert!(error.contains(words), "{error}");
}
