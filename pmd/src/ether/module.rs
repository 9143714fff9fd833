//! The memory of a transceiver or cable, as SFF-8472, SFF-8636 and CMIS lay it out.

use std::ops::Range;

use crate::error::Result;

/// Every module answers at the first I²C address. An SFP has its diagnostics at the second.
const I2C_ADDRESS_LOW: u8 = 0x50;
const I2C_ADDRESS_HIGH: u8 = 0x51;
/// Only the upper half of the 256 bytes changes with the page.
const WHOLE_PAGE: Range<usize> = 0..256;
const UPPER_HALF: Range<usize> = 128..256;

/// The transceiver or cable in a port. Its texts are empty if its layout is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// Its kind, as SFF-8024 numbers them.
    pub identifier: u8,
    /// Who made it.
    pub vendor: String,
    /// The vendor's part number.
    pub part_number: String,
    /// The part's revision.
    pub revision: String,
    /// The vendor's serial number.
    pub serial_number: String,
    /// Its memory: page 0, then the diagnostics or upper pages that it says it has.
    pub pages: Vec<ModulePage>,
}

/// A piece of a module's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModulePage {
    /// The I²C address: 0x50, or 0x51 for an SFP's diagnostics.
    pub address: u8,
    /// The page's number.
    pub page: u8,
    /// Where `bytes` start: 0 in page 0 and 128 in the others.
    pub offset: usize,
    /// What the module holds there.
    pub bytes: Vec<u8>,
}

struct Standard {
    /// Where page 0 has the vendor, part number, revision and serial number.
    text_fields: [Range<usize>; 4],
    /// Whether page 0 says that the module has `more_pages`.
    has_more_pages: fn(&[u8]) -> bool,
    /// The I²C address and number of each further page.
    more_pages: &'static [(u8, u8)],
}

const SFF_8472: Standard = Standard {
    text_fields: [20..36, 40..56, 56..60, 68..84],
    has_more_pages: |page| page[92] & 0x40 != 0,
    more_pages: &[(I2C_ADDRESS_HIGH, 0)],
};
const SFF_8636: Standard = Standard {
    text_fields: [0x94..0xa4, 0xa8..0xb8, 0xb8..0xba, 0xc4..0xd4],
    has_more_pages: |page| page[2] & 0x04 == 0,
    more_pages: &[
        (I2C_ADDRESS_LOW, 1),
        (I2C_ADDRESS_LOW, 2),
        (I2C_ADDRESS_LOW, 3),
    ],
};
const CMIS: Standard = Standard {
    text_fields: [0x81..0x91, 0x94..0xa4, 0xa4..0xa6, 0xa6..0xb6],
    has_more_pages: |page| page[2] & 0x80 == 0,
    more_pages: &[(I2C_ADDRESS_LOW, 1), (I2C_ADDRESS_LOW, 2)],
};

fn identify(identifier: u8) -> Option<(&'static str, Standard)> {
    Some(match identifier {
        0x03 => ("SFP", SFF_8472),
        0x0c => ("QSFP", SFF_8636),
        0x0d => ("QSFP+", SFF_8636),
        0x11 => ("QSFP28", SFF_8636),
        0x18 => ("QSFP-DD", CMIS),
        0x19 => ("OSFP", CMIS),
        0x1b => ("DSFP", CMIS),
        0x1e => ("QSFP+ with CMIS", CMIS),
        _ => return None,
    })
}

/// Returns a text field without its padding. Anything but printable ASCII is replaced, so that a
/// module cannot send control codes to a terminal.
fn text(bytes: &[u8]) -> String {
    let shown = bytes.iter().map(|&byte| match byte {
        0 => ' ',
        b' '..=b'~' => byte.into(),
        _ => '?',
    });
    shown.collect::<String>().trim().into()
}

impl Module {
    /// The name of its [`identifier`](Module::identifier), such as `QSFP28`.
    pub fn kind(&self) -> Option<&'static str> {
        identify(self.identifier).map(|(name, _)| name)
    }

    /// Reads a module. `fetch` takes an I²C address, a page and a range, and gives those bytes if
    /// the module has them.
    pub(crate) fn read(
        mut fetch: impl FnMut(u8, u8, Range<usize>) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Module>> {
        let mut read = |address, page| -> Result<Option<ModulePage>> {
            let range = if page == 0 { WHOLE_PAGE } else { UPPER_HALF };
            let offset = range.start;
            Ok(fetch(address, page, range)?.map(|bytes| ModulePage {
                address,
                page,
                offset,
                bytes,
            }))
        };
        let Some(first) = read(I2C_ADDRESS_LOW, 0)? else {
            return Ok(None);
        };
        let mut module = Module {
            identifier: first.bytes[0],
            ..Module::default()
        };
        if let Some((_, standard)) = identify(module.identifier) {
            [
                module.vendor,
                module.part_number,
                module.revision,
                module.serial_number,
            ] = standard.text_fields.map(|range| text(&first.bytes[range]));
            if (standard.has_more_pages)(&first.bytes) {
                for &(address, page) in standard.more_pages {
                    module.pages.extend(read(address, page)?);
                }
            }
        }
        module.pages.insert(0, first);
        Ok(Some(module))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A module whose page 0 has these bytes at these places, and which lacks page 2.
    fn module(contents: &[(usize, &[u8])]) -> Module {
        let mut memory = [0; 256];
        for (at, bytes) in contents {
            memory[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        let read = Module::read(|_, page, range| Ok((page != 2).then(|| memory[range].to_vec())));
        read.unwrap().unwrap()
    }

    fn places(module: &Module) -> Vec<(u8, u8, usize)> {
        let place = |page: &ModulePage| (page.address, page.page, page.offset);
        module.pages.iter().map(place).collect()
    }

    #[test]
    fn each_standard_has_its_texts_in_its_own_place() {
        for (identifier, kind, [vendor, part, serial]) in [
            (0x03, "SFP", [20, 40, 68]),
            (0x11, "QSFP28", [148, 168, 196]),
            (0x19, "OSFP", [129, 148, 166]),
        ] {
            let module = module(&[
                (0, &[identifier]),
                (vendor, b"Sixteen letters!"),
                (part, b"P-1   "),
                (serial, b"S\x1b[2J\xff"),
            ]);
            assert_eq!(module.kind(), Some(kind));
            assert_eq!(
                [module.vendor, module.part_number, module.serial_number],
                ["Sixteen letters!", "P-1", "S?[2J?"]
            );
        }
    }

    #[test]
    fn only_pages_that_are_announced_and_present_are_listed() {
        let first = (0x50, 0, 0);
        assert_eq!(places(&module(&[(0, &[0x03])])), [first]);
        let monitored = module(&[(0, &[0x03]), (92, &[0x40])]);
        assert_eq!(places(&monitored), [first, (0x51, 0, 0)]);
        assert_eq!(places(&module(&[(0, &[0x11, 0, 0x04])])), [first]);
        let paged = module(&[(0, &[0x11])]);
        assert_eq!(places(&paged), [first, (0x50, 1, 128), (0x50, 3, 128)]);
    }

    #[test]
    fn an_unknown_kind_keeps_its_raw_page() {
        let module = module(&[(0, &[0x80]), (20, b"Vendor")]);
        assert_eq!((module.kind(), &*module.vendor), (None, ""));
        assert_eq!(&module.pages[0].bytes[20..26], b"Vendor");
    }
}
