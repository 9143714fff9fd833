//! Receive and send queues.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Region;
use super::family::{Either, either};
use super::port::PortState;
use crate::error::Result;
use crate::ether::{Affinity, Departure, QueueCounters, QueueError, QueueStats};
use crate::mem::Burst;
use crate::queue::Completions;
use crate::sync::lock;
use crate::{mlx4, mlx5};

type Receiver = Either<mlx5::Receiver, mlx4::Receiver>;
type Sender = Either<mlx5::Sender, mlx4::Sender>;

macro_rules! from_each_family {
    ($($queue:ident),*) => {$(
        impl From<mlx5::$queue> for $queue {
            fn from(queue: mlx5::$queue) -> $queue {
                Either::Mlx5(queue)
            }
        }

        impl From<mlx4::$queue> for $queue {
            fn from(queue: mlx4::$queue) -> $queue {
                Either::Mlx4(queue)
            }
        }
    )*};
}
from_each_family!(Receiver, Sender);

/// Reads the counters before new frames can be mistaken for those that a recovery lost.
fn note_losses(port: &mut PortState) {
    if let Err(error) = port.update_books() {
        log::warn!("cannot count what a recovery lost yet: {error}");
    }
}

/// A receive queue, for one thread at a time. Dropping it stops it and frees its buffers.
pub struct RxQueue {
    driver: Receiver,
    port: Arc<Mutex<PortState>>,
}

impl RxQueue {
    pub(super) fn new(driver: Receiver, port: &Arc<Mutex<PortState>>) -> RxQueue {
        RxQueue {
            driver,
            port: port.clone(),
        }
    }

    /// Appends the packets that have arrived to `burst`, as far as it has room, and returns how
    /// many. Each is at least an Ethernet header long. It never waits for the card.
    ///
    /// An error comes only after every packet that arrived before it.
    #[inline(always)]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        if either!(&self.driver, queue => queue.card.watch()).is_quiet() {
            return Ok(0);
        }
        either!(&mut self.driver, queue => queue.receive(burst))
    }

    /// Restarts the queue after an error, or after its
    /// [completion queue failed](crate::Event::CompletionQueueFailed), and discards the frames that
    /// it still holds. Filters, RSS and rules stay. After a failure it can be called again.
    ///
    /// For a queue that is well it does nothing, and does not ask the card.
    pub fn recover(&mut self) -> Result<()> {
        if !either!(&self.driver, queue => queue.needs_recovery()) {
            return Ok(());
        }
        // Steering must not change while the queue gets a new place in it.
        let mut port = lock(&self.port);
        either!(&mut self.driver, queue => queue.recover())?;
        note_losses(&mut port);
        Ok(())
    }

    /// The queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.counters().read()
    }

    pub(super) fn counters(&self) -> &Arc<QueueCounters> {
        either!(&self.driver, queue => &queue.counters)
    }
}

/// A send queue, for one thread at a time. Dropping it discards what has not left yet.
pub struct TxQueue {
    driver: Sender,
    port: Arc<Mutex<PortState>>,
}

impl TxQueue {
    pub(super) fn new(driver: Sender, port: &Arc<Mutex<PortState>>) -> TxQueue {
        TxQueue {
            driver,
            port: port.clone(),
        }
    }

    /// Takes packets from the front of `burst`, as far as the ring has room, and returns how many.
    /// The rest stay in `burst`. It never waits for the card.
    ///
    /// A packet shorter than an Ethernet header, too long for the MTU, or to be segmented but not
    /// TCP, is taken, dropped and
    /// counted in [`QueueStats::errors`]. The card pads frames to 60 bytes.
    #[inline(always)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        either!(&mut self.driver, queue => queue.send(burst))
    }

    /// Sends frames straight from a region, each a range of its bytes, as far as the ring has room,
    /// and returns how many. It stops before a range that cannot be sent, and fails if that is the
    /// first. It never waits for the card.
    ///
    /// The region is in flight until a later call on this queue has seen the frames leave. If it
    /// is dropped before that, that call deregisters it, and so does wait for the card.
    pub fn send_from(
        &mut self,
        region: &Region,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        either!(&mut self.driver, queue => queue.send_from(&region.registration, frames))
    }

    /// Sends packets from the front of `burst`, each followed by its range of a region, without a
    /// copy. A packet holds at least the Ethernet header, and for segmenting all headers up to TCP's.
    /// It takes and refuses them as [`send_from`](TxQueue::send_from) does, and the rest stay in `burst`.
    pub fn send_joined(
        &mut self,
        burst: &mut Burst,
        region: &Region,
        payloads: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        match &mut self.driver {
            Either::Mlx5(queue) => queue.send_joined(burst, &region.registration, payloads),
            Either::Mlx4(_) => Err(QueueError::Unsupported),
        }
    }

    /// Frees the buffers of packets that have left, and returns how many have not. It never waits for the card.
    ///
    /// [`send`](TxQueue::send) learns of departures only in batches. Call this until it returns 0
    /// to know that the last packet has left. On a card that has died it never does, so
    /// [`poll`](crate::Card::poll) meanwhile.
    pub fn flush(&mut self) -> Result<usize, QueueError> {
        either!(&mut self.driver, queue => match queue.flush() {
            Ok(1..) if queue.has_failed() => Err(QueueError::CompletionQueueFailed),
            outcome => outcome,
        })
    }

    /// The oldest send timestamp that has not been taken. It needs
    /// [`timestamps`](crate::PortConfig::timestamps), and never waits for the card.
    ///
    /// The queue keeps a ring's worth, and forgets older ones and those from before a recovery.
    pub fn departure(&mut self) -> Option<Departure> {
        match &mut self.driver {
            Either::Mlx5(queue) => queue.departure(),
            Either::Mlx4(_) => None,
        }
    }

    /// The queue's ports in a [`Bond`](crate::Bond), and otherwise `None`. It does not ask the card.
    pub fn affinity(&self) -> Option<Affinity> {
        match &self.driver {
            Either::Mlx5(queue) => queue.affinity(),
            Either::Mlx4(_) => None,
        }
    }

    /// Restarts the queue after an error, or after its
    /// [completion queue failed](crate::Event::CompletionQueueFailed), and frees the packets that
    /// it held. After a failure it can be called again.
    ///
    /// For a queue that is well it does nothing, and does not ask the card.
    pub fn recover(&mut self) -> Result<()> {
        either!(&mut self.driver, queue => if queue.out.fault.is_some() || queue.has_failed() {
            let lost = queue.out.pending();
            *queue = queue.replacement()?;
            queue.out.counters.errors.add(lost);
            queue.out.counters.lost.add(lost);
            queue.out.counters.orphaned.add(lost);
            note_losses(&mut lock(&self.port));
        });
        Ok(())
    }

    /// The queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.counters().read()
    }

    pub(super) fn counters(&self) -> &Arc<QueueCounters> {
        either!(&self.driver, queue => &queue.out.counters)
    }

    /// What it was made with, and what its card can do.
    #[cfg(feature = "smoltcp")]
    pub(crate) fn origin(&self) -> (&crate::queue::Setup, crate::ether::Capabilities) {
        either!(&self.driver, queue => queue.origin())
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        either!(&self.driver, queue => queue.out.counters.orphaned.add(queue.out.pending()));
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
