//! A completion queue.

use std::sync::Arc;

use crate::bus::barrier;
use crate::datapath::{self, DoorbellRecord};
use crate::error::Result;
use crate::ether::QueueError;
use crate::layout::{Layout, Value};
use crate::mem::{Entry, Ring, Timestamp};
use crate::mlx5::backend::Backend;
use crate::mlx5::backend::{Dependencies, Object, QueueMemory};
use crate::mlx5::layout::descriptors::{CQE_INVALID, Cqe, ErrorCqe, OpOwn};
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::queues::{ArmRecord, CqContext, NEVER_ARMED};

pub(super) type Slot = Entry<{ Cqe::SIZE }>;

pub(in crate::mlx5) type CompletionQueue = datapath::CompletionQueue<{ Cqe::SIZE }, Object>;

impl CompletionQueue {
    pub(in crate::mlx5) fn create(
        backend: &Arc<dyn Backend>,
        len: usize,
        compressed: bool,
    ) -> Result<CompletionQueue> {
        let (ring, record) = (
            Ring::new(backend.domain(), len)?,
            DoorbellRecord::new(backend.domain())?,
        );
        ring.run(0, len).iter().for_each(|slot| vacate(slot, true));
        record.publish(ArmRecord::sequence, NEVER_ARMED);
        let context = CqContext {
            cqe_comp_en: compressed,
            log_cq_size: len.ilog2() as u8,
            ..CqContext::ZERO
        };
        let memory = QueueMemory::new(&ring, &record);
        let created = backend.create_cq(context, &memory);
        let dependencies = Dependencies::default().with_memory(memory);
        let object = Object::adopt(backend, created, opcode::DESTROY_CQ, dependencies)?;
        let alarm = backend.cq_alarm(object.number)?;
        Ok(CompletionQueue::new(ring, record, object, alarm))
    }

    /// The last byte of the next completion, if the card has written it.
    #[inline(always)]
    pub(in crate::mlx5) fn peek(&mut self) -> Option<OpOwn> {
        let op_own = op_own(self.slot());
        if !op_own.is_written(self.ring.odd_lap(self.next)) {
            self.rest(op_own.0);
            return None;
        }
        barrier::from_device();
        Some(op_own)
    }

    #[inline(always)]
    pub(in crate::mlx5) fn slot(&self) -> &Slot {
        self.ring.at(self.next)
    }
}

#[inline(always)]
pub(super) fn timestamp(slot: &Slot) -> Timestamp {
    Timestamp(u64::from_be(slot.load(Cqe::timestamp.offset)))
}

#[inline(always)]
pub(super) fn op_own(slot: &Slot) -> OpOwn {
    OpOwn(slot.load(OpOwn::OFFSET))
}

/// Keeps old bytes from passing for a completion in the lap after this one.
#[inline(always)]
pub(super) fn vacate(slot: &Slot, odd_lap: bool) {
    slot.store(OpOwn::OFFSET, OpOwn::plain(CQE_INVALID, odd_lap).0);
}

pub(in crate::mlx5) fn decode_error(slot: &Slot) -> QueueError {
    let ErrorCqe {
        vendor_err_synd: vendor,
        syndrome,
    } = ErrorCqe::decode(&slot.to_array());
    QueueError::Stopped { syndrome, vendor }
}
