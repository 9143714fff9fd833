//! Memory keys.

use super::Card;
use super::firmware::Command;
use super::layout::opcode;
use super::layout::setup::*;
use super::object::{Needs, Object};
use crate::error::Result;
use crate::mem::Span;
use crate::reg::{self, Access, Chunk, Method, RegionConfig, Registration, Request, Sink};

/// CREATE_MKEY takes the whole list at once.
impl Sink for Command {
    fn room(&self, _: usize) -> usize {
        usize::MAX
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        chunk.append_to(&mut self.bytes, 0);
        Ok(())
    }
}

impl Card {
    pub fn methods(&self) -> &'static [Method] {
        &[Method::Command]
    }

    pub fn register(&self, span: &Span, config: &RegionConfig) -> Result<Registration> {
        let request = Request::new(&*self.firmware.function, self.methods(), span, config)?;
        let octwords = request.pages.count().div_ceil(2) as u32;
        let variant = self.next_key_variant();
        let input = CreateMkeyIn {
            context: MkeyContext {
                remote_write: request.access.contains(Access::REMOTE_WRITE),
                remote_read: request.access.contains(Access::REMOTE_READ),
                local_write: request.access.contains(Access::LOCAL_WRITE),
                local_read: true,
                access_mode_1_0: ACCESS_MODE_MTT,
                qpn: ANY_QP,
                mkey_7_0: variant,
                pd: self.pd.number,
                start_addr: span.address(),
                len: span.len() as u64,
                translations_octword_size: octwords,
                log_page_size: request.pages.page_size().ilog2() as u8,
            },
            translations_octword_actual_size: octwords,
        };
        let mut create = Command::new(opcode::CREATE_MKEY, &input);
        let filled = reg::stream(&request.pages, &mut create)?;
        let needs = Needs::objects([&self.pd]).memory(span.clone());
        let object = Object::create(&self.firmware, &create, opcode::DESTROY_MKEY, needs)?;
        Ok(request.granted(mkey(object.number, variant), object, filled))
    }
}
