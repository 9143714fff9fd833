//! User contexts. Linux creates one for each program that sends its own commands through DEVX, and
//! those commands carry its id (`uid`).

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::layout::general;
use super::registry::{ObjectType, Registry};

/// The uids that need no context: that of the kernel's own commands, and that of objects which all
/// contexts share.
const NO_CONTEXT: [u32; 2] = [0, 0xffff];

/// Checks that a command's user context exists. The model does not isolate contexts from each
/// other.
pub fn check_uid(uid: u32, registry: &Registry) -> CommandResult {
    if NO_CONTEXT.contains(&uid) {
        return Ok(());
    }
    registry.require((ObjectType::UserContext, uid))
}

pub fn create_uctx(cmd: &mut Command, caps: &Caps, registry: &mut Registry) -> CommandResult {
    ensure!(
        caps.has(general::log_max_uctx),
        BadOpcode,
        "this card has no user contexts"
    );
    registry
        .create(cmd, ObjectType::UserContext, &[], caps)
        .map(drop)
}
