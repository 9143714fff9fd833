//! A receive queue.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::family::{Either, either};
use super::port::Parent;
use crate::datapath::Completions;
use crate::error::Result;
use crate::ether::QueueError;
use crate::fork::ProcessLocal;
use crate::mem::{Burst, Packet, Reservation};
use crate::stats::{QueueCounters, QueueStats};
use crate::sync::lock;
use crate::{mlx4, mlx5};

type Receiver = Either<mlx5::Receiver, mlx4::Receiver>;

impl From<mlx5::Receiver> for Receiver {
    fn from(queue: mlx5::Receiver) -> Receiver {
        Either::Mlx5(queue)
    }
}

impl From<mlx4::Receiver> for Receiver {
    fn from(queue: mlx4::Receiver) -> Receiver {
        Either::Mlx4(queue)
    }
}

/// A receive queue, for one thread at a time.
///
/// Dropping it leads its flows to the port's other receive queues, and frees its buffers.
pub struct RxQueue {
    driver: ProcessLocal<Receiver>,
    number: usize,
    _buffers: Reservation,
    port: Parent,
}

impl RxQueue {
    pub(super) fn new(
        driver: Receiver,
        number: usize,
        buffers: Reservation,
        port: Parent,
    ) -> RxQueue {
        RxQueue {
            driver: ProcessLocal::new(driver),
            number,
            _buffers: buffers,
            port,
        }
    }

    /// Appends the packets that have arrived to `burst`, as far as it has room, and returns those
    /// packets. Each is at least an Ethernet header long. It never waits for the card.
    ///
    /// What `burst` held before is not in the result. So a loop that works on the result touches
    /// each packet once, even when a full send ring has left some in the burst.
    ///
    /// An error comes only after every packet that arrived before it.
    #[inline(always)]
    pub fn receive_new<'a>(
        &mut self,
        burst: &'a mut Burst,
    ) -> Result<&'a mut [Packet], QueueError> {
        let held = burst.len();
        self.receive(burst)?;
        Ok(&mut burst[held..])
    }

    /// As [`receive_new`](RxQueue::receive_new), but returns how many packets it appended.
    #[inline(always)]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        // Both are at the same offsets in every family's queue, so these matches cost nothing.
        let watch = either!(&*self.driver, queue => queue.card.watch());
        let alarm = either!(&*self.driver, queue => queue.card.alarm());
        if watch.is_idle(alarm) {
            return Ok(0);
        }
        // This emits no instruction. It keeps the load of the family's tag out of the idle poll.
        compiler_fence(Ordering::SeqCst);
        either!(&mut *self.driver, queue => queue.receive(burst))
    }

    /// Restarts the queue after an error that [needs it](QueueError::needs_recovery), and discards
    /// the frames that it still holds. Filters, RSS and rules stay. After a failure it can be
    /// called again.
    ///
    /// For a queue that is well it does nothing, and does not ask the card.
    pub fn recover(&mut self) -> Result<()> {
        if !either!(&*self.driver, queue => queue.needs_recovery()) {
            return Ok(());
        }
        // Steering must not change while the queue gets a new place in it.
        let mut port = lock(&self.port.state);
        either!(&mut *self.driver, queue => queue.recover())?;
        port.note_losses();
        Ok(())
    }

    /// The queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.counters().read().stats()
    }

    pub(super) fn counters(&self) -> &Arc<QueueCounters> {
        either!(&*self.driver, queue => &queue.counters)
    }
}

impl Drop for RxQueue {
    fn drop(&mut self) {
        if self.port.is_inherited() {
            return;
        }
        let mut port = lock(&self.port.state);
        if !self.port.has_stopped(&port)
            && let Err(error) = either!(&mut port.driver, port => port.close_rx_queue(self.number))
        {
            let number = self.number;
            log_warn!("cannot lead the flows of receive queue {number} to the others: {error}");
        }
    }
}

impl fmt::Debug for RxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RxQueue").field(&self.stats()).finish()
    }
}
