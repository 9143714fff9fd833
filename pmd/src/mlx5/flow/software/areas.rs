//! The parts of the card's steering memory that firmware has granted, and what is free in them.
//!
//! Entries are numbered from the start of the window that the card offers. Firmware backs each area
//! with the host's memory, so a new one adds no more than a quarter, unless a table needs more.

use std::ops::Range;
use std::sync::Arc;

use crate::buddy::Buddy;
use crate::error::{Resource, Result};
use crate::layout::Value;
use crate::mlx5::backend::Command;
use crate::mlx5::backend::{Dependencies, Object};
use crate::mlx5::hca::Hca;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::qp::RemoteAddress;
use crate::mlx5::layout::software::*;
use crate::mlx5::mkey::Mkey;

/// An area has at least 1 MiB, and all together at most 1 GiB.
const LOG_SMALLEST: u8 = 20;
const LOG_MOST: u8 = 30;
/// Single entries leave the allocator up to 256 at a time.
const SINGLES_ORDER: usize = 8;
const LOG_ENTRY: u8 = Ste::SIZE.ilog2() as u8;

/// A power-of-two number of entries, aligned to their size.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: u32,
    pub order: u8,
}

impl Run {
    fn end(self) -> u32 {
        self.first + (1 << self.order)
    }
}

struct Area {
    run: Run,
    key: Arc<Mkey>,
}

pub(super) struct Areas {
    /// By address.
    list: Vec<Area>,
    claimed: u32,
    /// No block in it crosses the edge of an area.
    free: Buddy,
    singles: Range<u32>,
    /// What no area has of the entries before `opened`. The rest, up to `end`, is untouched.
    unclaimed: Buddy,
    opened: u32,
    end: u32,
    start: u64,
    /// The orders that an area may have. It is aligned to its size, so the window's start limits that.
    smallest: u8,
    largest: u8,
}

/// Makes a part of the window usable, until the key to it is dropped.
pub(super) fn claim(hca: &Hca, start: u64, log_size: u8) -> Result<Mkey> {
    let (backend, obj_type) = (&hca.backend, OBJECT_ICM);
    let input = CreateIcmIn {
        obj_type,
        log_size,
        start,
    };
    let created = backend.query(&Command::new(opcode::CREATE_GENERAL_OBJECT, &input));
    let created = created.map(|GeneralObject { obj_id, .. }| {
        let object = GeneralObject { obj_type, obj_id };
        (
            obj_id,
            Command::new(opcode::DESTROY_GENERAL_OBJECT, &object),
        )
    });
    let dependencies = Dependencies::default().with_memory(hca.sw_icm_users.clone());
    let object = Object::new(backend, created, dependencies)?;
    hca.mkeys.create_icm_mkey(start, 1 << log_size, object)
}

impl Areas {
    pub fn new(caps: &DeviceMemoryCaps) -> Areas {
        let start = caps.steering_sw_icm_start_address;
        let log_most = caps.log_steering_sw_icm_size.min(LOG_MOST);
        let log_largest = log_most.min(start.trailing_zeros() as u8);
        let log_block = caps.log_sw_icm_alloc_granularity.max(12);
        let largest = log_largest.saturating_sub(LOG_ENTRY);
        Areas {
            list: Vec::new(),
            claimed: 0,
            free: Buddy::new(largest.into()),
            singles: 0..0,
            unclaimed: Buddy::new(largest.into()),
            opened: 0,
            end: (1 << log_most) >> LOG_ENTRY,
            start,
            smallest: LOG_SMALLEST.min(log_largest).max(log_block) - LOG_ENTRY,
            largest,
        }
    }

    pub fn address(&self, entry: u32) -> u64 {
        self.start + (u64::from(entry) << LOG_ENTRY)
    }

    /// How many entries the areas have.
    pub fn claimed(&self) -> u32 {
        self.claimed
    }

    pub fn keys(&self) -> Vec<Arc<Mkey>> {
        self.list.iter().map(|area| area.key.clone()).collect()
    }

    /// The place in the list of the area that has an entry, or would have it.
    fn place(&self, entry: u32) -> usize {
        self.list.partition_point(|area| area.run.end() <= entry)
    }

    /// A key's addresses start at zero.
    pub fn remote(&self, entry: u32) -> RemoteAddress {
        let area = &self.list[self.place(entry)];
        RemoteAddress {
            raddr: u64::from(entry - area.run.first) << LOG_ENTRY,
            rkey: area.key.key(),
        }
    }

    /// The first entry of a free run, from a new area if need be. The very first is entry 0.
    #[inline]
    pub fn take(&mut self, hca: &Hca, order: u8) -> Result<u32> {
        if order > 0 {
            return self.take_block(hca, order);
        }
        if self.singles.is_empty() {
            let order = self.free.least_order().unwrap_or(0).min(SINGLES_ORDER);
            let first = self.take_block(hca, order as u8)?;
            self.singles = first..first + (1 << order);
        }
        self.singles.start += 1;
        Ok(self.singles.start - 1)
    }

    fn take_block(&mut self, hca: &Hca, order: u8) -> Result<u32> {
        loop {
            match self.free.take(order.into()) {
                Some(first) => return Ok(first as u32),
                None => self.extend(hca, order)?,
            }
        }
    }

    /// Frees runs that the card has forgotten.
    pub fn put(&mut self, mut runs: Vec<Run>) {
        // Neighbours merge far more cheaply in a row than in the allocator's sets.
        runs.sort_unstable_by_key(|run| run.first);
        let mut rest = &runs[..];
        for area in &self.list {
            let within;
            (within, rest) = rest.split_at(rest.partition_point(|run| run.first < area.run.end()));
            for row in within.chunk_by(|run, next| run.end() == next.first) {
                let entries = row[0].first as usize..row[row.len() - 1].end() as usize;
                self.free.put_all(entries, area.run.order.into());
            }
        }
    }

    /// A place for an area of this order.
    fn vacancy(&mut self, order: u8) -> Option<Run> {
        let first = self.unclaimed.take(order.into()).or_else(|| {
            (self.opened < self.end).then_some(())?;
            self.unclaimed
                .put(self.opened as usize, self.largest.into());
            self.opened += 1 << self.largest;
            self.unclaimed.take(order.into())
        })? as u32;
        Some(Run { first, order })
    }

    /// Claims an area that can hold a run of `order`.
    #[cold]
    fn extend(&mut self, hca: &Hca, order: u8) -> Result<()> {
        let least = order.max(self.smallest);
        let quarter = (self.claimed / 4).checked_ilog2().unwrap_or(0) as u8;
        let mut orders = (least..=quarter.max(least).min(self.largest)).rev();
        let Some(run) = orders.find_map(|order| self.vacancy(order)) else {
            return Err(hca.backend.exhausted(
                Resource::Rules,
                format!(
                    "the card's {} KiB for steering entries have no room for {} more in a row",
                    self.end >> (10 - LOG_ENTRY),
                    1u32 << order,
                ),
            ));
        };
        let (first, order) = (run.first as usize, usize::from(run.order));
        let key = claim(hca, self.address(run.first), run.order + LOG_ENTRY);
        let key = key
            .inspect_err(|_| self.unclaimed.put(first, order))?
            .into();
        self.free.put_all(first..run.end() as usize, order);
        self.list.insert(self.place(run.first), Area { run, key });
        self.claimed += 1 << order;
        Ok(())
    }
}
