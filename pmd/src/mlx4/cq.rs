//! A completion queue (CQ). Each receiving or sending QP has one of its own.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Card;
use super::cqe::OwnerOpcode;
use super::layout::opcode::{HW2SW_CQ, SW2HW_CQ};
use super::layout::queues::{CqContext, Cqe};
use crate::datapath::{CqRing, DoorbellRecord};
use crate::error::Result;
use crate::icm::layout::NO_OUTPUT;
use crate::icm::{Command, Object};
use crate::layout::Value;
use crate::mem::Ring;
use crate::object::CommandInterface;
use crate::sync::lock;

/// It dereferences to its ring, which has the consumer index.
// The ring comes first, so that the idle check has one offset in every family and needs no match.
#[repr(C)]
pub(crate) struct Cq {
    ring: CqRing<{ Cqe::SIZE }>,
    pub(super) object: Arc<Object>,
}

impl Cq {
    /// A CQ of `len` entries, a power of two.
    pub(super) fn create(card: &Card, len: usize) -> Result<Cq> {
        let hca = &card.hca;
        let ring = Ring::new(&hca.domain, len)?;
        let record = DoorbellRecord::new(&hca.domain)?;
        // The card's first pass has owner bit 0, so zeroed entries would look like CQEs.
        for entry in ring.contiguous(0, len) {
            entry.store(Cqe::owner.offset, Cqe::owner.with(1).to_be());
        }
        let number = card.allocate_numbers(&card.cqs, 1, "completion queues")?;
        let (mtt_addr, dependencies) = card.mr_table.mtt.write_ring_mtts(ring.memory())?;
        let dependencies = card.map_contexts(&card.tables.cq, number.start, dependencies)?;
        let context = CqContext {
            log_size: len.ilog2() as u8,
            uar: card.uar,
            eqn: card.eqn as u8,
            mtt_addr,
            db_rec_addr: record.address(),
        };
        let cqn = number.start as u32;
        let created = hca.run(&Command::new(SW2HW_CQ).modifier(cqn).with(&context));
        let destroy = Command::new(HW2SW_CQ).modifier(cqn).op_mod(NO_OUTPUT);
        let dependencies = dependencies.with_memory((number, record.memory()));
        let object = Object::new(hca, created.map(|()| (cqn, destroy)), dependencies)?;
        let events = lock(&card.events).subscribe_cq_errors(&*hca.function, card.ports(), cqn);
        Ok(Cq {
            ring: CqRing::new(ring, record, events),
            object: Arc::new(object),
        })
    }

    /// The last byte of the next CQE, if the card has written it. It is not consumed.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<OwnerOpcode> {
        let is_written = |last_byte, owner_bit| OwnerOpcode(last_byte).is_written(owner_bit);
        self.ring.poll(is_written).map(OwnerOpcode)
    }
}

impl Deref for Cq {
    type Target = CqRing<{ Cqe::SIZE }>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.ring
    }
}

impl DerefMut for Cq {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.ring
    }
}
