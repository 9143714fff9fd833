//! A driver's memory, as the card reaches it. `dpdk.c` declares the same five structures.
//!
//! Only an [`EmulatedCard`](super::EmulatedCard) calls the methods, and its constructor's contract
//! makes the pointers valid.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};

use super::frame::Frame;

/// Reads a big-endian 32-bit field.
pub fn be32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|nth| bytes[offset + nth]))
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ring {
    pub start: *mut u8,
    pub doorbell_record: *mut u8,
    /// A power of two.
    pub entries: u32,
    pub stride: u32,
}

/// A key, and the addresses that it covers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Mkey {
    pub first_address: u64,
    pub end_address: u64,
    pub key: u32,
}

#[repr(C)]
pub struct Queue {
    pub wq: Ring,
    pub cq: Ring,
    /// The only key that its WQEs may name.
    pub mkey: Mkey,
    pub number: u32,
}

/// The strides of a receive WQE. All is zero unless the RQ is striding.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Strides {
    pub count: u32,
    pub size: u32,
    /// Whether a mini CQE has the stride's index, where it would have half of the hash.
    pub index_in_mini_cqe: bool,
}

#[repr(C)]
pub struct Layout {
    pub receive: Queue,
    pub send: Queue,
    pub strides: Strides,
    pub doorbell: *mut [u8; 8],
}

impl Ring {
    fn entry<const N: usize>(&self, counter: u32) -> *mut [u8; N] {
        assert!(
            N == self.stride as usize,
            "the emulated card lacks this stride"
        );
        let index = (counter & (self.entries - 1)) as usize;
        self.start.wrapping_add(index * N).cast()
    }

    pub(super) fn read<const N: usize>(&self, counter: u32) -> [u8; N] {
        // SAFETY: the entry lies inside the ring.
        unsafe { self.entry(counter).read() }
    }

    pub(super) fn write<const N: usize>(&self, counter: u32, entry: [u8; N]) {
        // SAFETY: as in `read`.
        unsafe { self.entry::<N>(counter).write(entry) }
    }

    pub(super) fn counters(&self) -> [u32; 2] {
        // SAFETY: a record has two words.
        let doorbell_record = unsafe { self.doorbell_record.cast::<[u8; 8]>().read() };
        [be32(&doorbell_record, 0), be32(&doorbell_record, 4)]
    }
}

impl Layout {
    /// What the driver last stored in the doorbell, if it has since the last call.
    pub(super) fn take_doorbell(&self) -> Option<[u8; 8]> {
        // SAFETY: the doorbell is a word of plain memory.
        Some(unsafe { self.doorbell.replace([0; 8]) }).filter(|&word| word != [0; 8])
    }
}

impl Mkey {
    /// Where a data segment points, and how many bytes it names there.
    fn buffer(&self, segment: &[u8]) -> Result<(*mut u8, usize)> {
        let (len, key) = (be32(segment, 0), be32(segment, 4));
        let address = u64::from(be32(segment, 8)) << 32 | u64::from(be32(segment, 12));
        ensure!(
            key == self.key,
            "key {key:#x} is not that of the queue's buffers"
        );
        ensure!(
            address >= self.first_address && address.saturating_add(len.into()) <= self.end_address,
            "{len} bytes at {address:#x} lie outside their key"
        );
        Ok((address as *mut u8, len as usize))
    }

    /// Writes a frame at `offset` in the buffer of a data segment.
    pub(super) fn scatter(&self, segment: &[u8], offset: usize, frame: Frame) -> Result<()> {
        let (buffer, len) = self.buffer(segment)?;
        ensure!(
            len >= offset + frame.len(),
            "a posted buffer has only {len} bytes"
        );
        // SAFETY: the buffer lies under the key and has room.
        unsafe { buffer.add(offset).cast::<Frame>().write(frame) };
        Ok(())
    }

    pub(super) fn gather(&self, segment: &[u8]) -> Result<&[u8]> {
        let (buffer, len) = self.buffer(segment)?;
        // SAFETY: the bytes lie under the key, and the driver does not run until the card returns.
        Ok(unsafe { std::slice::from_raw_parts(buffer, len) })
    }
}
