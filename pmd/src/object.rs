//! Objects on a card that are destroyed when dropped.

use std::sync::Arc;

use crate::error::{Error, Result};

/// Anything that is kept only to be dropped later.
pub(crate) type Held = Box<dyn Send + Sync>;

/// What creates and destroys objects.
pub(crate) trait Commander: Send + Sync + 'static {
    type Command: Send + Sync;

    fn run(&self, command: &Self::Command) -> Result<()>;

    /// Keeps memory that the card did not confirm letting go of, until its DMA has been cut.
    fn abandon(&self, memory: Vec<Held>, cause: &Error);
}

/// What must outlive an object.
#[derive(Default)]
pub(crate) struct Needs {
    parents: Vec<Held>,
    memory: Vec<Held>,
}

impl Needs {
    pub fn objects<'a, T: Send + Sync + 'static>(
        parents: impl IntoIterator<Item = &'a Arc<T>>,
    ) -> Needs {
        parents
            .into_iter()
            .cloned()
            .fold(Needs::default(), Needs::parent)
    }

    /// Something that goes after the object, whether or not the card confirms.
    pub fn parent(mut self, parent: impl Send + Sync + 'static) -> Needs {
        self.parents.push(Box::new(parent));
        self
    }

    /// Something that goes only once the card has let go. It must not keep the card alive.
    pub fn memory(mut self, memory: impl Send + Sync + 'static) -> Needs {
        self.memory.push(Box::new(memory));
        self
    }
}

pub(crate) struct Object<C: Commander> {
    pub number: u32,
    destroy: Option<C::Command>,
    needs: Needs,
    commander: Arc<C>,
}

impl<C: Commander> Object<C> {
    /// Takes the outcome of creating an object: its number, and the command that removes it.
    pub fn new(
        commander: &Arc<C>,
        created: Result<(u32, C::Command)>,
        needs: Needs,
    ) -> Result<Object<C>> {
        match created {
            Ok((number, destroy)) => Ok(Object {
                number,
                destroy: Some(destroy),
                needs,
                commander: commander.clone(),
            }),
            Err(error) => {
                // Unless firmware said no, it may yet create the object.
                if matches!(error, Error::Timeout { .. } | Error::Dead { .. }) {
                    commander.abandon(needs.memory, &error);
                }
                Err(error)
            }
        }
    }

    /// Keeps more until the object is gone.
    pub fn keep(&mut self, needs: Needs) {
        self.needs.parents.extend(needs.parents);
        self.needs.memory.extend(needs.memory);
    }

    /// Destroys the object now. After a failure it still exists.
    pub fn destroy(&mut self) -> Result<()> {
        if let Some(destroy) = &self.destroy {
            self.commander.run(destroy)?;
            self.destroy = None;
        }
        Ok(())
    }
}

impl<C: Commander> Drop for Object<C> {
    fn drop(&mut self) {
        if let Err(error) = self.destroy() {
            let memory = std::mem::take(&mut self.needs.memory);
            self.commander.abandon(memory, &error);
        }
    }
}
