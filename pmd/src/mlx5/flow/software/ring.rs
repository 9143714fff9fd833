//! Writing the card's memory, by RDMA on a queue pair that is connected to itself.
//!
//! A write can complete before its bytes have arrived, so a read of the same bytes follows each.
//! A staging slot is free once its write has completed, which may be before that read has: when a
//! request without a partner has made the count odd, completions fall on the writes. Reads
//! therefore land in a buffer of their own, where a late one cannot overwrite the next write.

#[cfg(test)]
mod tests;

use crate::datapath::data_segment;
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::{Dma, DmaRegion, Ring};
use crate::mlx5::backend::Dependencies;
use crate::mlx5::hca::Hca;
use crate::mlx5::layout::descriptors::SIGNALLED;
use crate::mlx5::layout::qp::{RemoteAddress, WQE_RDMA_READ, WQE_RDMA_WRITE};
use crate::mlx5::layout::software::Ste;
use crate::mlx5::qp::{Purpose, QueuePair};
use crate::reg::{Access, Method, RegionConfig, Registration};

/// The entries of the largest post: 64 KiB.
pub(super) const POST: usize = 1024;
const SLOTS: usize = 8;
/// Every so many requests, one asks for a completion.
const MODERATION: u64 = 8;
/// A post waits while so many requests are pending.
const DRAIN_AT: u64 = 2 * MODERATION;

/// Host memory, as a request names it.
#[derive(Clone, Copy)]
struct Local {
    address: u64,
    lkey: u32,
}

impl Local {
    fn start_of(registration: &Registration) -> Local {
        Local {
            address: registration.dma_region.address(),
            lkey: registration.lkey,
        }
    }
}

pub(super) struct SendRing {
    qp: QueuePair,
    staging: Ring<{ Ste::SIZE }>,
    first_slot: Local,
    landing: Local,
    /// For each slot, the count of requests up to its last write.
    writes: [u64; SLOTS],
    turn: usize,
}

fn register(hca: &Hca, span: &DmaRegion, access: Access) -> Result<Registration> {
    let mut config = RegionConfig::from(access);
    config.method = Some(Method::Command);
    hca.mkeys.register(span, &config)
}

impl SendRing {
    pub fn create(hca: &Hca) -> Result<SendRing> {
        let staging = Ring::new(hca.domain(), SLOTS * POST)?;
        let spans = [
            DmaRegion::whole(staging.memory()),
            DmaRegion::whole(Dma::new(hca.domain(), POST * Ste::SIZE)?.into()),
        ];
        let keys = [
            register(hca, &spans[0], Access::default())?,
            register(hca, &spans[1], Access::LOCAL_WRITE)?,
        ];
        let [first_slot, landing] = keys.each_ref().map(Local::start_of);
        let dependencies = Dependencies::default().with_object(keys).with_memory(spans);
        Ok(SendRing {
            qp: QueuePair::create(&hca.backend, &hca.pd, Purpose::Steering, dependencies)?,
            staging,
            first_slot,
            landing,
            writes: [0; SLOTS],
            turn: 0,
        })
    }

    /// Starts to write up to [`POST`] entries. Posts reach the card's memory in their order.
    #[inline]
    pub fn post(
        &mut self,
        target: RemoteAddress,
        count: usize,
        entry: impl Fn(usize) -> [u8; Ste::SIZE],
    ) -> Result<()> {
        self.write(target, count, entry)?;
        self.request(WQE_RDMA_READ, target, self.landing, count, false);
        self.qp.ring();
        Ok(())
    }

    /// Waits until every post has arrived. `anywhere` is an entry that may be read.
    pub fn drain(&mut self, anywhere: RemoteAddress) -> Result<()> {
        if self.qp.pending() > 0 {
            self.request(WQE_RDMA_READ, anywhere, self.landing, 1, true);
            self.qp.ring();
        }
        self.qp.finish()
    }

    /// Fills the next slot, and adds the request that writes it out.
    #[inline]
    fn write(
        &mut self,
        target: RemoteAddress,
        count: usize,
        entry: impl Fn(usize) -> [u8; Ste::SIZE],
    ) -> Result<Local> {
        let slot = self.turn;
        assert!(count <= POST);
        let surplus = (self.qp.posted() + 1).saturating_sub(DRAIN_AT);
        self.qp.wait_for(self.writes[slot].max(surplus))?;
        let staged = self.staging.run((slot * POST) as u32, count);
        for (nth, staged) in staged.iter().enumerate() {
            staged.write(0, &entry(nth));
        }
        let source = Local {
            address: self.first_slot.address + (slot * POST * Ste::SIZE) as u64,
            ..self.first_slot
        };
        self.request(WQE_RDMA_WRITE, target, source, count, false);
        (self.writes[slot], self.turn) = (self.qp.posted(), (slot + 1) % SLOTS);
        Ok(source)
    }

    #[inline(always)]
    fn request(&mut self, opcode: u8, far: RemoteAddress, near: Local, count: usize, last: bool) {
        let signalled = last || (self.qp.posted() + 1).is_multiple_of(MODERATION);
        let data = data_segment(near.address, (count * Ste::SIZE) as u32, near.lkey);
        let flags = if signalled { SIGNALLED } else { 0 };
        self.qp.push(opcode, flags, 0, &[far.to_array(), data]);
    }
}
