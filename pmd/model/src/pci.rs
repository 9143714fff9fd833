//! PCI configuration space, with the PCI Express, MSI-X and VPD capabilities.

use std::ops::Range;

use crate::vpd::{self, Vpd};

const SIZE: usize = 4096;
pub const VENDOR: u16 = 0x15b3;
const COMMAND: usize = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const VPD: usize = 0x48;
const EXPRESS: usize = 0x60;
const DEVICE_CONTROL: usize = EXPRESS + 0x08;
const RELAXED_ORDERING: u32 = 1 << 4;
const MSIX: usize = 0x9c;
const MSIX_ENTRY: usize = 16;

/// The ids, BARs and PCIe link that a function shows in its configuration space.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub device: u16,
    pub class: u32,
    /// The sizes of the 64-bit BARs 0, 2 and 4; zero where there is none.
    pub bars: [u64; 3],
    pub vectors: u16,
    /// The offsets in BAR 0 of the MSI-X table and, next, of its pending bit array.
    pub msix_table: u32,
    pub msix_pending: u32,
    pub generation: u32,
    pub lanes: u32,
}

pub struct ConfigSpace {
    identity: Identity,
    /// The relaxed-ordering bit after a reset.
    relaxed_at_reset: bool,
    vpd: Option<Vpd>,
    bytes: Vec<u8>,
    writable: Vec<u8>,
    msix_table: Vec<u8>,
}

impl ConfigSpace {
    pub fn new(identity: Identity, relaxed_at_reset: bool, vpd: Option<Vpd>) -> ConfigSpace {
        let mut space = ConfigSpace {
            identity,
            relaxed_at_reset,
            vpd,
            bytes: vec![0; SIZE],
            writable: vec![0; SIZE],
            msix_table: vec![0; usize::from(identity.vectors) * MSIX_ENTRY],
        };
        let id = u32::from(VENDOR) | u32::from(identity.device) << 16;
        space.define(0x00, id, 0);
        // The status register announces the capability list.
        space.define(COMMAND, 1 << 20 | MEMORY_SPACE, 0x0546);
        space.define(0x08, identity.class << 8, 0);
        space.define(0x0c, 0, 0xff);
        for (i, size) in identity
            .bars
            .into_iter()
            .enumerate()
            .filter(|&(_, size)| size != 0)
        {
            let address_bits = !(size - 1);
            // Each BAR is 64-bit prefetchable memory.
            space.define(0x10 + 8 * i, 0xc, address_bits as u32);
            space.define(0x14 + 8 * i, 0, (address_bits >> 32) as u32);
        }
        space.define(0x2c, id, 0);
        space.define(0x34, EXPRESS as u32, 0);
        if let Some(vpd) = &mut space.vpd {
            vpd.busy = false;
            space.define(0x34, VPD as u32, 0);
            space.define(VPD, 0x03 | (EXPRESS as u32) << 8, 0xffff_0000);
            space.define(VPD + 4, 0, u32::MAX);
        }
        space.define(0x3c, 0, 0xff);

        // The function is a version 2 endpoint with 512-byte payloads, extended tags and
        // function-level reset.
        let link = identity.generation | identity.lanes << 4;
        let next = if identity.vectors == 0 {
            0
        } else {
            MSIX as u32
        };
        space.define(EXPRESS, 0x0002_0010 | next << 8, 0);
        space.define(EXPRESS + 0x04, 1 << 28 | 1 << 15 | 1 << 5 | 2, 0);
        let relaxed = u32::from(relaxed_at_reset) * RELAXED_ORDERING;
        space.define(DEVICE_CONTROL, 0x2800 | relaxed, 0x79ff);
        space.define(EXPRESS + 0x0c, link, 0);
        space.define(EXPRESS + 0x10, link << 16, 0xcb);
        space.define(EXPRESS + 0x2c, (2 << identity.generation) - 2, 0);

        if identity.vectors == 0 {
            return space;
        }
        space.define(
            MSIX,
            0x11 | u32::from(identity.vectors - 1) << 16,
            0xc000_0000,
        );
        space.define(MSIX + 4, identity.msix_table, 0);
        space.define(MSIX + 8, identity.msix_pending, 0);
        for entry in space.msix_table.chunks_mut(MSIX_ENTRY) {
            // Vectors start masked.
            entry[12] = 1;
        }
        space
    }

    /// Sets the value of a 32-bit register, and which of its bits the host may write.
    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..offset + 4].copy_from_slice(&writable.to_le_bytes());
    }

    pub fn reset(&mut self) {
        *self = ConfigSpace::new(self.identity, self.relaxed_at_reset, self.vpd.take());
    }

    pub fn bus_master(&self) -> bool {
        u32::from(self.bytes[COMMAND]) & BUS_MASTER != 0
    }

    pub fn stop_mastering(&mut self) {
        self.bytes[COMMAND] &= !BUS_MASTER as u8;
    }

    pub fn relaxed_ordering(&self) -> bool {
        u32::from(self.bytes[DEVICE_CONTROL]) & RELAXED_ORDERING != 0
    }

    pub fn vectors(&self) -> u16 {
        self.identity.vectors
    }

    pub fn bar_size(&self, bar: u8) -> u64 {
        match bar {
            0 | 2 | 4 => self.identity.bars[usize::from(bar / 2)],
            _ => 0,
        }
    }

    /// Reads configuration space. Bytes past the end read as all ones. A VPD access completes once
    /// the host has polled its flag one time.
    pub fn read(&mut self, offset: usize, data: &mut [u8]) {
        for (i, byte) in data.iter_mut().enumerate() {
            *byte = *self.bytes.get(offset.saturating_add(i)).unwrap_or(&0xff);
        }
        if let Some(vpd) = &mut self.vpd
            && (offset..offset.saturating_add(data.len())).contains(&(VPD + vpd::FLAG_BYTE))
        {
            vpd.complete(&mut self.bytes[VPD..VPD + vpd::SIZE]);
        }
    }

    /// Writes configuration space. Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (at, &byte) in (offset..SIZE).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= at == DEVICE_CONTROL + 1 && byte & 0x80 != 0;
            if let Some(vpd) = &mut self.vpd {
                vpd.busy |= at == VPD + vpd::FLAG_BYTE;
            }
        }
        reset
    }

    /// Returns the bytes of the MSI-X table that an access covers, if it is inside the table.
    pub fn msix_bytes(&mut self, bar: u8, access: Range<u64>) -> Option<&mut [u8]> {
        let base = u64::from(self.identity.msix_table);
        let start = access.start.checked_sub(base).filter(|_| bar == 0)?;
        self.msix_table
            .get_mut(start as usize..(access.end - base) as usize)
    }
}
