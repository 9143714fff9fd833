//! The operations that a back end carries out.

use std::ops::Deref;
use std::sync::Arc;

use super::{Command, HcaCaps};
use crate::bus::{Doorbell, Nic};
use crate::datapath::{Alarm, DoorbellRecord};
use crate::error::Result;
use crate::ether::{ClockFormat, Event};
use crate::layout::Layout;
use crate::mem::{Dma, Domain, Ring};
use crate::mlx5::layout::qp::QpContext;
use crate::mlx5::layout::queues::{CqContext, RqContext, SqContext};
use crate::object::CommandInterface;

/// The ring of a queue, and its doorbell record.
#[derive(Clone)]
pub(crate) struct QueueMemory {
    pub ring: Arc<Dma>,
    /// How many bytes at the start of `ring` the queue has.
    pub ring_bytes: usize,
    pub record: Arc<Dma>,
}

impl QueueMemory {
    pub fn new<const N: usize>(ring: &Ring<N>, record: &DoorbellRecord) -> QueueMemory {
        QueueMemory {
            ring: ring.memory(),
            ring_bytes: ring.len() as usize * N,
            record: record.memory(),
        }
    }
}

/// An open function. Its `create` operations return the new object's number, which the caller wraps
/// in an [`Object`](super::Object). They fill in every field of a context that names memory.
pub(crate) trait Backend: Nic + CommandInterface<Command = Command> {
    fn caps(&self) -> &HcaCaps;

    fn domain(&self) -> &Domain;

    /// Runs a command that names no host memory, and returns the first `reply_len` bytes of its reply.
    fn execute(&self, command: &Command, reply_len: usize) -> Result<Vec<u8>>;

    /// The current values of a capability page that [`caps`](Backend::caps) does not have.
    fn query_capabilities(&self, page: u16) -> Result<Vec<u8>>;

    /// Also fills in the EQ and the UAR that every CQ has to name.
    fn create_cq(&self, context: CqContext, memory: &QueueMemory) -> Result<u32>;

    fn create_rq(&self, context: RqContext, memory: &QueueMemory) -> Result<u32>;

    fn create_sq(&self, context: SqContext, memory: &QueueMemory) -> Result<u32>;

    fn create_qp(&self, context: QpContext, memory: &QueueMemory) -> Result<u32>;

    /// What tells a queue that the card has reported an error of this CQ.
    fn cq_alarm(&self, cqn: u32) -> Result<Alarm>;

    /// The doorbell register at `offset` in the page of a UAR.
    fn doorbell(&self, uar: u32, offset: u64) -> Result<Doorbell<u64>>;

    fn read_clock(&self, format: ClockFormat) -> u64;

    /// Whether the host lets the function set the relaxed-ordering bit of its PCIe requests.
    fn may_relax_ordering(&self) -> Result<bool>;

    /// Does what the card needs done from time to time, and returns the next event.
    fn poll(&self) -> Result<Option<Event>>;

    /// Fails if the card is known to be dead or closed.
    fn check_alive(&self) -> Result<()>;

    /// Declares the card dead and turns its DMA off. Returns whether the card confirmed that.
    fn stop_dma(&self, reason: String) -> bool;

    /// Resets the function, which ends all its objects. Returns whether that worked.
    fn reset(&self) -> bool;

    /// Closes the function. Dropping it does the same, and logs what this would return.
    fn shut_down(&self) -> Result<()>;
}

impl dyn Backend {
    pub fn query<Reply: Layout>(&self, command: &Command) -> Result<Reply> {
        Ok(Reply::decode(&self.execute(command, Reply::SIZE)?))
    }

    pub fn nic(&self) -> &dyn Nic {
        self
    }
}

impl Deref for dyn Backend {
    type Target = dyn Nic;

    fn deref(&self) -> &Self::Target {
        self
    }
}
