//! Firmware objects, such as queues and mkeys, that are destroyed when they are dropped.
//!
//! An [`Object`] owns its [`Dependencies`]: the objects that it refers to, and the memory that the
//! card reaches through it. They are released only after firmware has confirmed the destroy command.
//!
//! ```text
//! destroy succeeds -> the dependencies are dropped
//! destroy fails    -> objects: kept in LeakedObjects until the card closes
//!                     memory:  kept by the CommandInterface until the card's DMA has stopped
//! ```

use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::sync::lock;

/// A value that is kept only so that its destructor runs later.
pub(crate) type Dependency = Box<dyn Send + Sync>;

/// The way in which a card family runs firmware commands.
pub(crate) trait CommandInterface: Send + Sync + 'static {
    type Command: Send + Sync;

    fn run(&self, command: &Self::Command) -> Result<()>;

    /// Keeps `memory` until the card's DMA has been stopped, because `cause` left it unknown whether
    /// the card still uses it.
    fn free_when_dma_stops(&self, memory: Vec<Dependency>, cause: &Error);

    fn leaked_objects(&self) -> &Arc<LeakedObjects>;
}

/// Tracks the objects that firmware failed to destroy. The objects that they refer to are still in
/// use, and must not be destroyed either.
#[derive(Default)]
pub(crate) struct LeakedObjects(Mutex<LeakState>);

#[derive(Default)]
struct LeakState {
    first_failure: Option<Arc<Error>>,
    /// The objects that leaked ones refer to. It is `None` while there is no [`LeakGuard`].
    referenced: Option<Vec<Dependency>>,
}

/// Empties [`LeakedObjects`] when the card closes.
///
/// Objects hold their command interface, which owns the list, so it would otherwise be a reference
/// cycle. The guard is the card's first field. Once it has been dropped, one failure stops all further
/// destroy commands, and the reset at the end removes the objects instead.
pub(crate) struct LeakGuard(Arc<LeakedObjects>);

impl LeakedObjects {
    pub fn guard(self: &Arc<Self>) -> LeakGuard {
        lock(&self.0).referenced = Some(Vec::new());
        LeakGuard(self.clone())
    }

    /// Records a failed destroy command. Takes `referenced` from the caller unless the card is closing.
    fn add(&self, referenced: &mut Vec<Dependency>, cause: Arc<Error>) {
        let mut state = lock(&self.0);
        state.first_failure.get_or_insert(cause);
        if let Some(kept) = &mut state.referenced {
            kept.append(referenced);
        }
    }

    /// The failure because of which a closing card runs no more destroy commands, if there was one.
    fn reset_cause(&self) -> Option<Arc<Error>> {
        let state = lock(&self.0);
        (state.first_failure.clone()).filter(|_| state.referenced.is_none())
    }
}

impl Drop for LeakGuard {
    fn drop(&mut self) {
        let referenced = lock(&self.0.0).referenced.take();
        // Their destructors take the lock, so they run after it has been released.
        drop(referenced);
    }
}

/// What must outlive an object.
#[derive(Default)]
pub(crate) struct Dependencies {
    objects: Vec<Dependency>,
    memory: Vec<Dependency>,
}

impl Dependencies {
    pub fn objects<'a, T: Send + Sync + 'static>(
        objects: impl IntoIterator<Item = &'a Arc<T>>,
    ) -> Dependencies {
        let objects = objects.into_iter().cloned();
        objects.fold(Dependencies::default(), Dependencies::with_object)
    }

    /// Adds an object that is dropped after this one or, if this one leaks, when the card closes.
    pub fn with_object(mut self, object: impl Send + Sync + 'static) -> Dependencies {
        self.objects.push(Box::new(object));
        self
    }

    /// Adds memory that is freed only once the card can no longer reach it. The command interface may
    /// come to own it, so it must not hold a reference to the card.
    pub fn with_memory(mut self, memory: impl Send + Sync + 'static) -> Dependencies {
        self.memory.push(Box::new(memory));
        self
    }
}

pub(crate) struct Object<C: CommandInterface + ?Sized> {
    /// The number by which commands name it, such as a CQN or an mkey index.
    pub number: u32,
    /// The command that destroys it, or `None` once that has succeeded.
    destroy: Option<C::Command>,
    dependencies: Dependencies,
    interface: Arc<C>,
}

impl<C: CommandInterface + ?Sized> Object<C> {
    /// Takes the result of a create command: the object's number, and the command that destroys it.
    pub fn new(
        interface: &Arc<C>,
        created: Result<(u32, C::Command)>,
        dependencies: Dependencies,
    ) -> Result<Object<C>> {
        match created {
            Ok((number, destroy)) => Ok(Object {
                number,
                destroy: Some(destroy),
                dependencies,
                interface: interface.clone(),
            }),
            Err(error) => {
                // Firmware that has not answered may still create the object, and use its memory.
                if matches!(error, Error::Timeout { .. } | Error::Dead { .. }) {
                    interface.free_when_dma_stops(dependencies.memory, &error);
                }
                Err(error)
            }
        }
    }

    pub fn add_dependencies(&mut self, dependencies: Dependencies) {
        self.dependencies.objects.extend(dependencies.objects);
        self.dependencies.memory.extend(dependencies.memory);
    }

    /// Whether the card is closing with leaked objects. They may refer to this one, so it is left to
    /// the reset too.
    pub fn awaits_reset(&self) -> bool {
        self.interface.leaked_objects().reset_cause().is_some()
    }

    /// Destroys the object now. After an error it still exists.
    pub fn destroy(&mut self) -> Result<()> {
        if let Some(destroy) = &self.destroy {
            self.interface.run(destroy)?;
            self.destroy = None;
        }
        Ok(())
    }
}

impl<C: CommandInterface + ?Sized> Drop for Object<C> {
    fn drop(&mut self) {
        if self.destroy.is_none() {
            return;
        }
        let failure = self.interface.leaked_objects().reset_cause().or_else(|| {
            let error = self.destroy().err()?;
            if !matches!(error, Error::Dead { .. }) {
                log_warn!("an object stays on the card until that closes: {error}");
            }
            Some(error.into())
        });
        if let Some(error) = failure {
            let Dependencies { objects, memory } = &mut self.dependencies;
            (self.interface).free_when_dma_stops(std::mem::take(memory), &error);
            self.interface.leaked_objects().add(objects, error);
        }
    }
}
