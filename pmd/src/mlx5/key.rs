//! Memory keys.

use std::sync::Arc;

use super::Card;
use super::firmware::Command;
use super::layout::opcode;
use super::layout::setup::*;
use super::object::{Needs, Object};
use crate::bus::Iova;
use crate::error::Result;
use crate::mem::Dma;

/// Lets the card read and write some memory by the addresses that the processor uses.
#[derive(Clone)]
pub(super) struct Key {
    pub lkey: u32,
    pub object: Arc<Object>,
}

impl Key {
    pub fn create(card: &Card, memory: &Arc<Dma>) -> Result<Key> {
        let page = memory.align();
        let count = memory.len() / page;
        let octwords = count.div_ceil(2) as u32;
        let variant = card.next_key_variant();
        let input = CreateMkeyIn {
            context: MkeyContext {
                local_write: true,
                local_read: true,
                access_mode_1_0: ACCESS_MODE_MTT,
                qpn: ANY_QP,
                mkey_7_0: variant,
                pd: card.pd.number,
                start_addr: memory.start().addr().get() as u64,
                len: memory.len() as u64,
                translations_octword_size: octwords,
                log_page_size: page.ilog2() as u8,
            },
            translations_octword_actual_size: octwords,
        };
        let create = Command::new(opcode::CREATE_MKEY, &input)
            .addresses((0..count).map(|index| memory.iova() + index * page))
            .addresses((count % 2 == 1).then_some(Iova(0)));
        let needs = Needs::objects([&card.pd]).memory(memory.clone());
        let object = Object::create(&card.firmware, &create, opcode::DESTROY_MKEY, needs)?;
        Ok(Key {
            lkey: mkey(object.number, variant),
            object: Arc::new(object),
        })
    }
}
