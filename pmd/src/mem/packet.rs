//! A frame in a pool's buffer.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use super::{Buffer, Checksum, Offloads, PacketType, PoolId, Status, Timestamp};
use crate::error::{Error, Invalid, Result};

/// The offloads that a packet asks for, in the upper byte of its pool's number.
const IP_CHECKSUM: u16 = 1 << 8;
const L4_CHECKSUM: u16 = 1 << 9;
const TAG: u16 = 1 << 10;
const SEGMENT: u16 = 1 << 11;

/// What does not fit the packet itself, at the start of its buffer's prefix. Any bytes are valid
/// notes, and the packet's bits say which of them mean something.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(crate) struct Notes {
    pub timestamp: Timestamp,
    pub hash: u32,
    pub mark: u32,
    pub stripped: u16,
    tag: u16,
    segment_size: u16,
}

/// One Ethernet frame, without its check sequence. It acts as a byte slice.
///
/// A packet owns its buffer and stays valid after its port, card and pool are gone. Dropping it
/// takes the pool's lock; a [`Burst`](crate::Burst) drops many under one.
// The vector kernels rely on this layout. A packet that has moved its start or asks for an offload
// has bits in the upper part of `len` or `pool`, so their checks turn it away at no cost.
#[repr(C)]
pub struct Packet {
    start: Buffer,
    /// The upper half is how far `start` is past the buffer's own, with a sign.
    len: u32,
    pool: PoolId,
    status: Status,
}

const _: () = assert!(size_of::<Packet>() == 16);

impl Packet {
    /// How many bytes can be [prepended](Packet::prepend) to a new packet.
    pub const HEADROOM: usize = 128;

    /// A packet that owns nothing yet. It may be taken as initialised by whoever owns `buffer`,
    /// if that is of `pool`, at least `len` bytes long and out of every card's hands.
    #[inline(always)]
    pub(crate) fn unclaimed(buffer: Buffer, len: u32, pool: PoolId) -> MaybeUninit<Packet> {
        MaybeUninit::new(Packet {
            start: buffer,
            len,
            pool,
            status: Status::default(),
        })
    }

    #[inline(always)]
    fn shift(&self) -> isize {
        self.len as i32 as isize >> 16
    }

    #[inline(always)]
    pub(crate) fn buffer(&self) -> Buffer {
        // SAFETY: this undoes what `place` did.
        Buffer(unsafe { self.start.0.offset(-self.shift()) })
    }

    /// Where the frame starts.
    #[inline(always)]
    pub(crate) fn address(&self) -> u64 {
        self.start.address()
    }

    #[inline(always)]
    pub(crate) fn pool(&self) -> PoolId {
        PoolId(self.pool.0 & 0xff)
    }

    /// Buffer, length and pool of a plain packet. Any other has a length or a pool that cannot be.
    #[inline(always)]
    pub(crate) fn fields(&self) -> (Buffer, u32, PoolId) {
        (self.start, self.len, self.pool)
    }

    #[inline(always)]
    pub(crate) fn set_status(&mut self, status: Status) {
        self.status = status;
    }

    #[inline(always)]
    fn notes(&self) -> &Notes {
        // SAFETY: the prefix goes with the buffer, and no card writes to it.
        unsafe { self.buffer().0.sub(Buffer::PREFIX).cast().as_ref() }
    }

    #[inline(always)]
    pub(crate) fn notes_mut(&mut self) -> &mut Notes {
        // SAFETY: as above, and `&mut self` makes the access exclusive.
        unsafe { self.buffer().0.sub(Buffer::PREFIX).cast().as_mut() }
    }

    #[inline(always)]
    fn noted(&self, bit: u16) -> Option<&Notes> {
        (self.status.0 & bit != 0).then(|| self.notes())
    }

    /// The card's verdict on the IP header, as the packet arrived. It needs
    /// [`rx_checksum`](crate::PortConfig::rx_checksum).
    #[inline]
    pub fn ip_checksum(&self) -> Checksum {
        self.status.ip()
    }

    /// The same for TCP or UDP.
    #[inline]
    pub fn l4_checksum(&self) -> Checksum {
        self.status.l4()
    }

    /// Its headers, as it arrived. It needs [`rx_packet_type`](crate::PortConfig::rx_packet_type).
    #[inline]
    pub fn packet_type(&self) -> PacketType {
        self.status.packet_type()
    }

    /// The hash that chose its queue, if one did. It needs [`rx_hash`](crate::PortConfig::rx_hash).
    #[inline]
    pub fn rss_hash(&self) -> Option<u32> {
        self.noted(Status::HASHED).map(|notes| notes.hash)
    }

    /// The mark of the rule that it matched. It needs [`rx_mark`](crate::PortConfig::rx_mark).
    #[inline]
    pub fn mark(&self) -> Option<u32> {
        self.noted(Status::MARKED).map(|notes| notes.mark)
    }

    /// The priority and id of the tag that [`vlan_strip`](crate::PortConfig::vlan_strip) took out.
    #[inline]
    pub fn stripped_vlan(&self) -> Option<u16> {
        self.noted(Status::STRIPPED).map(|notes| notes.stripped)
    }

    /// When the frame arrived. It needs [`timestamps`](crate::PortConfig::timestamps).
    #[inline]
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.noted(Status::STAMPED).map(|notes| notes.timestamp)
    }

    /// What the card will do to it when it is sent.
    #[inline]
    pub fn offloads(&self) -> Offloads {
        let asks = |bit| self.pool.0 & bit != 0;
        Offloads {
            ip_checksum: asks(IP_CHECKSUM),
            l4_checksum: asks(L4_CHECKSUM),
            vlan: asks(TAG).then(|| self.notes().tag),
            segment_size: asks(SEGMENT).then(|| self.notes().segment_size),
        }
    }

    /// Replaces what the card will do to it when it is sent.
    #[inline]
    pub fn set_offloads(&mut self, offloads: Offloads) {
        self.pool = self.pool();
        self.pool.0 |= if offloads.ip_checksum { IP_CHECKSUM } else { 0 };
        self.pool.0 |= if offloads.l4_checksum { L4_CHECKSUM } else { 0 };
        if let Some(tag) = offloads.vlan {
            self.notes_mut().tag = tag;
            self.pool.0 |= TAG;
        }
        if let Some(size) = offloads.segment_size {
            self.notes_mut().segment_size = size;
            self.pool.0 |= SEGMENT;
        }
    }

    /// The longest that this packet can be, from where it starts now.
    #[inline]
    pub fn capacity(&self) -> usize {
        let room = self.pool.buffer_size() as isize - self.shift();
        (room as usize).min(u16::MAX.into())
    }

    /// Shortens the frame, or lengthens it with zeroes.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        let before = self.len();
        self.set_len_unzeroed(len)?;
        if let Some(added) = self.get_mut(before..) {
            added.fill(0);
        }
        Ok(())
    }

    /// As [`set_len`](Packet::set_len), for a caller that writes every added byte. Until then those
    /// show whatever the buffer held, which may be part of another frame.
    #[inline]
    pub fn set_len_unzeroed(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(too_long(len, self.capacity()));
        }
        self.len = self.len & 0xffff_0000 | len as u32;
        Ok(())
    }

    /// How many bytes can be prepended.
    #[inline]
    pub fn headroom(&self) -> usize {
        let before = (Packet::HEADROOM as isize + self.shift()) as usize;
        before.min(usize::from(u16::MAX) - self.len())
    }

    /// Lengthens the frame at its front with zeroes, and returns the new bytes.
    #[inline]
    pub fn prepend(&mut self, count: usize) -> Result<&mut [u8]> {
        let added = self.prepend_unzeroed(count)?;
        added.fill(0);
        Ok(added)
    }

    /// As [`prepend`](Packet::prepend), for a caller that writes every new byte. Until then those
    /// show whatever the buffer held, which may be part of another frame.
    #[inline]
    pub fn prepend_unzeroed(&mut self, count: usize) -> Result<&mut [u8]> {
        Error::check_range("the number of bytes to prepend", count, 0..=self.headroom())?;
        // SAFETY: the new start is inside the headroom.
        unsafe { self.place(-(count as isize)) };
        Ok(&mut self[..count])
    }

    /// Takes bytes off the front of the frame, up to 32,767 in all.
    #[inline]
    pub fn trim(&mut self, count: usize) -> Result<()> {
        let most = self.len().min((i16::MAX as isize - self.shift()) as usize);
        Error::check_range("the number of bytes to trim", count, 0..=most)?;
        // SAFETY: the new start is inside the frame, or at its end.
        unsafe { self.place(count as isize) };
        Ok(())
    }

    /// # Safety
    ///
    /// The start stays between the headroom's and the frame's end, and shift and length fit 16 bits.
    #[inline(always)]
    unsafe fn place(&mut self, step: isize) {
        // SAFETY: as the caller says.
        self.start = Buffer(unsafe { self.start.0.offset(step) });
        self.len = ((self.shift() + step) << 16 | (self.len as u16 as isize - step)) as u32;
    }
}

#[cold]
fn too_long(len: usize, capacity: usize) -> Error {
    Error::Invalid(Invalid::FrameTooLong { len, capacity })
}

impl Deref for Packet {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the packet owns `len` initialised bytes, which the shelf keeps mapped until the
        // buffer is back.
        unsafe { std::slice::from_raw_parts(self.start.0.as_ptr(), (self.len as u16).into()) }
    }
}

impl DerefMut for Packet {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.as_ptr(), (self.len as u16).into()) }
    }
}

impl AsRef<[u8]> for Packet {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Packet {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for Packet {
    fn drop(&mut self) {
        // SAFETY: the packet owned the buffer, and ends here.
        unsafe { self.pool.put(std::iter::once(self.buffer())) };
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packet({} bytes)", self.len())
    }
}
