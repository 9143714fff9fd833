//! Receive and send queues.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::port::PortState;
use crate::error::Result;
use crate::ether::{QueueError, QueueStats};
use crate::mem::Burst;
use crate::mlx5;

/// A receive queue, for one thread at a time. Dropping it stops it and frees its buffers.
pub struct RxQueue {
    driver: mlx5::Receiver,
    _port: Arc<Mutex<PortState>>,
}

impl RxQueue {
    pub(super) fn new(driver: mlx5::Receiver, port: &Arc<Mutex<PortState>>) -> RxQueue {
        RxQueue {
            driver,
            _port: port.clone(),
        }
    }

    /// Appends the packets that have arrived to `burst`, as far as it has room, and returns how
    /// many. Each is at least an Ethernet header long. It never waits for the card.
    ///
    /// An error comes only after every packet that arrived before it.
    #[inline]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        self.driver.receive(burst)
    }

    /// Restarts the queue after an error. It does nothing to a queue that has had none.
    pub fn recover(&mut self) -> Result<()> {
        self.driver.recover()
    }

    /// The queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.driver.counters.read()
    }
}

/// A send queue, for one thread at a time. Dropping it discards what has not left yet.
pub struct TxQueue {
    driver: mlx5::Sender,
    _port: Arc<Mutex<PortState>>,
}

impl TxQueue {
    pub(super) fn new(driver: mlx5::Sender, port: &Arc<Mutex<PortState>>) -> TxQueue {
        TxQueue {
            driver,
            _port: port.clone(),
        }
    }

    /// Takes packets from the front of `burst`, as far as the ring has room, and returns how many.
    /// The rest stay in `burst`. It never waits for the card.
    ///
    /// A packet shorter than an Ethernet header, or too long for the MTU, is taken, dropped and
    /// counted in [`QueueStats::errors`]. The card pads frames to 60 bytes.
    #[inline]
    pub fn send(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        self.driver.send(burst)
    }

    /// Frees the buffers of packets that have left, and returns how many have not. It never waits for the card.
    ///
    /// [`send`](TxQueue::send) learns of departures only in batches. Call this until it returns 0
    /// to know that the last packet has left.
    pub fn flush(&mut self) -> Result<usize, QueueError> {
        self.driver.flush()
    }

    /// Restarts the queue after an error, and frees the packets that it held. It does nothing to a
    /// queue that has had none.
    pub fn recover(&mut self) -> Result<()> {
        self.driver.recover()
    }

    /// The queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.driver.counters.read()
    }
}

impl fmt::Debug for RxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RxQueue").field(&self.stats()).finish()
    }
}

impl fmt::Debug for TxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxQueue").field(&self.stats()).finish()
    }
}
