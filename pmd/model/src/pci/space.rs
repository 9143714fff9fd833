//! A function's live configuration space, and its MSI-X table.
//!
//! It starts from plain bytes, and finds in their capability list which registers do something. So
//! the bytes of any card will do.

use std::ops::Range;

use super::image::{self, Identity};
use super::registers::*;
use super::vpd::{self, Vpd};

const MSIX_ENTRY: usize = 16;
/// Capabilities lie between the header and the extended space.
const CAPABILITIES: Range<usize> = 0x40..0x100;

pub struct ConfigSpace {
    at_reset: Vec<u8>,
    bars: [u64; 3],
    vpd: Option<Vpd>,
    bytes: Vec<u8>,
    writable: Vec<u8>,
    /// The offsets of the capabilities that the function has.
    express: Option<usize>,
    vpd_registers: Option<usize>,
    vendor_specific: Option<usize>,
    msix_offset: u64,
    msix_table: Vec<u8>,
}

/// Returns the offset and the id of each capability, in list order.
pub fn capabilities(bytes: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let follow = |pointer: usize| {
        Some(usize::from(bytes[pointer] & !3)).filter(|at| CAPABILITIES.contains(at))
    };
    // A list that is longer than the space for it is a loop.
    std::iter::successors(follow(CAPABILITY_LIST), move |&at| follow(at + 1))
        .take(CAPABILITIES.len() / 4)
        .map(|at| (at, bytes[at]))
}

/// Returns the bits that the host may write.
pub fn writable_bits(bytes: &[u8], bars: [u64; 3]) -> Vec<u8> {
    // These are the command register, the cache line size and the interrupt line.
    let mut registers = vec![(COMMAND, 0x0546), (0x0c, 0xff), (0x3c, 0xff)];
    for (at, size) in (BARS..).step_by(8).zip(bars) {
        let address_bits = size.wrapping_neg();
        registers.extend([
            (at, address_bits as u32),
            (at + 4, (address_bits >> 32) as u32),
        ]);
    }
    for (at, id) in capabilities(bytes) {
        let own: &[_] = match id {
            CAP_PM => &[(PM_CTRL, 0x0103)],
            CAP_VPD => &[(0, 0xffff_0000), (4, u32::MAX)],
            CAP_EXP => &[
                (EXP_DEVCTL, 0x79ff),
                (EXP_LNKCTL, 0xcb),
                (EXP_DEVCTL2, 0x5f),
            ],
            CAP_MSIX => &[(0, 0xc000_0000)],
            // The status in the control register stays zero, which says that the chosen space is
            // not supported.
            CAP_VNDR => &[(VSC_CTRL, 0xffff), (VSC_SEMAPHORE, u32::MAX)],
            _ => &[],
        };
        registers.extend(own.iter().map(|&(offset, bits)| (at + offset, bits)));
    }
    let mut writable = vec![0; SIZE];
    for (at, bits) in registers {
        writable[at..at + 4].copy_from_slice(&bits.to_le_bytes());
    }
    writable
}

impl ConfigSpace {
    pub fn new(identity: Identity, relaxed_at_reset: bool, vpd: Option<Vpd>) -> ConfigSpace {
        let bytes = image::build(&identity, relaxed_at_reset, vpd.is_some());
        ConfigSpace::from_bytes(bytes, identity.bars, vpd)
    }

    /// Makes the space that has `bytes` after each reset, and zeros after them. `bars` has the sizes
    /// of BARs 0, 2 and 4. Without `vpd`, an access through that capability never completes.
    pub fn from_bytes(mut bytes: Vec<u8>, bars: [u64; 3], mut vpd: Option<Vpd>) -> ConfigSpace {
        bytes.resize(SIZE, 0);
        let find = |wanted| capabilities(&bytes).find_map(|(at, id)| (id == wanted).then_some(at));
        let msix = find(CAP_MSIX);
        let vectors = msix.map_or(0, |at| (le32(&bytes, at) >> 16 & 0x7ff) + 1);
        let mut msix_table = vec![0; vectors as usize * MSIX_ENTRY];
        for entry in msix_table.chunks_mut(MSIX_ENTRY) {
            // Vectors start masked.
            entry[12] = 1;
        }
        if let Some(vpd) = &mut vpd {
            vpd.busy = false;
        }
        ConfigSpace {
            bars,
            vpd,
            writable: writable_bits(&bytes, bars),
            express: find(CAP_EXP),
            vpd_registers: find(CAP_VPD),
            vendor_specific: find(CAP_VNDR),
            msix_offset: msix
                .map_or(0, |at| le32(&bytes, at + MSIX_TABLE) & !7)
                .into(),
            msix_table,
            at_reset: bytes.clone(),
            bytes,
        }
    }

    pub fn reset(&mut self) {
        let bytes = std::mem::take(&mut self.at_reset);
        *self = ConfigSpace::from_bytes(bytes, self.bars, self.vpd.take());
    }

    pub fn bus_master(&self) -> bool {
        u32::from(self.bytes[COMMAND]) & BUS_MASTER != 0
    }

    pub fn stop_mastering(&mut self) {
        self.bytes[COMMAND] &= !BUS_MASTER as u8;
    }

    pub fn relaxed_ordering(&self) -> bool {
        self.express
            .is_some_and(|at| u32::from(self.bytes[at + EXP_DEVCTL]) & RELAXED_ORDERING != 0)
    }

    pub fn vectors(&self) -> u16 {
        (self.msix_table.len() / MSIX_ENTRY) as u16
    }

    pub fn bar_size(&self, bar: u8) -> u64 {
        match bar {
            0 | 2 | 4 => self.bars[usize::from(bar / 2)],
            _ => 0,
        }
    }

    /// Reads configuration space. Bytes past the end read as all ones. A VPD access completes once
    /// the host has polled its flag one time.
    pub fn read(&mut self, offset: usize, data: &mut [u8]) {
        let access = offset..offset.saturating_add(data.len());
        // Each reader gets a new ticket from this counter, with which to take the semaphore.
        if let Some(at) = self.vendor_specific.map(|at| at + VSC_COUNTER)
            && access == (at..at + 4)
        {
            let ticket = le32(&self.bytes, at).wrapping_add(1);
            self.bytes[at..at + 4].copy_from_slice(&ticket.to_le_bytes());
        }
        for (i, byte) in data.iter_mut().enumerate() {
            *byte = *self.bytes.get(offset.saturating_add(i)).unwrap_or(&0xff);
        }
        if let (Some(vpd), Some(at)) = (&mut self.vpd, self.vpd_registers)
            && access.contains(&(at + vpd::FLAG_BYTE))
        {
            vpd.complete(&mut self.bytes[at..at + vpd::SIZE]);
        }
    }

    /// Writes configuration space. Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let reset_byte = self.express.map(|at| at + EXP_DEVCTL + 1);
        let vpd_flag = self.vpd_registers.map(|at| at + vpd::FLAG_BYTE);
        let mut reset = false;
        for (at, &byte) in (offset..SIZE).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= Some(at) == reset_byte && byte & 0x80 != 0;
            if let Some(vpd) = &mut self.vpd {
                vpd.busy |= Some(at) == vpd_flag;
            }
        }
        reset
    }

    /// Returns the bytes of the MSI-X table that an access covers, if it is inside the table.
    pub fn msix_bytes(&mut self, bar: u8, access: Range<u64>) -> Option<&mut [u8]> {
        let base = self.msix_offset;
        let start = access.start.checked_sub(base).filter(|_| bar == 0)?;
        self.msix_table
            .get_mut(start as usize..(access.end - base) as usize)
    }
}
