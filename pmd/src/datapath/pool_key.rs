//! From a packet's pool to the lkey that its WQE needs.
//!
//! A packet names its pool, and a card reaches each pool under one mkey. So a WQE needs no search
//! by address, as it does in DPDK.

use std::sync::Arc;

use super::PacketBounds;
use crate::ether::QueueError;
use crate::mem::{Packet, Pool};
use crate::reg::Registration;

/// A pool, and its registration with one card.
#[derive(Clone)]
pub(crate) struct PoolKey {
    pub pool: Pool,
    pub registration: Arc<Registration>,
}

/// The pool that a send queue sends from, and its lkey. A packet of that pool is recognised by the
/// same comparison that checks its length.
#[derive(Clone, Copy)]
pub(crate) struct TxPool {
    pub bounds: PacketBounds,
    pub lkey: u32,
}

impl TxPool {
    /// For a queue that sends frames of `shortest` to `longest` bytes.
    pub fn new(key: &PoolKey, shortest: usize, longest: usize) -> TxPool {
        TxPool {
            bounds: PacketBounds::new(key.pool.id(), shortest, longest),
            lkey: key.registration.lkey,
        }
    }

    /// Refuses a packet of another pool. A port registers only the pool that it was started with.
    #[inline(always)]
    pub fn check(&self, packet: &Packet) -> Result<(), QueueError> {
        match packet.pool() == self.bounds.pool() {
            true => Ok(()),
            false => Err(QueueError::ForeignPacket),
        }
    }
}
