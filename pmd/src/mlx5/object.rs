//! Firmware objects that are destroyed when dropped.

use std::sync::Arc;

use super::firmware::{Command, Firmware, Memory};
use super::layout::opcode::Opcode;
use super::layout::setup::Number;
use crate::error::{Error, Result};

/// What must outlive an object.
#[derive(Default)]
pub(super) struct Needs {
    parents: Vec<Arc<Object>>,
    memory: Vec<Memory>,
}

impl Needs {
    pub fn objects<'a>(parents: impl IntoIterator<Item = &'a Arc<Object>>) -> Needs {
        Needs {
            parents: parents.into_iter().cloned().collect(),
            memory: Vec::new(),
        }
    }

    pub fn memory(mut self, memory: impl Send + Sync + 'static) -> Needs {
        self.memory.push(Box::new(memory));
        self
    }
}

pub(super) struct Object {
    pub number: u32,
    destroy: Command,
    needs: Needs,
    firmware: Arc<Firmware>,
}

impl Object {
    /// Creates an object that `destroy` removes given only its number.
    pub fn create(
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
    pub fn create_with(
        firmware: &Arc<Firmware>,
        create: &Command,
        needs: Needs,
        destroy: impl FnOnce(u32) -> Command,
    ) -> Result<Object> {
        match firmware.query::<Number>(create) {
            Ok(Number { number }) => Ok(Object {
                number,
                destroy: destroy(number),
                needs,
                firmware: firmware.clone(),
            }),
            Err(error) => {
                // Unless firmware said no, it may yet create the object.
                if matches!(error, Error::Timeout { .. } | Error::Dead { .. }) {
                    firmware.abandon(needs.memory, &error);
                }
                Err(error)
            }
        }
    }

    /// Keeps more memory until the object is gone.
    pub fn keep(&mut self, memory: impl Send + Sync + 'static) {
        self.needs.memory.push(Box::new(memory));
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Err(error) = self.firmware.run(&self.destroy) {
            let memory = std::mem::take(&mut self.needs.memory);
            self.firmware.abandon(memory, &error);
        }
        self.needs.parents.clear();
    }
}
