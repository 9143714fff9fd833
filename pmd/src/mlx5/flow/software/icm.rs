//! The ICM of one port's STEs: allocating, writing and freeing it in the order that the card needs.
//!
//! The card caches STEs, so memory that has been freed may still steer frames. As in rdma-core,
//! such memory is called hot, and it is used again only after the command SYNC_STEERING.

use std::sync::Arc;

use super::icm_pool::{IcmChunk, IcmPool};
use super::reserve::reserve;
use super::send_ring::{MAX_STES_PER_POST, SendRing};
use crate::error::{Error, Result};
use crate::layout::Value;
use crate::mlx5::backend::Command;
use crate::mlx5::hca::Hca;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::software::{DeviceMemoryCaps, HwSte, SyncSteeringIn};
use crate::mlx5::mkey::Mkey;

pub(super) struct Icm {
    send_ring: SendRing,
    pool: IcmPool,
    /// The chunks that have been freed since the last sync, and how many STEs they have.
    hot_chunks: Vec<IcmChunk>,
    hot_stes: u32,
    /// The chunks that the transaction in progress has allocated.
    allocated: Vec<IcmChunk>,
    /// The error that stopped the send ring. From then on nothing is known about the card's STEs.
    failure: Option<String>,
    hca: Arc<Hca>,
}

impl Icm {
    /// This also allocates ICM index 0, for the start anchor.
    pub fn create(hca: &Arc<Hca>, caps: &DeviceMemoryCaps) -> Result<Icm> {
        if Arc::strong_count(&hca.sw_icm_users) > 1 {
            return Err(hca.backend.protocol_error(
                "firmware has kept the steering memory of the last start; open the card again",
            ));
        }
        let mut icm = Icm {
            send_ring: SendRing::create(hca)?,
            pool: IcmPool::new(caps),
            hot_chunks: Vec::new(),
            hot_stes: 0,
            allocated: Vec::new(),
            failure: None,
            hca: hca.clone(),
        };
        icm.alloc(1)?;
        Ok(icm)
    }

    /// The address by which STEs and flow tables name the STE at `index`.
    pub fn address(&self, index: u32) -> u64 {
        self.pool.address(index)
    }

    /// The ICM stays allocated for as long as these are held.
    pub fn mkeys(&self) -> Vec<Arc<Mkey>> {
        self.pool.mkeys()
    }

    /// Allocates `count` STEs, a power of two, and returns the first index. Their contents are unknown.
    pub fn alloc(&mut self, count: usize) -> Result<u32> {
        let order = count.ilog2() as u8;
        reserve(&mut self.allocated, 1)?;
        let first = self.pool.alloc(&self.hca, order)?;
        self.allocated.push(IcmChunk { first, order });
        Ok(first)
    }

    /// Frees STEs to which no other STE will lead once the present change has been written.
    pub fn free(&mut self, first: u32, count: usize) {
        let order = count.ilog2() as u8;
        if let Err(error) = reserve(&mut self.hot_chunks, 1) {
            log_warn!("{count} steering entries stay unused until the port stops: {error}");
            return;
        }
        self.hot_chunks.push(IcmChunk { first, order });
        self.hot_stes += count as u32;
    }

    /// Runs `change`, and frees what it has allocated if it fails. So `change` must allocate all
    /// that it needs before it links anything in.
    pub fn transaction<T>(&mut self, change: impl FnOnce(&mut Icm) -> Result<T>) -> Result<T> {
        self.check_usable()?;
        self.allocated.clear();
        change(self).inspect_err(|_| {
            while let Some(IcmChunk { first, order }) = self.allocated.pop() {
                self.free(first, 1 << order);
            }
        })
    }

    /// Fails if a write has ever failed.
    pub fn check_usable(&self) -> Result<()> {
        match &self.failure {
            None => Ok(()),
            Some(cause) => Err(self.hca.backend.protocol_error(format!(
                "software steering has stopped, until the port is restarted: {cause}"
            ))),
        }
    }

    fn record_failure(&mut self, error: Error) -> Error {
        self.failure = Some(error.to_string());
        error
    }

    /// Posts the writes of `count` STEs from index `first` on. `encode` gives the nth of them.
    #[inline]
    pub fn write(
        &mut self,
        first: u32,
        count: usize,
        encode: impl Fn(usize) -> [u8; HwSte::SIZE],
    ) -> Result<()> {
        for start in (0..count).step_by(MAX_STES_PER_POST) {
            let remote = self.pool.remote_address(first + start as u32);
            let len = MAX_STES_PER_POST.min(count - start);
            let posted = self.send_ring.post(remote, len, |nth| encode(start + nth));
            posted.map_err(|error| self.record_failure(error))?;
        }
        Ok(())
    }

    /// Waits until every write has reached ICM.
    pub fn drain(&mut self) -> Result<()> {
        self.check_usable()?;
        let drained = self.send_ring.drain();
        drained.map_err(|error| self.record_failure(error))
    }

    /// Whether so much memory is hot that getting it back is worth a firmware command.
    pub fn needs_sync(&self) -> bool {
        self.hot_stes > self.pool.capacity() / 4
    }

    /// Makes the card drop the STEs that it has cached, and returns the hot memory to the pool.
    pub fn sync(&mut self) -> Result<()> {
        self.drain()?;
        self.sync_steering()?;
        self.pool.free(std::mem::take(&mut self.hot_chunks));
        self.hot_stes = 0;
        Ok(())
    }

    fn sync_steering(&self) -> Result<()> {
        let command = Command::new(opcode::SYNC_STEERING, &SyncSteeringIn {});
        self.hca.backend.run(&command)
    }
}

impl Drop for Icm {
    fn drop(&mut self) {
        if self.pool.capacity() == 0 || self.hca.backend.check_alive().is_err() {
            return;
        }
        // The card must neither write nor use this memory once firmware has it back.
        if let Err(error) = self.drain().and(self.sync_steering()) {
            log_warn!("cannot wind up software steering: {error}");
        }
    }
}
