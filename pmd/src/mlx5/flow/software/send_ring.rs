//! The send ring, which writes STEs to ICM by RDMA on a QP that is connected to itself. It is
//! `dr_send_ring` in rdma-core.
//!
//! An RDMA write can complete before its bytes have reached ICM, so each is followed by a read of
//! the same bytes. Only every eighth WQE is signalled. Once an unpaired WQE, such as that of a
//! drain, has made the count odd, the CQEs are those of writes, and a staging slot is used again
//! while its read may still be pending. Reads therefore go to a buffer of their own, where a late
//! one cannot overwrite the data of the next write.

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
use crate::mlx5::layout::software::HwSte;
use crate::mlx5::qp::{Purpose, Qp};
use crate::reg::{Access, Method, RegionConfig, Registration};

/// The size of a staging slot, which is 64 KiB.
pub(super) const MAX_STES_PER_POST: usize = 1024;
const SLOTS: usize = 8;
/// One WQE in this many is signalled.
const SIGNAL_INTERVAL: u64 = 8;
/// A post waits while this many WQEs are pending.
const MAX_PENDING_WQES: u64 = 2 * SIGNAL_INTERVAL;

/// Host memory, as a data segment names it.
#[derive(Clone, Copy)]
struct LocalAddress {
    address: u64,
    lkey: u32,
}

impl LocalAddress {
    fn start_of(registration: &Registration) -> LocalAddress {
        LocalAddress {
            address: registration.dma_region.address(),
            lkey: registration.lkey,
        }
    }
}

pub(super) struct SendRing {
    qp: Qp,
    staging: Ring<{ HwSte::SIZE }>,
    first_slot: LocalAddress,
    read_buffer: LocalAddress,
    /// For each staging slot, how many WQEs must have completed before it is free.
    last_write: [u64; SLOTS],
    next_slot: usize,
}

fn register(hca: &Hca, region: &DmaRegion, access: Access) -> Result<Registration> {
    let mut config = RegionConfig::from(access);
    config.method = Some(Method::Command);
    hca.mkeys.register(region, &config)
}

impl SendRing {
    pub fn create(hca: &Hca) -> Result<SendRing> {
        let staging = Ring::new(hca.domain(), SLOTS * MAX_STES_PER_POST)?;
        let regions = [
            DmaRegion::whole(staging.memory()),
            DmaRegion::whole(Dma::new(hca.domain(), MAX_STES_PER_POST * HwSte::SIZE)?.into()),
        ];
        let mkeys = [
            register(hca, &regions[0], Access::default())?,
            register(hca, &regions[1], Access::LOCAL_WRITE)?,
        ];
        let [first_slot, read_buffer] = mkeys.each_ref().map(LocalAddress::start_of);
        let dependencies = Dependencies::default()
            .with_object(mkeys)
            .with_memory(regions);
        Ok(SendRing {
            qp: Qp::create(&hca.backend, &hca.pd, Purpose::Steering, dependencies)?,
            staging,
            first_slot,
            read_buffer,
            last_write: [0; SLOTS],
            next_slot: 0,
        })
    }

    /// Posts the write of up to [`MAX_STES_PER_POST`] STEs. Posts reach ICM in their order.
    #[inline]
    pub fn post(
        &mut self,
        remote: RemoteAddress,
        count: usize,
        encode: impl Fn(usize) -> [u8; HwSte::SIZE],
    ) -> Result<()> {
        self.write(remote, count, encode)?;
        self.push_wqe(WQE_RDMA_READ, remote, self.read_buffer, count, false);
        self.qp.ring_doorbell();
        Ok(())
    }

    /// Waits until every post has reached ICM. The last WQE may not be signalled, so this adds a
    /// signalled read of `any_ste`.
    pub fn drain(&mut self, any_ste: RemoteAddress) -> Result<()> {
        if self.qp.pending() > 0 {
            self.push_wqe(WQE_RDMA_READ, any_ste, self.read_buffer, 1, true);
            self.qp.ring_doorbell();
        }
        self.qp.finish()
    }

    /// Fills the next staging slot, and adds the WQE that writes it to ICM.
    #[inline]
    fn write(
        &mut self,
        remote: RemoteAddress,
        count: usize,
        encode: impl Fn(usize) -> [u8; HwSte::SIZE],
    ) -> Result<LocalAddress> {
        let slot = self.next_slot;
        assert!(count <= MAX_STES_PER_POST);
        let must_complete = (self.qp.posted() + 1).saturating_sub(MAX_PENDING_WQES);
        self.qp.wait_for(self.last_write[slot].max(must_complete))?;
        let staged = self
            .staging
            .contiguous((slot * MAX_STES_PER_POST) as u32, count);
        for (nth, staged) in staged.iter().enumerate() {
            staged.write(0, &encode(nth));
        }
        let source = LocalAddress {
            address: self.first_slot.address + (slot * MAX_STES_PER_POST * HwSte::SIZE) as u64,
            ..self.first_slot
        };
        self.push_wqe(WQE_RDMA_WRITE, remote, source, count, false);
        (self.last_write[slot], self.next_slot) = (self.qp.posted(), (slot + 1) % SLOTS);
        Ok(source)
    }

    #[inline(always)]
    fn push_wqe(
        &mut self,
        opcode: u8,
        remote: RemoteAddress,
        local: LocalAddress,
        count: usize,
        force_signal: bool,
    ) {
        let signalled = force_signal || (self.qp.posted() + 1).is_multiple_of(SIGNAL_INTERVAL);
        let data = data_segment(local.address, (count * HwSte::SIZE) as u32, local.lkey);
        let flags = if signalled { SIGNALLED } else { 0 };
        self.qp.push(opcode, flags, 0, &[remote.to_array(), data]);
    }
}
