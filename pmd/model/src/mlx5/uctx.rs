//! TODO

use super::caps::Caps;
use super::command::{Call, Outcome, ensure};
use super::layout::general;
use super::registry::{Kind, Registry};

/// The kernel's own commands, and those for objects that every context may use.
const NO_CONTEXT: [u32; 2] = [0, 0xffff];

/// The model does not keep one context from another's objects.
pub fn check_uid(uid: u32, registry: &mut Registry) -> Outcome {
    if NO_CONTEXT.contains(&uid) {
        return Ok(());
    }
    registry.require((Kind::UserContext, uid))
}

pub fn create_uctx(call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
    ensure!(
        caps.has(general::log_max_uctx),
        BadOpcode,
        "this card has no user contexts"
    );
    registry
        .create(call, Kind::UserContext, &[], caps)
        .map(drop)
}
