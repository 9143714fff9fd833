//! A completion queue, with entries of 32 bytes.

use super::Card;
use super::layout::opcode::{HW2SW_CQ, SW2HW_CQ};
use super::layout::queues::{CqContext, Cqe, ErrorCqe};
use crate::bus::barrier;
use crate::datapath::{self, DoorbellRecord};
use crate::error::Result;
use crate::ether::QueueError;
use crate::icm::layout::NO_OUTPUT;
use crate::icm::{Command, Object};
use crate::layout::{Layout, Value};
use crate::mem::{Entry, Ring};
use crate::object::CommandInterface;
use crate::sync::lock;

pub(super) type Slot = Entry<{ Cqe::SIZE }>;

pub(super) type CompletionQueue = datapath::CompletionQueue<{ Cqe::SIZE }, Object>;

/// The byte with a completion's owner and opcode, which the card writes last.
#[inline(always)]
pub(super) fn last_byte(slot: &Slot) -> u32 {
    slot.load::<u8>(Cqe::opcode.last_byte()).into()
}

pub(super) fn decode_error(slot: &Slot) -> QueueError {
    let ErrorCqe {
        vendor_err_syndrome: vendor,
        syndrome,
    } = ErrorCqe::decode(&slot.to_array());
    QueueError::Stopped { syndrome, vendor }
}

impl CompletionQueue {
    pub(super) fn create(card: &Card, len: usize) -> Result<CompletionQueue> {
        let hca = &card.hca;
        let (ring, record) = (
            Ring::new(&hca.domain, len)?,
            DoorbellRecord::new(&hca.domain)?,
        );
        // The card writes zero owner bits in its first lap.
        for slot in ring.run(0, len) {
            slot.store(Cqe::owner.offset, Cqe::owner.with(1).to_be());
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
        let alarm = lock(&card.events).alarm_for(&*hca.function, card.ports(), cqn);
        Ok(CompletionQueue::new(ring, record, object, alarm))
    }

    /// The next completion and its [`last_byte`], if the card has written it.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<(&Slot, u32)> {
        let last = last_byte(self.ring.at(self.next));
        if (Cqe::owner.of(last) != 0) != self.ring.odd_lap(self.next) {
            self.rest(last as u8);
            return None;
        }
        barrier::from_device();
        Some((self.ring.at(self.next), last))
    }
}
