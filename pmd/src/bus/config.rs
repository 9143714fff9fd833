//! Reads a function's PCI configuration space: its capability list, and its vital product data
//! (VPD).

use std::time::Duration;

use super::Function;
use crate::error::Result;

const HEADER: usize = 64;
const CAPABILITY_LIST: usize = 0x34;
const VPD: u8 = 0x03;
pub(crate) const PCI_X: u8 = 0x07;
pub(crate) const PCI_EXPRESS: u8 = 0x10;

/// An offset within the PCI Express capability.
pub(crate) const DEVICE_CONTROL: usize = 0x08;
const RELAXED_ORDERING: u16 = 1 << 4;

/// Offsets within the VPD capability. The card sets the flag in the address register once the data
/// is ready.
const VPD_ADDRESS: usize = 2;
const VPD_DATA: usize = 4;
const VPD_FLAG: u16 = 1 << 15;
const VPD_TIMEOUT: Duration = Duration::from_secs(1);
/// Tags with this bit have a 16-bit length. The first without it ends the data.
const LARGE_TAG: u8 = 0x80;
const READ_ONLY_TAG: u8 = 0x90;

impl dyn Function {
    pub fn config_word(&self, offset: usize) -> Result<u16> {
        let mut word = [0; 2];
        self.config_read(offset, &mut word)?;
        Ok(u16::from_le_bytes(word))
    }

    /// The offset of the capability with this id.
    pub fn capability(&self, id: u8) -> Result<Option<usize>> {
        let [mut next, _] = self.config_word(CAPABILITY_LIST)?.to_le_bytes();
        // Configuration space has room for 48 capabilities, so a longer list is a loop.
        for _ in 0..48 {
            let at @ HEADER.. = usize::from(next & !3) else {
                break;
            };
            let found;
            [found, next] = self.config_word(at)?.to_le_bytes();
            if found == id {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// Whether the host lets the function use relaxed ordering.
    pub fn may_relax_ordering(&self) -> Result<bool> {
        self.capability(PCI_EXPRESS)?.map_or(Ok(false), |at| {
            Ok(self.config_word(at + DEVICE_CONTROL)? & RELAXED_ORDERING != 0)
        })
    }

    /// The value of a keyword in the read-only part of the VPD.
    pub fn vpd_keyword(&self, keyword: [u8; 2]) -> Result<Option<Vec<u8>>> {
        let Some(at) = self.capability(VPD)? else {
            return Ok(None);
        };
        let (mut data, mut start) = (Vec::new(), 0);
        loop {
            self.read_vpd(at, &mut data, start + 3)?;
            let (tag, len) = (data[start], [data[start + 1], data[start + 2]]);
            if tag & LARGE_TAG == 0 {
                return Ok(None);
            }
            let end = start + 3 + usize::from(u16::from_le_bytes(len));
            self.read_vpd(at, &mut data, end)?;
            if tag == READ_ONLY_TAG {
                return Ok(find_keyword(&data[start + 3..end], keyword).map(<[u8]>::to_vec));
            }
            start = end;
        }
    }

    /// Appends VPD to `data` until that has at least `len` bytes. `at` is the offset of the
    /// capability.
    fn read_vpd(&self, at: usize, data: &mut Vec<u8>, len: usize) -> Result<()> {
        if len > VPD_FLAG.into() {
            return Err(self.protocol_error("its product data has no end"));
        }
        while data.len() < len {
            self.config_write(at + VPD_ADDRESS, &(data.len() as u16).to_le_bytes())?;
            self.wait("reading the product data", VPD_TIMEOUT, || {
                Ok((self.config_word(at + VPD_ADDRESS)? & VPD_FLAG != 0).then_some(()))
            })?;
            let mut word = [0; 4];
            self.config_read(at + VPD_DATA, &mut word)?;
            data.extend(word);
        }
        Ok(())
    }
}

fn find_keyword(mut fields: &[u8], keyword: [u8; 2]) -> Option<&[u8]> {
    while let [first, second, len, rest @ ..] = fields {
        let value;
        (value, fields) = rest.split_at_checked((*len).into())?;
        if [*first, *second] == keyword {
            return Some(value);
        }
    }
    None
}
