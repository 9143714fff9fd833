//! Vital product data, and the PCI capability through which it is read.

/// The resource tags of a VPD image.
const NAME: u8 = 0x82;
const READ_ONLY: u8 = 0x90;
const END: u8 = 0x78;

/// The capability's size, followed by the offsets of its fields.
pub const SIZE: usize = 8;
const ADDRESS: usize = 2;
pub const FLAG_BYTE: usize = 3;
const DATA: usize = 4;
const FLAG: u16 = 0x8000;

#[derive(Clone)]
pub struct Vpd {
    image: Vec<u8>,
    /// Whether the address register was written and the host has not polled its flag since.
    pub busy: bool,
}

impl Vpd {
    /// Builds the image from a product name and read-only keywords, and appends the checksum.
    pub fn new(name: &str, keywords: &[(&str, &str)]) -> Vpd {
        let mut fields = Vec::new();
        for (keyword, value) in keywords.iter().chain(&[("RV", "\0")]) {
            fields.extend(keyword.bytes());
            fields.push(value.len() as u8);
            fields.extend(value.bytes());
        }
        let mut image = Vec::new();
        for (tag, body) in [(NAME, name.as_bytes()), (READ_ONLY, &fields)] {
            image.push(tag);
            image.extend((body.len() as u16).to_le_bytes());
            image.extend(body);
        }
        let checksum = image.iter().fold(0u8, |sum, &byte| sum.wrapping_sub(byte));
        image.pop();
        image.extend([checksum, END]);
        Vpd { image, busy: false }
    }

    /// Completes the access that the capability's `registers` ask for, if there is one. A write
    /// changes nothing.
    pub fn complete(&mut self, registers: &mut [u8]) {
        if !std::mem::take(&mut self.busy) {
            return;
        }
        let address = u16::from_le_bytes([registers[ADDRESS], registers[FLAG_BYTE]]);
        if address & FLAG == 0 {
            for (at, byte) in (usize::from(address & !3)..).zip(&mut registers[DATA..SIZE]) {
                *byte = *self.image.get(at).unwrap_or(&0xff);
            }
        }
        registers[ADDRESS..DATA].copy_from_slice(&(address ^ FLAG).to_le_bytes());
    }
}
