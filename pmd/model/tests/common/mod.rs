//! DMA memory. Each allocation is a mapping of its own, so that a test can remove it.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use memmap2::{MmapMut, MmapRaw};
use mlx_pmd_model::{Iommu, Model};

pub const PAGE: usize = 4096;

pub struct Memory {
    iommu: Iommu,
    regions: BTreeMap<u64, MmapRaw>,
    /// The lowest address that the next allocation may get.
    pub next: u64,
}

#[allow(unsafe_code)]
impl Memory {
    /// Attaches `model` to a new address space, and turns on its bus mastering.
    pub fn attach(model: &Model) -> Memory {
        let memory = Memory {
            iommu: Iommu::new(),
            regions: BTreeMap::new(),
            next: 1 << 32,
        };
        model.attach(&memory.iommu);
        memory.enable_bus_mastering(model);
        memory
    }

    pub fn enable_bus_mastering(&self, model: &Model) {
        self.config_write(model, 4, &[0b110, 0]);
    }

    /// Allocates and maps zeroed pages, aligned to their size.
    pub fn alloc(&mut self, len: usize) -> u64 {
        let len = len.next_power_of_two().max(PAGE);
        let address = self.next.next_multiple_of(len as u64);
        self.next = address + len as u64;
        let region = MmapRaw::from(MmapMut::map_anon(len).unwrap());
        let start = NonNull::new(region.as_mut_ptr()).unwrap();
        // SAFETY: the region lives as long as the host, which alone steps the model, and no
        // reference to its bytes is ever made.
        unsafe { self.iommu.map(address, start, len) }.unwrap();
        self.regions.insert(address, region);
        address
    }

    pub fn unmap(&self, address: u64) {
        self.iommu
            .unmap(address, self.regions[&address].len())
            .unwrap();
    }

    fn pointer(&self, address: u64, len: usize) -> *mut u8 {
        let (start, region) = self.regions.range(..=address).next_back().unwrap();
        let offset = (address - start) as usize;
        assert!(offset + len <= region.len());
        region.as_mut_ptr().wrapping_add(offset)
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        let to = self.pointer(address, data.len());
        // SAFETY: `pointer` checked the bounds, and the model runs only on this thread.
        unsafe { to.copy_from(data.as_ptr(), data.len()) }
    }

    /// Writes registers of a model that is attached to this memory.
    pub fn bar_write(&self, model: &Model, bar: u8, offset: u64, data: &[u8]) {
        // SAFETY: no reference to a region's bytes is ever made, so DMA may go anywhere in them.
        unsafe { model.bar_write(bar, offset, data) }
    }

    pub fn config_write(&self, model: &Model, offset: usize, data: &[u8]) {
        // SAFETY: as in `bar_write`.
        unsafe { model.config_write(offset, data) }
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        // SAFETY: as in `write`.
        unsafe { self.pointer(address, len).copy_to(data.as_mut_ptr(), len) };
        data
    }
}
