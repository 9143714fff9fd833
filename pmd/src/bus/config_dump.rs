//! Copies the parts of configuration space that hold no address and no serial number.
//!
//! Only the registers listed here are read, and all others stay zero. So the copy has the header of
//! every capability, but not the device serial number, the last VPD word, the MSI address or the
//! logged TLP headers. The offsets are those of Linux's `pci_regs.h`.

use super::Function;
use crate::error::Result;

const CONVENTIONAL_SIZE: usize = 0x100;
const EXTENDED_SIZE: usize = 0x1000;
const HEADER_SIZE: usize = 0x40;
/// The ids, command and status, class, header type, subsystem, capability list and interrupt pin.
const HEADER_WORDS: [usize; 7] = [0x00, 0x04, 0x08, 0x0c, 0x2c, CAPABILITY_LIST, 0x3c];
const CAPABILITY_LIST: usize = 0x34;
const BARS: usize = 0x10;
const BAR_IO: u32 = 0x1;
const BAR_64_BIT: u32 = 0x4;
const SRIOV: u16 = 0x10;
const SRIOV_BARS: usize = 0x24;

/// How many bytes of a capability are copied.
fn allowed_len(id: u8) -> usize {
    match id {
        // These are power management, PCI Express and MSI-X.
        0x01 => 0x08,
        0x10 => 0x34,
        0x11 => 0x0c,
        _ => 4,
    }
}

/// How many bytes of an extended capability are copied.
fn allowed_extended_len(id: u16) -> usize {
    match id {
        // This is advanced error reporting, up to its header log.
        0x01 => 0x1c,
        // These are ACS, ARI, ATS and PASID.
        0x0d | 0x0e | 0x0f | 0x1b => 0x08,
        SRIOV => SRIOV_BARS,
        _ => 4,
    }
}

struct Dump<'a> {
    function: &'a dyn Function,
    bytes: Vec<u8>,
}

impl Dump<'_> {
    fn read(&self, offset: usize) -> Result<u32> {
        let mut word = [0; 4];
        self.function.config_read(offset, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    fn store(&mut self, offset: usize, word: u32) {
        self.bytes[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
    }

    fn copy(&mut self, start: usize, len: usize) -> Result<()> {
        for offset in (start..self.bytes.len().min(start + len)).step_by(4) {
            self.store(offset, self.read(offset)?);
        }
        Ok(())
    }

    /// Copies the type bits of six BARs. The upper half of a 64-bit BAR is all address.
    fn copy_bar_types(&mut self, start: usize) -> Result<()> {
        let mut offset = start;
        while offset < self.bytes.len().min(start + 6 * 4) {
            let bar = self.read(offset)?;
            let kind = bar & if bar & BAR_IO == 0 { 0xf } else { BAR_IO };
            self.store(offset, kind);
            offset += if kind & BAR_64_BIT == 0 { 4 } else { 8 };
        }
        Ok(())
    }

    fn copy_capabilities(&mut self) -> Result<()> {
        let mut next = self.bytes[CAPABILITY_LIST];
        // A list with more entries than there are words is a loop.
        for _ in 0..CONVENTIONAL_SIZE / 4 {
            let at @ HEADER_SIZE.. = usize::from(next & !3) else {
                break;
            };
            let id;
            [id, next, ..] = self.read(at)?.to_le_bytes();
            self.copy(at, allowed_len(id))?;
        }
        Ok(())
    }

    fn copy_extended_capabilities(&mut self) -> Result<()> {
        let mut at = CONVENTIONAL_SIZE;
        for _ in 0..EXTENDED_SIZE / 4 {
            let header = self.read(at)?;
            self.copy(at, allowed_extended_len(header as u16))?;
            if header as u16 == SRIOV {
                self.copy_bar_types(at + SRIOV_BARS)?;
            }
            at = (header >> 20) as usize & !3;
            if at < CONVENTIONAL_SIZE || header == u32::MAX {
                break;
            }
        }
        Ok(())
    }
}

impl dyn Function {
    /// Returns 4,096 bytes, or 256 for a function without extended configuration space.
    pub fn dump_config(&self) -> Result<Vec<u8>> {
        let mut dump = Dump {
            function: self,
            bytes: vec![0; CONVENTIONAL_SIZE],
        };
        HEADER_WORDS.iter().try_for_each(|&at| dump.copy(at, 4))?;
        dump.copy_bar_types(BARS)?;
        dump.copy_capabilities()?;
        // VFIO refuses to read past the end of a function's configuration space.
        if dump.read(CONVENTIONAL_SIZE).is_ok() {
            dump.bytes.resize(EXTENDED_SIZE, 0);
            dump.copy_extended_capabilities()?;
        }
        Ok(dump.bytes)
    }
}
