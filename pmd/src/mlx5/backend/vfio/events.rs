//! The event queue. It is polled, never armed.

use super::registers::BAR;
use crate::bus::{Function, barrier};
use crate::datapath::{Alarms, EqeFormat};
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::{Domain, Ring};
use crate::mlx5::backend::Command;
use crate::mlx5::layout::caps::GeneralCaps;
use crate::mlx5::layout::interface::*;
use crate::mlx5::layout::setup::{CreateEqIn, event_mask};
use crate::mlx5::layout::{PAGE, opcode};

/// Room for an error from every completion queue, and the 128 spare entries that Linux allows.
pub(super) const ENTRIES: usize = 1024;
const OWNER: usize = Eqe::owner.last_byte();

pub(super) struct EventQueue {
    ring: Ring<{ Eqe::SIZE }>,
    consumed: u32,
    pub alarms: Alarms,
    /// The queue's number and the BAR offset of its UAR, while it exists on the card.
    pub created: Option<(u8, u64)>,
    /// Firmware has been asked to destroy it, and may have. That command can itself wait for pages,
    /// so events are still taken, but the doorbell is left alone.
    pub closing: bool,
}

impl EventQueue {
    pub fn new(domain: &Domain) -> Result<EventQueue> {
        let ring = Ring::new(domain, ENTRIES)?;
        // The card writes zero owner bits in its first lap.
        for entry in ring.run(0, ENTRIES) {
            entry.store(OWNER, 1u8);
        }
        let format = EqeFormat {
            owner: Eqe::owner,
            kind: Eqe::kind,
            cqn: Eqe::cqn,
            cq_error: EVENT_CQ_ERROR,
        };
        Ok(EventQueue {
            alarms: Alarms::new(&ring, format),
            ring,
            consumed: 0,
            created: None,
            closing: false,
        })
    }

    pub fn create_command(&self, uar_page: u32, general: &GeneralCaps) -> Command {
        let mut kinds = vec![EVENT_CQ_ERROR, EVENT_PORT_CHANGE];
        kinds.extend((!general.page_request_disable).then_some(EVENT_PAGE_REQUEST));
        let input = CreateEqIn {
            log_eq_size: ENTRIES.ilog2() as u8,
            uar_page,
            events: event_mask(&kinds),
        };
        Command::new(opcode::CREATE_EQ, &input).addresses(self.ring.pages(PAGE))
    }

    /// Takes the next event, and tells the card that its slot is free.
    pub fn next(&mut self, function: &dyn Function) -> Option<Eqe> {
        let (eqn, uar) = self.created?;
        let entry = self.ring.at(self.consumed);
        if (entry.load::<u8>(OWNER) & 1 != 0) != self.ring.odd_lap(self.consumed) {
            return None;
        }
        barrier::from_device();
        let event = Eqe::decode(&entry.to_array());
        if event.kind == EVENT_CQ_ERROR {
            self.alarms.raise(event.cqn);
        }
        self.consumed = self.consumed.wrapping_add(1);
        self.alarms.set_consumer_index(self.consumed);
        if self.closing {
            return Some(event);
        }
        let consumed = self.consumed;
        let update = u32::from_be_bytes(EqUpdate { eqn, consumed }.to_array());
        barrier::release();
        function.write(BAR, uar + UAR_EQ_UPDATE, update);
        Some(event)
    }
}
