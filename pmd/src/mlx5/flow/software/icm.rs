//! The card's memory for steering entries: taking, writing and giving back.

use std::sync::Arc;

use super::areas::{Areas, Run};
use super::reserve;
use super::ring::{POST, SendRing};
use crate::error::{Error, Result};
use crate::layout::Value;
use crate::mlx5::backend::Command;
use crate::mlx5::hca::Hca;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::software::*;
use crate::mlx5::mkey::Mkey;

pub(super) struct Icm {
    ring: SendRing,
    areas: Areas,
    /// Runs that no entry leads to any more, but that the card may still have cached.
    quarantine: Vec<Run>,
    quarantined: u32,
    /// What the change in progress has taken.
    taken: Vec<Run>,
    /// Why the ring stopped. From then on nothing is known about the card's entries.
    broken: Option<String>,
    hca: Arc<Hca>,
}

impl Icm {
    /// Entry 0 is taken from the start.
    pub fn create(hca: &Arc<Hca>, caps: &DeviceMemoryCaps) -> Result<Icm> {
        if Arc::strong_count(&hca.sw_icm_users) > 1 {
            return Err(hca.backend.protocol_error(
                "firmware has kept the steering memory of the last start; open the card again",
            ));
        }
        let mut icm = Icm {
            ring: SendRing::create(hca)?,
            areas: Areas::new(caps),
            quarantine: Vec::new(),
            quarantined: 0,
            taken: Vec::new(),
            broken: None,
            hca: hca.clone(),
        };
        icm.take(1)?;
        Ok(icm)
    }

    /// The address by which entries and tables name an entry.
    pub fn address(&self, entry: u32) -> u64 {
        self.areas.address(entry)
    }

    /// Keeps the areas claimed for as long as it is held.
    pub fn claims(&self) -> Vec<Arc<Mkey>> {
        self.areas.keys()
    }

    /// The first of `count` entries, a power of two. Their contents are unknown.
    pub fn take(&mut self, count: usize) -> Result<u32> {
        let order = count.ilog2() as u8;
        reserve(&mut self.taken, 1)?;
        let first = self.areas.take(&self.hca, order)?;
        self.taken.push(Run { first, order });
        Ok(first)
    }

    /// Gives back entries to which, by the end of this change, no other leads.
    pub fn retire(&mut self, first: u32, count: usize) {
        let order = count.ilog2() as u8;
        if let Err(error) = reserve(&mut self.quarantine, 1) {
            log_warn!("{count} steering entries stay unused until the port stops: {error}");
            return;
        }
        self.quarantine.push(Run { first, order });
        self.quarantined += count as u32;
    }

    /// Runs a change that links nothing before it has taken all that it needs. If it fails, that
    /// is given back.
    pub fn change<T>(&mut self, work: impl FnOnce(&mut Icm) -> Result<T>) -> Result<T> {
        self.check()?;
        self.taken.clear();
        work(self).inspect_err(|_| {
            while let Some(Run { first, order }) = self.taken.pop() {
                self.retire(first, 1 << order);
            }
        })
    }

    pub fn check(&self) -> Result<()> {
        match &self.broken {
            None => Ok(()),
            Some(cause) => Err(self.hca.backend.protocol_error(format!(
                "software steering has stopped, until the port is restarted: {cause}"
            ))),
        }
    }

    fn note(&mut self, error: Error) -> Error {
        self.broken = Some(error.to_string());
        error
    }

    /// Starts to write entries from `first` on.
    #[inline]
    pub fn write(
        &mut self,
        first: u32,
        count: usize,
        entry: impl Fn(usize) -> [u8; Ste::SIZE],
    ) -> Result<()> {
        for start in (0..count).step_by(POST) {
            let target = self.areas.remote(first + start as u32);
            let posted =
                (self.ring).post(target, POST.min(count - start), |nth| entry(start + nth));
            posted.map_err(|error| self.note(error))?;
        }
        Ok(())
    }

    /// Waits until the card has every entry that was written.
    pub fn drain(&mut self) -> Result<()> {
        self.check()?;
        (self.ring.drain(self.areas.remote(0))).map_err(|error| self.note(error))
    }

    /// Whether enough is in quarantine to be worth a command.
    pub fn wants_sync(&self) -> bool {
        self.quarantined > self.areas.claimed() / 4
    }

    /// Makes the card forget what it has cached, and so ends the quarantine.
    pub fn sync(&mut self) -> Result<()> {
        self.drain()?;
        self.forget()?;
        self.areas.put(std::mem::take(&mut self.quarantine));
        self.quarantined = 0;
        Ok(())
    }

    fn forget(&self) -> Result<()> {
        self.hca
            .backend
            .run(&Command::new(opcode::SYNC_STEERING, &SyncSteeringIn {}))
    }
}

impl Drop for Icm {
    fn drop(&mut self) {
        if self.areas.claimed() == 0 || self.hca.backend.check_alive().is_err() {
            return;
        }
        if let Err(error) = self.drain().and(self.forget()) {
            log_warn!("cannot wind up software steering: {error}");
        }
    }
}
