//! A send queue.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Region;
use super::family::{Either, either};
use super::port::{DRAIN_TIMEOUT, Parent, PortState};
use crate::datapath::{Alarm, Unsent};
use crate::error::Result;
use crate::ether::{Affinity, Departure, QueueError};
use crate::fork::ProcessLocal;
use crate::mem::Burst;
use crate::stats::{QueueCounters, QueueStats};
use crate::sync::lock;
use crate::{mlx4, mlx5};

type Sender = Either<mlx5::Sender, mlx4::Sender>;

impl From<mlx5::Sender> for Sender {
    fn from(queue: mlx5::Sender) -> Sender {
        Either::Mlx5(queue)
    }
}

impl From<mlx4::Sender> for Sender {
    fn from(queue: mlx4::Sender) -> Sender {
        Either::Mlx4(queue)
    }
}

/// A send queue, for one thread at a time.
///
/// Dropping it waits up to a second for its frames to leave. Any that remain count as errors.
pub struct TxQueue {
    driver: ProcessLocal<Sender>,
    port: Parent,
}

impl TxQueue {
    /// `state` is that of `port`.
    pub(super) fn new(driver: Sender, port: Parent, state: &mut PortState) -> TxQueue {
        let queue = TxQueue {
            driver: ProcessLocal::new(driver),
            port,
        };
        state.signal_at_stop(queue.alarm().stop_signal());
        queue
    }

    fn alarm(&self) -> &Alarm {
        either!(&*self.driver, queue => queue.alarm())
    }

    /// Takes packets from the front of `burst`, as far as the ring has room, and returns how many.
    /// The rest stay in `burst`. It never waits for the card.
    ///
    /// It stops before a packet that this queue cannot send, and fails if that is the first. So an
    /// error always means that no packet was taken.
    ///
    /// A packet shorter than an Ethernet header, too long for the MTU, or to be segmented but not
    /// TCP, is taken, dropped and counted in [`QueueStats::errors`]. The card pads frames to 60 bytes.
    #[inline(always)]
    pub fn send(&mut self, burst: &mut Burst) -> Result<usize, QueueError> {
        let offered = burst.len();
        either!(&mut *self.driver, queue => match queue.alarm().is_raised() {
            false => queue.send(burst)?,
            true => self.refuse(offered)?,
        });
        Ok(offered - burst.len())
    }

    /// The outcome of offering `count` packets while the alarm is raised. A forwarding loop that
    /// has nothing to send goes on undisturbed through a stop.
    #[cold]
    fn refuse(&mut self, count: usize) -> Result<(), QueueError> {
        self.flush()?;
        match (self.alarm().port_has_stopped(), count) {
            (true, 0) => Ok(()),
            (true, _) => Err(QueueError::PortStopped),
            (false, _) => Err(QueueError::CompletionQueueFailed),
        }
    }

    /// Sends frames straight from a region, each a range of its bytes, as far as the ring has room,
    /// and returns how many. It stops before a range that cannot be sent, and fails if that is the
    /// first. It never waits for the card.
    ///
    /// The region is in flight until a later call on this queue has seen the frames leave.
    pub fn send_from(
        &mut self,
        region: &Region,
        frames: &[Range<usize>],
    ) -> Result<usize, QueueError> {
        if self.alarm().is_raised() {
            return self.refuse(frames.len()).map(|()| 0);
        }
        either!(&mut *self.driver, queue => queue.send_from(&region.key.registration, frames))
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
        if self.alarm().is_raised() {
            return self.refuse(burst.len().min(payloads.len())).map(|()| 0);
        }
        match &mut *self.driver {
            Either::Mlx5(queue) => queue.send_joined(burst, &region.key.registration, payloads),
            Either::Mlx4(_) => Err(QueueError::Unsupported),
        }
    }

    /// Frees the buffers of packets that have left, and returns how many have not. It never waits for the card.
    ///
    /// [`send`](TxQueue::send) learns of departures only in batches. Call this until it returns 0
    /// to know that the last packet has left. On a card that has died it never does, so
    /// [`poll`](crate::Card::poll) meanwhile.
    pub fn flush(&mut self) -> Result<usize, QueueError> {
        either!(&mut *self.driver, queue => queue.flush())
    }

    /// The oldest send timestamp that has not been taken. It needs
    /// [`timestamps`](crate::PortConfig::timestamps), and never waits for the card.
    ///
    /// The queue keeps a ring's worth, and forgets older ones and those from before a recovery.
    pub fn departure(&mut self) -> Option<Departure> {
        match &mut *self.driver {
            Either::Mlx5(queue) => queue.departure(),
            Either::Mlx4(_) => None,
        }
    }

    /// The queue's ports in a [`Bond`](crate::Bond), and otherwise `None`. It does not ask the card.
    pub fn affinity(&self) -> Option<Affinity> {
        match &*self.driver {
            Either::Mlx5(queue) => queue.affinity(),
            Either::Mlx4(_) => None,
        }
    }

    /// Restarts the queue after an error that [needs it](QueueError::needs_recovery), and frees the
    /// packets that it held. Those that had not left count as errors. After a failure it can be
    /// called again.
    ///
    /// For a queue that is well it does nothing, and does not ask the card.
    pub fn recover(&mut self) -> Result<()> {
        let stopped = either!(&*self.driver, queue => queue.out.fault.is_some());
        if !stopped && !self.alarm().cq_has_failed() {
            return Ok(());
        }
        let mut port = lock(&self.port.state);
        let unsent = either!(&mut *self.driver, queue => {
            let unsent = queue.unsent();
            *queue = queue.replacement()?;
            unsent
        });
        match self.port.has_stopped(&port) {
            true => self.alarm().stop_signal().raise(),
            false => port.signal_at_stop(self.alarm().stop_signal()),
        }
        self.write_off(unsent, &port);
        port.note_losses();
        Ok(())
    }

    fn write_off(&self, unsent: Unsent, port: &PortState) {
        let counters = self.counters();
        counters.maybe_lost.add(unsent.frames);
        // A stop has already counted what had not left by then.
        if !self.port.has_stopped(port) {
            counters.lost.add(unsent.frames);
            counters.lost_bytes.add(unsent.bytes);
        }
    }

    /// The queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.counters().read().stats()
    }

    pub(super) fn counters(&self) -> &Arc<QueueCounters> {
        either!(&*self.driver, queue => &queue.out.counters)
    }

    /// What it was made with, and what its card can do.
    #[cfg(feature = "smoltcp")]
    pub(crate) fn origin(&self) -> (&crate::datapath::Setup, crate::ether::Capabilities) {
        either!(&*self.driver, queue => queue.origin())
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        if self.port.is_inherited() {
            return;
        }
        let (card, stopped) = (self.port.card.clone(), self.alarm().port_has_stopped());
        // After an error nothing more leaves, and a stop has done the waiting already.
        let settled = || Ok((stopped || !matches!(self.flush(), Ok(1..))).then_some(()));
        let waited = card.nic().wait("sending", DRAIN_TIMEOUT, settled);
        let unsent = either!(&mut *self.driver, queue => queue.unsent());
        if waited.is_err() {
            let (name, frames) = (card.name(), unsent.frames);
            log_warn!("{name}: {frames} frames had not left when their send queue was dropped");
        }
        self.write_off(unsent, &lock(&self.port.state));
    }
}

impl fmt::Debug for TxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxQueue").field(&self.stats()).finish()
    }
}
