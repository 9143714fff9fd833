//! Key contexts, and keys that a command creates from them.

use std::sync::Arc;

use crate::error::{During, Result};
use crate::layout::Value;
use crate::mlx5::backend::{Backend, Command};
use crate::mlx5::backend::{Dependencies, Object};
use crate::mlx5::layout::keys::*;
use crate::mlx5::layout::opcode;
use crate::reg::{self, Access, Chunk, Filled, RelaxedOrdering, Request, Sink};

impl MkeyContext {
    /// One that has rights and nothing else.
    pub(super) fn granting(pd: &Object, access: Access, relaxed: RelaxedOrdering) -> MkeyContext {
        MkeyContext {
            remote_write: access.contains(Access::REMOTE_WRITE),
            remote_read: access.contains(Access::REMOTE_READ),
            local_write: access.contains(Access::LOCAL_WRITE),
            local_read: true,
            relaxed_ordering_read: relaxed.reads,
            relaxed_ordering_write: relaxed.writes,
            qpn: ANY_QP,
            pd: pd.number,
            ..MkeyContext::ZERO
        }
    }

    pub(super) fn describing(pd: &Object, request: &Request) -> MkeyContext {
        MkeyContext {
            start_addr: request.span.address(),
            len: request.span.len() as u64,
            log_page_size: request.pages.page_size().ilog2() as u8,
            ..MkeyContext::granting(pd, request.access, request.relaxed)
        }
    }

    /// The input that creates it, without entries.
    pub(super) fn creating(self, mode: u8, variant: u8) -> CreateMkeyIn {
        let context = MkeyContext {
            access_mode_1_0: mode & 3,
            access_mode_4_2: mode >> 2,
            mkey_7_0: variant,
            ..self
        };
        CreateMkeyIn {
            context,
            ..CreateMkeyIn::ZERO
        }
    }
}

/// A key that exists on the card.
pub(in crate::mlx5) struct Mkey {
    pub object: Object,
    pub variant: u8,
}

impl Mkey {
    pub fn create(
        backend: &Arc<dyn Backend>,
        input: &CreateMkeyIn,
        dependencies: Dependencies,
    ) -> Result<Mkey> {
        let create = Command::new(opcode::CREATE_MKEY, input);
        let object = Object::create(backend, &create, opcode::DESTROY_MKEY, dependencies)?;
        let variant = input.context.mkey_7_0;
        Ok(Mkey { object, variant })
    }

    /// Creates a key by one command that carries all its page addresses.
    pub fn with_pages(
        backend: &Arc<dyn Backend>,
        pd: &Arc<Object>,
        request: &Request,
        variant: u8,
    ) -> Result<(Mkey, Filled)> {
        let octwords = request.pages.count().div_ceil(2) as u32;
        let mut input = MkeyContext::describing(pd, request).creating(MODE_MTT, variant);
        input.context.translations_octword_size = octwords;
        input.translations_octword_actual_size = octwords;
        let mut create = Command::new(opcode::CREATE_MKEY, &input);
        let filled = reg::stream(&request.pages, &mut create)?;
        let dependencies = Dependencies::objects([pd]).with_memory(request.span.clone());
        let object = Object::create(backend, &create, opcode::DESTROY_MKEY, dependencies)?;
        Ok((Mkey { object, variant }, filled))
    }

    pub fn key(&self) -> u32 {
        mkey(self.object.number, self.variant)
    }
}

/// CREATE_MKEY takes the whole list at once.
impl Sink for Command {
    fn room(&self, _: usize) -> usize {
        usize::MAX
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let (pages, bytes) = (chunk.len, 8 * chunk.len.next_multiple_of(2));
        (self.bytes.try_reserve_exact(bytes).map_err(Into::into))
            .during(format_args!("allocate the list of a key's {pages} pages"))?;
        chunk.append_to(&mut self.bytes, 0);
        Ok(())
    }
}
