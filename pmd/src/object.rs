//! Objects on a card that are destroyed when dropped.

use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::fork::Process;
use crate::sync::lock;

/// Anything that is kept only to be dropped later.
pub(crate) type Resource = Box<dyn Send + Sync>;

/// What creates and destroys objects.
pub(crate) trait CommandInterface: Send + Sync + 'static {
    type Command: Send + Sync;

    fn run(&self, command: &Self::Command) -> Result<()>;

    /// Keeps memory that the card did not confirm letting go of, until its DMA has been cut.
    fn free_when_dma_stops(&self, memory: Vec<Resource>, cause: &Error);

    fn leaked_objects(&self) -> &Arc<LeakedObjects>;
}

/// What is needed by objects that the card did not destroy, and so must not be destroyed either.
#[derive(Default)]
pub(crate) struct LeakedObjects(Mutex<Left>, Process);

#[derive(Default)]
struct Left {
    first_failure: Option<Arc<Error>>,
    /// `None` without a [`LeakGuard`].
    parents: Option<Vec<Resource>>,
}

/// Remnants keep their commander alive, so it cannot be the one to end them. The card's first field
/// is. Once that has gone, any failure leaves all further objects to the reset that follows.
pub(crate) struct LeakGuard(Arc<LeakedObjects>);

impl LeakedObjects {
    pub fn guard(self: &Arc<Self>) -> LeakGuard {
        lock(&self.0).parents = Some(Vec::new());
        LeakGuard(self.clone())
    }

    /// Without a keeper, `parents` stay with the caller.
    fn add(&self, parents: &mut Vec<Resource>, cause: Arc<Error>) {
        let mut left = lock(&self.0);
        left.first_failure.get_or_insert(cause);
        if let Some(kept) = &mut left.parents {
            kept.append(parents);
        }
    }

    /// Why nothing is destroyed any more, if that is so.
    fn reset_is_due(&self) -> Option<Arc<Error>> {
        let left = lock(&self.0);
        (left.first_failure.clone()).filter(|_| left.parents.is_none())
    }
}

impl Drop for LeakGuard {
    fn drop(&mut self) {
        if self.0.1.is_other() {
            return;
        }
        let parents = lock(&self.0.0).parents.take();
        // They take the lock as they go.
        drop(parents);
    }
}

/// What must outlive an object.
#[derive(Default)]
pub(crate) struct Dependencies {
    parents: Vec<Resource>,
    memory: Vec<Resource>,
}

impl Dependencies {
    pub fn objects<'a, T: Send + Sync + 'static>(
        parents: impl IntoIterator<Item = &'a Arc<T>>,
    ) -> Dependencies {
        parents
            .into_iter()
            .cloned()
            .fold(Dependencies::default(), Dependencies::with_object)
    }

    /// Something that goes after the object or, if the card does not confirm, when that closes.
    pub fn with_object(mut self, parent: impl Send + Sync + 'static) -> Dependencies {
        self.parents.push(Box::new(parent));
        self
    }

    /// Something that goes only once the card has let go. It must not keep the card alive.
    pub fn with_memory(mut self, memory: impl Send + Sync + 'static) -> Dependencies {
        self.memory.push(Box::new(memory));
        self
    }
}

pub(crate) struct Object<C: CommandInterface + ?Sized> {
    pub number: u32,
    destroy: Option<C::Command>,
    dependencies: Dependencies,
    commander: Arc<C>,
}

impl<C: CommandInterface + ?Sized> Object<C> {
    /// Takes the outcome of creating an object: its number, and the command that removes it.
    pub fn new(
        commander: &Arc<C>,
        created: Result<(u32, C::Command)>,
        dependencies: Dependencies,
    ) -> Result<Object<C>> {
        match created {
            Ok((number, destroy)) => Ok(Object {
                number,
                destroy: Some(destroy),
                dependencies,
                commander: commander.clone(),
            }),
            Err(error) => {
                // Unless firmware said no, it may yet create the object.
                if matches!(error, Error::Timeout { .. } | Error::Dead { .. }) {
                    commander.free_when_dma_stops(dependencies.memory, &error);
                }
                Err(error)
            }
        }
    }

    /// Keeps more until the object is gone.
    pub fn add_dependencies(&mut self, dependencies: Dependencies) {
        self.dependencies.parents.extend(dependencies.parents);
        self.dependencies.memory.extend(dependencies.memory);
    }

    /// Whether the card closes with objects left on it, which may need this one.
    pub fn awaits_reset(&self) -> bool {
        let leaked_objects = self.commander.leaked_objects();
        leaked_objects.1.is_other() || leaked_objects.reset_is_due().is_some()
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

impl<C: CommandInterface + ?Sized> Drop for Object<C> {
    fn drop(&mut self) {
        if self.destroy.is_none() || self.commander.leaked_objects().1.is_other() {
            return;
        }
        let failure = self.commander.leaked_objects().reset_is_due().or_else(|| {
            let error = self.destroy().err()?;
            if !matches!(error, Error::Dead { .. }) {
                log_warn!("an object stays on the card until that closes: {error}");
            }
            Some(error.into())
        });
        if let Some(error) = failure {
            let Dependencies { parents, memory } = &mut self.dependencies;
            self.commander
                .free_when_dma_stops(std::mem::take(memory), &error);
            self.commander.leaked_objects().add(parents, error);
        }
    }
}
