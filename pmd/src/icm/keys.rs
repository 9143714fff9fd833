//! Memory keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::layout::{HW2SW_MPT, Mpt, NO_OUTPUT, SW2HW_MPT};
use super::{Allocator, Command, Hca, MttTable, Object, TableId};
use crate::error::{Resource, Result};
use crate::mem::DmaRegion;
use crate::object::CommandInterface;
use crate::reg::{Method, RegionConfig, Registration, Request};

/// How a family's keys differ.
pub(crate) struct MptConfig {
    /// How many there are, and how many of them are firmware's.
    pub count: usize,
    pub reserved: usize,
    /// Where the table is in ICM.
    pub table: Option<TableId>,
    pub pd: u32,
    /// By how many bits descriptors have a key rotated, against its context.
    pub rotation: u32,
    /// Whether firmware takes WRITE_MTT.
    pub write_mtt: bool,
    /// Adds the logarithm of the page size and the address of the first entry to SW2HW_MPT.
    pub describe: fn(Command, u32, u64) -> Command,
}

pub(crate) struct MrTable {
    pub mtt: MttTable,
    hca: Arc<Hca>,
    facts: MptConfig,
    indices: Allocator,
    /// Goes into the bits above a key's index, so that a stale key does not match its successor.
    generation: AtomicU32,
}

impl MrTable {
    pub fn new(hca: &Arc<Hca>, translations: MttTable, facts: MptConfig) -> MrTable {
        MrTable {
            mtt: translations,
            hca: hca.clone(),
            indices: Allocator::new(facts.reserved..facts.count),
            facts,
            generation: AtomicU32::new(0),
        }
    }

    pub fn methods(&self) -> &'static [Method] {
        match (self.mtt.is_mapped(), self.facts.write_mtt) {
            (true, true) => &[Method::Direct, Method::Command],
            (true, false) => &[Method::Direct],
            (false, _) => &[Method::Command],
        }
    }

    pub fn register(&self, dma_region: &DmaRegion, config: &RegionConfig) -> Result<Registration> {
        let (hca, facts) = (&self.hca, &self.facts);
        let request = Request::new(&*hca.function, self.methods(), dma_region, config)?;
        let no_key = || {
            hca.function.exhausted(
                Resource::Keys,
                format!("all {} keys are in use", facts.count),
            )
        };
        let index = self.indices.take(1).ok_or_else(no_key)?;
        let lease = facts
            .table
            .map(|table| hca.lease(table, index.start..index.start + 1));
        let lease = lease.transpose()?;
        let entries = self.mtt.write(&request.pages, request.method)?;

        let number = index.start as u32;
        let key = number | self.generation.fetch_add(facts.count as u32, Relaxed);
        let context = Mpt::new(
            key,
            facts.pd,
            dma_region.address(),
            dma_region.len() as u64,
            request.access,
        );
        let enable = Command::new(SW2HW_MPT).modifier(number).with(&context);
        let enable = (facts.describe)(enable, request.pages.page_size().ilog2(), entries.address);
        let disable = Command::new(HW2SW_MPT).modifier(number).op_mod(NO_OUTPUT);
        let dependencies = entries
            .dependencies
            .with_object(lease)
            .with_memory((index, dma_region.clone()));
        let object = Object::new(
            hca,
            hca.run(&enable).map(|()| (number, disable)),
            dependencies,
        )?;
        Ok(request.to_registration(key.rotate_left(facts.rotation), object, entries.fill_stats))
    }
}
