//! What defines a command: its syntax, its help and its action.

use anyhow::Result;

use super::values::Args;
use crate::testpmd::session::Session;

type Handler = fn(&mut Session, &Args) -> Result<()>;

/// A row of the command table.
pub struct Command {
    /// Keywords, `<placeholders>`, and choices such as `on|off` or `<port>|all`. Those at the end
    /// may be `[optional]`. Everything but the plain keywords becomes the action's [`Args`].
    pub syntax: &'static str,
    pub help: &'static str,
    pub action: Action,
}

/// `load` and `help` need the whole table, so the interpreter runs them itself.
pub enum Action {
    Call(Handler),
    Load,
    Help,
}

impl Command {
    pub const fn new(syntax: &'static str, help: &'static str, handler: Handler) -> Self {
        let action = Action::Call(handler);
        Self {
            syntax,
            help,
            action,
        }
    }
}
