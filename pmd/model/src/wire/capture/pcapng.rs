//! Reads the packets of a pcapng file.
//!
//! The reader of the `pcap-file` crate refuses a whole file for one option that it cannot decode,
//! such as a comment in Latin-1. This one decodes only the two options that give the length of the
//! frame check sequence (FCS), and steps over all others.

use std::io::{self, BufRead, ErrorKind, Read};

use byteorder::{BigEndian, ByteOrder, LittleEndian};
use pcap_file::pcapng::blocks::{
    ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK, PACKET_BLOCK, SECTION_HEADER_BLOCK,
    SIMPLE_PACKET_BLOCK,
};
use pcap_file::{DataLink, PcapError};

use super::Record;

const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
/// A block has its type and its length before the body, and the length again after it.
const HEADER_LEN: usize = 8;
const TRAILER_LEN: usize = 4;
/// This keeps a damaged length from taking all memory.
const LONGEST_BLOCK: usize = 16 << 20;

const END_OF_OPTIONS: u16 = 0;
const PACKET_FLAGS: u16 = 2;
const IF_FCSLEN: u16 = 13;

struct Interface {
    link: DataLink,
    snap_len: usize,
    fcs_len: usize,
}

pub struct PcapNg<R> {
    source: R,
    /// The byte order and the interfaces belong to the current section.
    big_endian: bool,
    interfaces: Vec<Interface>,
    block: Vec<u8>,
}

impl<R: BufRead> PcapNg<R> {
    /// `source` must be at the start of a section header block.
    pub fn new(source: R) -> Self {
        Self {
            source,
            big_endian: false,
            interfaces: Vec::new(),
            block: Vec::new(),
        }
    }

    /// Appends the next packet's bytes to `frame`. Returns `None` at the end of the file.
    pub fn next_packet(&mut self, frame: &mut Vec<u8>) -> Result<Option<Record>, PcapError> {
        loop {
            if (self.source.fill_buf().map_err(PcapError::IoError)?).is_empty() {
                return Ok(None);
            }
            self.block.clear();
            self.fill_block(HEADER_LEN + TRAILER_LEN)?;
            // This block type reads the same in both byte orders.
            if BigEndian::read_u32(&self.block) == SECTION_HEADER_BLOCK {
                self.begin_section()?;
            }
            let record = match self.big_endian {
                true => self.finish_block::<BigEndian>(frame)?,
                false => self.finish_block::<LittleEndian>(frame)?,
            };
            if record.is_some() {
                return Ok(record);
            }
        }
    }

    /// Reads until the block has `len` bytes.
    fn fill_block(&mut self, len: usize) -> Result<(), PcapError> {
        let mut rest = (&mut self.source).take((len - self.block.len()) as u64);
        (rest.read_to_end(&mut self.block)).map_err(PcapError::IoError)?;
        match self.block.len() == len {
            true => Ok(()),
            false => Err(PcapError::IoError(io::Error::from(
                ErrorKind::UnexpectedEof,
            ))),
        }
    }

    fn begin_section(&mut self) -> Result<(), PcapError> {
        let magic = BigEndian::read_u32(&self.block[HEADER_LEN..]);
        if magic != BYTE_ORDER_MAGIC && magic.swap_bytes() != BYTE_ORDER_MAGIC {
            return Err(PcapError::InvalidField("a section has no byte-order magic"));
        }
        self.big_endian = magic == BYTE_ORDER_MAGIC;
        self.interfaces.clear();
        Ok(())
    }

    /// Reads the rest of the block. Returns `None` if it holds no packet.
    fn finish_block<B: ByteOrder>(
        &mut self,
        frame: &mut Vec<u8>,
    ) -> Result<Option<Record>, PcapError> {
        let (kind, len) = (B::read_u32(&self.block), length::<B>(&self.block[4..]));
        if !(self.block.len()..=LONGEST_BLOCK).contains(&len) || !len.is_multiple_of(4) {
            return Err(PcapError::InvalidField("a block has an impossible length"));
        }
        self.fill_block(len)?;
        let (body, trailer) = split(&self.block[HEADER_LEN..], len - HEADER_LEN - TRAILER_LEN)?;
        if length::<B>(trailer) != len {
            return Err(PcapError::InvalidField("a block's two lengths differ"));
        }
        let (data, record) = match kind {
            INTERFACE_DESCRIPTION_BLOCK => {
                self.interfaces.push(interface::<B>(body)?);
                return Ok(None);
            }
            ENHANCED_PACKET_BLOCK | PACKET_BLOCK => self.packet::<B>(kind, body)?,
            SIMPLE_PACKET_BLOCK => self.simple_packet::<B>(body)?,
            _ => return Ok(None),
        };
        frame.extend_from_slice(data);
        Ok(Some(record))
    }

    fn interface(&self, id: u32) -> Result<&Interface, PcapError> {
        (self.interfaces.get(id as usize)).ok_or(PcapError::InvalidInterfaceId(id))
    }

    /// The enhanced block and its obsolete forerunner differ only in the width of the interface id.
    fn packet<'a, B: ByteOrder>(
        &self,
        kind: u32,
        body: &'a [u8],
    ) -> Result<(&'a [u8], Record), PcapError> {
        let (fixed, rest) = split(body, 20)?;
        let interface = self.interface(match kind {
            PACKET_BLOCK => B::read_u16(fixed).into(),
            _ => B::read_u32(fixed),
        })?;
        let captured_len = length::<B>(&fixed[12..]);
        let (padded, options) = split(rest, captured_len.next_multiple_of(4))?;
        let flags = option::<B>(options, PACKET_FLAGS, 4)?.map_or(0, B::read_u32);
        // Bits 5 to 8 of the flags are the FCS length in bytes, or zero if it is not known.
        let fcs_len = match flags >> 5 & 0xf {
            0 => interface.fcs_len,
            bytes => bytes as usize,
        };
        let record = Record {
            link: interface.link,
            original_len: length::<B>(&fixed[16..]),
            fcs_len,
        };
        Ok((&padded[..captured_len], record))
    }

    fn simple_packet<'a, B: ByteOrder>(
        &self,
        body: &'a [u8],
    ) -> Result<(&'a [u8], Record), PcapError> {
        let ((fixed, padded), interface) = (split(body, 4)?, self.interface(0)?);
        let record = Record {
            link: interface.link,
            original_len: length::<B>(fixed),
            fcs_len: interface.fcs_len,
        };
        // A simple block does not say where the frame ends and the padding begins.
        let len = (padded.len().min(record.original_len)).min(interface.snap_len);
        Ok((&padded[..len], record))
    }
}

fn interface<B: ByteOrder>(body: &[u8]) -> Result<Interface, PcapError> {
    let (fixed, options) = split(body, 8)?;
    Ok(Interface {
        link: u32::from(B::read_u16(fixed)).into(),
        snap_len: match length::<B>(&fixed[4..]) {
            0 => usize::MAX,
            len => len,
        },
        // The specification counts bits, but its example is 4. Wireshark takes both 4 and 32 for
        // the four bytes of Ethernet.
        fcs_len: match option::<B>(options, IF_FCSLEN, 1)?.map_or(0, |value| value[0]) {
            bytes @ ..8 => bytes.into(),
            bits => usize::from(bits / 8),
        },
    })
}

/// The value of the option `wanted`, which must have `wanted_len` bytes if it is there.
fn option<B: ByteOrder>(
    mut options: &[u8],
    wanted: u16,
    wanted_len: usize,
) -> Result<Option<&[u8]>, PcapError> {
    while let Some((header, rest)) = options.split_at_checked(4) {
        let (code, len) = (B::read_u16(header), usize::from(B::read_u16(&header[2..])));
        if code == END_OF_OPTIONS {
            break;
        }
        if code == wanted {
            let value = rest.get(..len).filter(|_| len == wanted_len);
            return value.map(Some).ok_or(PcapError::InvalidField(
                "the option that gives the FCS length has the wrong size",
            ));
        }
        options = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(None)
}

fn length<B: ByteOrder>(bytes: &[u8]) -> usize {
    B::read_u32(bytes) as usize
}

fn split(bytes: &[u8], at: usize) -> Result<(&[u8], &[u8]), PcapError> {
    (bytes.split_at_checked(at)).ok_or(PcapError::InvalidField("a block is too short"))
}
