//! Firmware objects, which firmware numbers.

use std::sync::Arc;

use super::firmware::{Command, Firmware};
use super::layout::setup::Number;
use crate::error::Result;
use crate::layout::Opcode;
pub(super) use crate::object::Needs;

pub(super) type Object = crate::object::Object<Firmware>;

impl Object {
    /// Creates an object that `destroy` removes given only its number.
    pub(super) fn create(
        firmware: &Arc<Firmware>,
        create: &Command,
        destroy: Opcode,
        needs: Needs,
    ) -> Result<Object> {
        Object::create_with(firmware, create, needs, |number| {
            Command::new(destroy, &Number { number })
        })
    }

    /// Creates an object, given how to build the command that removes it from its number.
    pub(super) fn create_with(
        firmware: &Arc<Firmware>,
        create: &Command,
        needs: Needs,
        destroy: impl FnOnce(u32) -> Command,
    ) -> Result<Object> {
        let created = firmware
            .query(create)
            .map(|Number { number }| (number, destroy(number)));
        Object::new(firmware, created, needs)
    }
}
