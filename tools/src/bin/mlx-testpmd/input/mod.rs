//! Where commands come from: files, a terminal or a pipe.

mod prompt;
mod script;
mod terminal;

pub use prompt::converse;
pub use script::Script;
