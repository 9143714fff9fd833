//! TODO

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::layout::general;
use super::registry::{ObjectType, Registry};

/// The kernel's own commands, and those for objects that every context may use.
const NO_CONTEXT: [u32; 2] = [0, 0xffff];

/// The model does not keep one context from another's objects.
pub fn check_uid(uid: u32, registry: &mut Registry) -> CommandResult {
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
