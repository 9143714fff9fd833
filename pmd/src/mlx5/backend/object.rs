//! Objects on the card, which firmware numbers.

use std::sync::Arc;

use super::{Backend, Command};
use crate::error::Result;
use crate::layout::Opcode;
use crate::mlx5::layout::setup::Number;
use crate::object::Dependencies;

pub(crate) type Object = crate::object::Object<dyn Backend>;

impl Object {
    /// Creates an object that `destroy` removes given only its number.
    pub(in crate::mlx5) fn create(
        backend: &Arc<dyn Backend>,
        create: &Command,
        destroy: Opcode,
        dependencies: Dependencies,
    ) -> Result<Object> {
        let created = backend.query(create).map(|Number { number }| number);
        Object::adopt(backend, created, destroy, dependencies)
    }

    /// Likewise, given the outcome of one of the back end's `create` operations.
    pub(in crate::mlx5) fn adopt(
        backend: &Arc<dyn Backend>,
        created: Result<u32>,
        destroy: Opcode,
        dependencies: Dependencies,
    ) -> Result<Object> {
        let created = created.map(|number| (number, Command::new(destroy, &Number { number })));
        Object::new(backend, created, dependencies)
    }

    /// Creates an object, given how to build the command that removes it from its number.
    pub(in crate::mlx5) fn create_with(
        backend: &Arc<dyn Backend>,
        create: &Command,
        dependencies: Dependencies,
        destroy: impl FnOnce(u32) -> Command,
    ) -> Result<Object> {
        let created = (backend.query(create)).map(|Number { number }| (number, destroy(number)));
        Object::new(backend, created, dependencies)
    }
}

/// Allocates an object that has no settings.
pub(crate) fn allocate(
    backend: &Arc<dyn Backend>,
    alloc: Opcode,
    free: Opcode,
) -> Result<Arc<Object>> {
    Object::create(
        backend,
        &Command::bare(alloc),
        free,
        Dependencies::default(),
    )
    .map(Arc::new)
}
