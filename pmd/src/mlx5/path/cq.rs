//! A completion queue.

use std::sync::Arc;

use crate::bus::barrier;
use crate::error::Result;
use crate::ether::QueueError;
use crate::layout::{Layout, Value};
use crate::mem::{Entry, Ring};
use crate::mlx5::firmware::{Command, Firmware};
use crate::mlx5::layout::descriptors::{CqRecord, Cqe, ErrorCqe, OpOwn};
use crate::mlx5::layout::queues::{CqContext, CreateCqIn};
use crate::mlx5::layout::{PAGE, opcode};
use crate::mlx5::object::{Needs, Object};
use crate::queue::Record;

pub(super) type Slot = Entry<{ Cqe::SIZE }>;

pub(in crate::mlx5) struct CompletionQueue {
    pub ring: Ring<{ Cqe::SIZE }>,
    /// The index of the next completion.
    pub next: u32,
    record: Record,
    pub object: Arc<Object>,
}

impl CompletionQueue {
    pub fn create(
        firmware: &Arc<Firmware>,
        len: usize,
        compressed: bool,
    ) -> Result<CompletionQueue> {
        let (ring, record) = (
            Ring::new(&firmware.domain, len)?,
            Record::new(&firmware.domain)?,
        );
        ring.run(0, len).iter().for_each(vacate);
        let facts = &firmware.facts;
        let cq_context = CqContext {
            cqe_comp_en: compressed,
            log_cq_size: len.ilog2() as u8,
            uar_page: facts.uar,
            eqn: facts.eqn.into(),
            dbr_addr: record.address(),
        };
        let create =
            Command::new(opcode::CREATE_CQ, &CreateCqIn { cq_context }).addresses(ring.pages(PAGE));
        let needs = Needs::default().memory((ring.memory(), record.memory()));
        let object = Object::create(firmware, &create, opcode::DESTROY_CQ, needs)?;
        Ok(CompletionQueue {
            ring,
            next: 0,
            record,
            object: Arc::new(object),
        })
    }

    #[inline(always)]
    pub fn has_news(&self) -> bool {
        op_own(self.ring.at(self.next)).is_written(self.ring.odd_lap(self.next))
    }

    /// The next completion, if the card has written it.
    #[inline(always)]
    pub fn peek(&self) -> Option<(&Slot, OpOwn)> {
        let slot = self.ring.at(self.next);
        let op_own = op_own(slot);
        op_own.is_written(self.ring.odd_lap(self.next)).then(|| {
            barrier::from_device();
            (slot, op_own)
        })
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.next = self.next.wrapping_add(count as u32);
    }

    /// Lets the card reuse the slots that have been read.
    #[inline(always)]
    pub fn publish(&self) {
        barrier::release();
        self.record.publish(CqRecord::consumed, self.next);
    }
}

#[inline(always)]
pub(super) fn op_own(slot: &Slot) -> OpOwn {
    OpOwn(slot.load(OpOwn::OFFSET))
}

/// Keeps old bytes from passing for a completion in a later lap.
#[inline(always)]
pub(super) fn vacate(slot: &Slot) {
    slot.store(OpOwn::OFFSET, OpOwn::VACANT.0);
}

pub(in crate::mlx5) fn decode_error(slot: &Slot) -> QueueError {
    let ErrorCqe {
        vendor_err_synd: vendor,
        syndrome,
    } = ErrorCqe::decode(&slot.to_array());
    QueueError::Stopped { syndrome, vendor }
}
