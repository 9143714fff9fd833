//! What the packet paths of all Ethernet cards share. Nothing here allocates, logs or trusts the
//! card, once a queue exists.

mod alarm;
mod checksum;
mod cq;
mod details;
mod kernels;
pub(crate) mod layout;
mod outbox;
mod receive;

use std::sync::Arc;

pub(crate) use alarm::{Alarm, Alarms, EqeFormat, StopSignal};
pub(crate) use cq::{CompletionQueue, Watch};
pub(crate) use details::Details;
pub(crate) use kernels::{Bounds, Kernels, Length, SLOT_LENGTH, Tally, data_segment};
pub(crate) use outbox::{Outbox, Unsent};
pub(crate) use receive::{Completions, Receiver, Target};

use crate::error::Result;
use crate::ether::{CardOptions, PortConfig};
use crate::layout::Field;
use crate::mem::{Dma, Domain, Pool, Ring};
use crate::reg::Registration;

/// What every queue of a port is built from.
#[derive(Clone)]
pub(crate) struct Setup {
    /// Covers `pool`.
    pub key: Arc<Registration>,
    pub pool: Pool,
    /// The most free buffers that a queue may keep to itself.
    pub cache_size: usize,
    pub config: PortConfig,
    pub options: CardOptions,
}

/// Buffers are posted, and send completions asked for, about once per this many packets.
fn batch_for(ring: usize) -> usize {
    (ring / 4).min(32)
}

/// A counter that the card reads, alone in its cache line.
pub(crate) struct DoorbellRecord(Ring<64>);

impl DoorbellRecord {
    pub fn new(domain: &Domain) -> Result<DoorbellRecord> {
        Ring::new(domain, 1).map(DoorbellRecord)
    }

    pub fn address(&self) -> u64 {
        self.0.iova(0).0
    }

    pub fn memory(&self) -> Arc<Dma> {
        self.0.memory()
    }

    #[inline(always)]
    pub fn publish(&self, field: Field, counter: u32) {
        self.0
            .at(0)
            .store(field.offset, field.with(counter).to_be());
    }
}

#[inline(always)]
fn before(index: u32, other: u32) -> bool {
    (index.wrapping_sub(other) as i32) < 0
}
