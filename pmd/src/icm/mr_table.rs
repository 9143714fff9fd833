//! Memory regions: an MPT entry for each key, which points to the key's MTT entries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::layout::{HW2SW_MPT, Mpt, NO_OUTPUT, SW2HW_MPT};
use super::{Allocator, Command, Hca, IcmTable, MttTable, Object};
use crate::error::{Resource, Result};
use crate::mem::DmaRegion;
use crate::object::CommandInterface;
use crate::reg::{Method, RegionConfig, Registration, Request};

/// What differs between the MPTs of ConnectX-3 and InfiniHost.
pub(crate) struct MptConfig {
    /// The number of MPT entries. Firmware reserves the first `reserved` of them.
    pub count: usize,
    pub reserved: usize,
    /// The table in ICM, or `None` if it is in the card's own memory.
    pub table: Option<IcmTable>,
    pub pd: u32,
    /// The key in a WQE is the key in the MPT entry, rotated left by this many bits.
    pub rotation: u32,
    /// Whether firmware takes WRITE_MTT.
    pub write_mtt: bool,
    /// Adds log2 of the page size and the address of the first MTT entry to SW2HW_MPT.
    pub add_mtt_fields: fn(Command, u32, u64) -> Command,
}

/// The MPT and the MTT together, as in Linux's `mlx4_mr_table`.
pub(crate) struct MrTable {
    pub mtt: MttTable,
    hca: Arc<Hca>,
    mpt_config: MptConfig,
    indices: Allocator,
    /// Goes into the bits above a key's index, so that a stale key does not match its successor.
    generation: AtomicU32,
}

impl MrTable {
    pub fn new(hca: &Arc<Hca>, mtt_table: MttTable, mpt_config: MptConfig) -> MrTable {
        MrTable {
            mtt: mtt_table,
            hca: hca.clone(),
            indices: Allocator::new(mpt_config.reserved..mpt_config.count),
            mpt_config,
            generation: AtomicU32::new(0),
        }
    }

    pub fn methods(&self) -> &'static [Method] {
        match (self.mtt.is_mapped(), self.mpt_config.write_mtt) {
            (true, true) => &[Method::Direct, Method::Command],
            (true, false) => &[Method::Direct],
            (false, _) => &[Method::Command],
        }
    }

    pub fn register(&self, dma_region: &DmaRegion, config: &RegionConfig) -> Result<Registration> {
        let (hca, mpt_config) = (&self.hca, &self.mpt_config);
        let request = Request::new(&*hca.function, self.methods(), dma_region, config)?;
        let no_key = || {
            hca.function.exhausted(
                Resource::Keys,
                format!("all {} keys are in use", mpt_config.count),
            )
        };
        let index = self.indices.take(1).ok_or_else(no_key)?;
        let mapped = mpt_config
            .table
            .map(|table| hca.map_entries(table, index.start..index.start + 1));
        let mapped = mapped.transpose()?;
        let entries = self.mtt.write(&request.pages, request.method)?;

        let number = index.start as u32;
        let key = number | self.generation.fetch_add(mpt_config.count as u32, Relaxed);
        let context = Mpt::new(
            key,
            mpt_config.pd,
            dma_region.address(),
            dma_region.len() as u64,
            request.access,
        );
        let enable = Command::new(SW2HW_MPT).modifier(number).with(&context);
        let enable =
            (mpt_config.add_mtt_fields)(enable, request.pages.page_size().ilog2(), entries.address);
        let disable = Command::new(HW2SW_MPT).modifier(number).op_mod(NO_OUTPUT);
        let dependencies = entries
            .dependencies
            .with_object(mapped)
            .with_memory((index, dma_region.clone()));
        let object = Object::new(
            hca,
            hca.run(&enable).map(|()| (number, disable)),
            dependencies,
        )?;
        Ok(request.to_registration(
            key.rotate_left(mpt_config.rotation),
            object,
            entries.fill_stats,
        ))
    }
}
