//! The card's memory for steering entries: taking, writing and giving back.
//!
//! Entries are numbered from the start of the window that the card offers. It is claimed in areas,
//! each as large as all before it together, as far as the window's start is aligned to that.

use std::ops::Range;
use std::sync::Arc;

use super::reserve;
use super::ring::{POST, SendRing};
use crate::buddy::Buddy;
use crate::error::{Error, Result};
use crate::layout::Value;
use crate::mlx5::Card;
use crate::mlx5::firmware::Command;
use crate::mlx5::keys::Mkey;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::qp::RemoteAddress;
use crate::mlx5::layout::software::*;
use crate::mlx5::object::{Needs, Object};

/// The first area has 1 MiB, and all together at most 1 GiB.
const LOG_FIRST_AREA: u8 = 20;
const LOG_MOST: u8 = 30;

/// A power-of-two number of entries, aligned to their size.
#[derive(Clone, Copy)]
struct Run {
    first: u32,
    order: u8,
}

impl Run {
    fn end(self) -> u32 {
        self.first + (1 << self.order)
    }
}

struct Area {
    entries: Range<u32>,
    key: Arc<Mkey>,
}

pub(super) struct Icm {
    ring: SendRing,
    areas: Vec<Area>,
    free: Buddy,
    /// Runs that no entry leads to any more, but that the card may still have cached.
    quarantine: Vec<Run>,
    quarantined: u32,
    /// What the change in progress has taken.
    taken: Vec<Run>,
    /// Why the ring stopped. From then on nothing is known about the card's entries.
    broken: Option<String>,
    start: u64,
    /// The sizes of the first area, of the largest, and of all together.
    log_first: u8,
    log_largest: u8,
    log_most: u8,
    card: Arc<Card>,
}

/// Makes a part of the window usable, until the key to it is dropped.
pub(super) fn claim(card: &Card, start: u64, log_size: u8) -> Result<Mkey> {
    let (firmware, obj_type) = (&card.firmware, OBJECT_ICM);
    let input = CreateIcmIn {
        obj_type,
        log_size,
        start,
    };
    let created = firmware.query(&Command::new(opcode::CREATE_GENERAL_OBJECT, &input));
    let created = created.map(|GeneralObject { obj_id, .. }| {
        let object = GeneralObject { obj_type, obj_id };
        (
            obj_id,
            Command::new(opcode::DESTROY_GENERAL_OBJECT, &object),
        )
    });
    let needs = Needs::default().memory(card.steering_claims.clone());
    let object = Object::new(firmware, created, needs)?;
    card.keys.over_icm(start, 1 << log_size, object)
}

impl Icm {
    /// Entry 0 is taken from the start, which also keeps free runs from merging across areas.
    pub fn create(card: &Arc<Card>, caps: &DeviceMemoryCaps) -> Result<Icm> {
        if Arc::strong_count(&card.steering_claims) > 1 {
            return Err(card.function().protocol_error(
                "firmware has kept the steering memory of the last start; open the card again",
            ));
        }
        let start = caps.steering_sw_icm_start_address;
        let log_most = caps.log_steering_sw_icm_size.min(LOG_MOST);
        let log_largest = log_most.min(start.trailing_zeros() as u8);
        let mut icm = Icm {
            ring: SendRing::create(card)?,
            areas: Vec::new(),
            free: Buddy::new(usize::from(log_largest).saturating_sub(Ste::SIZE.ilog2() as usize)),
            quarantine: Vec::new(),
            quarantined: 0,
            taken: Vec::new(),
            broken: None,
            start,
            log_first: (LOG_FIRST_AREA.min(log_largest))
                .max(caps.log_sw_icm_alloc_granularity.max(12)),
            log_largest,
            log_most,
            card: card.clone(),
        };
        icm.take(1)?;
        Ok(icm)
    }

    /// The address by which entries and tables name an entry.
    pub fn address(&self, entry: u32) -> u64 {
        self.start + u64::from(entry) * Ste::SIZE as u64
    }

    /// Keeps the areas claimed for as long as it is held.
    pub fn claims(&self) -> Vec<Arc<Mkey>> {
        self.areas.iter().map(|area| area.key.clone()).collect()
    }

    fn len(&self) -> u32 {
        self.areas.last().map_or(0, |area| area.entries.end)
    }

    /// Claims the next area, unless no further one could hold `count` entries.
    fn extend(&mut self, count: usize) -> Result<()> {
        let (first, firmware) = (self.len(), &self.card.firmware);
        let used = u64::from(first) * Ste::SIZE as u64;
        let log_size =
            (used.checked_ilog2()).map_or(self.log_first, |log| self.log_largest.min(log as u8));
        let largest = 1 << self.log_largest;
        if (count * Ste::SIZE).max(1 << log_size) > largest || used >= 1 << self.log_most {
            return Err(firmware.function.exhausted(format!(
                "the card's {} KiB for steering entries have no room for {count} more in a row",
                (1u64 << self.log_most) >> 10
            )));
        }
        let key = claim(&self.card, self.address(first), log_size)?.into();
        let count = (1 << log_size) / Ste::SIZE as u32;
        self.free.put(first as usize, count.ilog2() as usize);
        let entries = first..first + count;
        self.areas.push(Area { entries, key });
        Ok(())
    }

    /// The first of `count` entries, a power of two. Their contents are unknown.
    pub fn take(&mut self, count: usize) -> Result<u32> {
        let order = count.ilog2() as u8;
        reserve(&mut self.taken, 1)?;
        loop {
            if let Some(first) = self.free.take(order.into()) {
                let first = first as u32;
                self.taken.push(Run { first, order });
                return Ok(first);
            }
            self.extend(count)?;
        }
    }

    /// Gives back entries to which, by the end of this change, no other leads.
    pub fn retire(&mut self, first: u32, count: usize) {
        let order = count.ilog2() as u8;
        if let Err(error) = reserve(&mut self.quarantine, 1) {
            log::warn!("{count} steering entries stay unused until the port stops: {error}");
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
            Some(cause) => Err(self.card.function().protocol_error(format!(
                "software steering has stopped, until the port is restarted: {cause}"
            ))),
        }
    }

    /// A key's addresses start at zero.
    fn remote(&self, entry: u32) -> RemoteAddress {
        let area = &self.areas[self.areas.partition_point(|area| area.entries.end <= entry)];
        RemoteAddress {
            raddr: u64::from(entry - area.entries.start) * Ste::SIZE as u64,
            rkey: area.key.key(),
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
            let entries = (start..count.min(start + POST)).map(&entry);
            let posted = self.ring.post(self.remote(first + start as u32), entries);
            posted.map_err(|error| self.note(error))?;
        }
        Ok(())
    }

    /// Waits until the card has every entry that was written.
    pub fn drain(&mut self) -> Result<()> {
        self.check()?;
        (self.ring.drain(self.remote(0))).map_err(|error| self.note(error))
    }

    /// Whether enough is in quarantine to be worth a command.
    pub fn wants_sync(&self) -> bool {
        self.quarantined > self.len() / 4
    }

    /// Makes the card forget what it has cached, and so ends the quarantine.
    pub fn sync(&mut self) -> Result<()> {
        self.drain()?;
        self.forget()?;
        // Neighbours merge far more cheaply in a row than in the allocator's sets.
        let mut runs = std::mem::take(&mut self.quarantine);
        runs.sort_unstable_by_key(|run| run.first);
        for row in runs.chunk_by(|run, next| run.end() == next.first) {
            let (first, last) = (row[0], row[row.len() - 1]);
            self.free.put_all(first.first as usize..last.end() as usize);
        }
        self.quarantined = 0;
        Ok(())
    }

    fn forget(&self) -> Result<()> {
        self.card
            .firmware
            .run(&Command::new(opcode::SYNC_STEERING, &SyncSteeringIn {}))
    }
}

impl Drop for Icm {
    fn drop(&mut self) {
        if self.areas.is_empty() || self.card.domain().process.is_other() {
            return;
        }
        if let Err(error) = self.drain().and(self.forget()) {
            log::warn!("cannot wind up software steering: {error}");
        }
    }
}
