//! A frame in a pool's buffer.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use super::metadata::Metadata;
use super::{Buffer, Checksum, Offloads, PacketType, PoolId, RxFlags, Timestamp};
use crate::error::{Error, Invalid, Result};

bitflags::bitflags! {
    /// The send offloads that a packet asks for. They share a word with its pool's id.
    #[derive(Clone, Copy)]
    struct TxFlags: u16 {
        const IP_CHECKSUM = 1 << 8;
        const L4_CHECKSUM = 1 << 9;
        const VLAN = 1 << 10;
        const TSO = 1 << 11;
    }
}

/// One Ethernet frame, without its check sequence: what DPDK calls an mbuf. It acts as a byte slice.
///
/// ```
/// # use mlx_pmd::{Packet, Result};
/// /// Puts an 802.1Q tag after the addresses, in software.
/// fn add_tag(packet: &mut Packet, id: u16) -> Result<()> {
///     packet.prepend(4)?;
///     packet.copy_within(4..16, 0);
///     packet[12..14].copy_from_slice(&0x8100_u16.to_be_bytes());
///     packet[14..16].copy_from_slice(&id.to_be_bytes());
///     Ok(())
/// }
/// ```
///
/// Packets come from [`RxQueue::receive`](crate::RxQueue::receive) and [`Pool::alloc`](crate::Pool::alloc).
/// A packet owns its buffer and stays valid after its port, card and pool are gone. Dropping it
/// takes the pool's lock; a [`Burst`](crate::Burst) drops many under one.
// The SIMD loops and `PacketBounds` rely on this layout. A packet is plain if it starts at its
// buffer's address and asks for no offload. Any other has bits set in the upper part of `len` or
// `pool`, so the comparison that checks its length and pool also sends it down the slower path.
#[repr(C)]
pub struct Packet {
    /// The frame's first byte.
    start: Buffer,
    /// The lower half is the length. The upper half is the signed offset of `start` in the buffer.
    len: u32,
    /// The lower byte is the pool's id, and the upper byte has the [`TxFlags`].
    pool: PoolId,
    rx_flags: RxFlags,
}

const _: () = assert!(size_of::<Packet>() == 16);

/// The handle, as queues see it.
impl Packet {
    /// A plain packet that does not own its buffer yet. Whoever owns `buffer` may take the value as
    /// initialised, if that is of `pool`, is at least `len` bytes long, and no card will touch it.
    #[inline(always)]
    pub(crate) fn from_raw_parts(buffer: Buffer, len: u32, pool: PoolId) -> MaybeUninit<Packet> {
        MaybeUninit::new(Packet {
            start: buffer,
            len,
            pool,
            rx_flags: RxFlags::empty(),
        })
    }

    /// The same from its second half as one word, which has the length and, from bit 32 on, the pool.
    #[inline(always)]
    pub(crate) fn from_raw_halves(buffer: Buffer, len_and_pool: u64) -> MaybeUninit<Packet> {
        #[repr(C)]
        struct Halves(Buffer, u64);
        // SAFETY: the sizes are equal, and `MaybeUninit` takes any bytes.
        unsafe { std::mem::transmute(Halves(buffer, len_and_pool)) }
    }

    /// The buffer, length and pool of a plain packet. For any other, the length or the pool is out
    /// of every queue's bounds.
    #[inline(always)]
    pub(crate) fn raw_parts(&self) -> (Buffer, u32, PoolId) {
        (self.start, self.len, self.pool)
    }

    /// How far the frame starts after the buffer's address. It is negative after a `prepend`.
    #[inline(always)]
    fn offset(&self) -> isize {
        self.len as i32 as isize >> 16
    }

    #[inline(always)]
    pub(crate) fn buffer(&self) -> Buffer {
        // SAFETY: this undoes what `move_start` did.
        Buffer(unsafe { self.start.0.offset(-self.offset()) })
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

    /// Whether it is of the same pool as `other`, and asks for the same kinds of offload.
    #[inline(always)]
    pub(crate) fn has_pool_and_offloads_of(&self, other: &Packet) -> bool {
        self.pool == other.pool
    }

    #[inline(always)]
    fn metadata(&self) -> &Metadata {
        // SAFETY: the prefix goes with the buffer, and no card writes to it.
        unsafe { self.buffer().0.sub(Buffer::PREFIX).cast().as_ref() }
    }

    #[inline(always)]
    fn metadata_mut(&mut self) -> &mut Metadata {
        // SAFETY: as above, and `&mut self` makes the access exclusive.
        unsafe { self.buffer().0.sub(Buffer::PREFIX).cast().as_mut() }
    }

    #[inline(always)]
    fn metadata_if(&self, flag: RxFlags) -> Option<&Metadata> {
        self.rx_flags.contains(flag).then(|| self.metadata())
    }

    /// Replaces every flag, so it comes before the setters below.
    #[inline(always)]
    pub(crate) fn set_rx_flags(&mut self, flags: RxFlags) {
        self.rx_flags = flags;
    }

    #[inline(always)]
    pub(crate) fn set_rss_hash(&mut self, hash: u32) {
        self.metadata_mut().rss_hash = hash;
        self.rx_flags |= RxFlags::RSS_HASH;
    }

    #[inline(always)]
    pub(crate) fn set_mark(&mut self, mark: u32) {
        self.metadata_mut().mark = mark;
        self.rx_flags |= RxFlags::MARK;
    }

    #[inline(always)]
    pub(crate) fn set_stripped_vlan(&mut self, tci: u16) {
        self.metadata_mut().stripped_vlan = tci;
        self.rx_flags |= RxFlags::VLAN_STRIPPED;
    }

    #[inline(always)]
    pub(crate) fn set_timestamp(&mut self, timestamp: Timestamp) {
        self.metadata_mut().timestamp = timestamp;
        self.rx_flags |= RxFlags::TIMESTAMP;
    }
}

/// What the card reported on receiving it, and what it does on sending it.
impl Packet {
    /// The card's verdict on the IP header, as the packet arrived. It needs
    /// [`rx_checksum`](crate::PortConfig::rx_checksum).
    #[inline]
    pub fn ip_checksum(&self) -> Checksum {
        self.rx_flags.ip_checksum()
    }

    /// The same for TCP or UDP.
    #[inline]
    pub fn l4_checksum(&self) -> Checksum {
        self.rx_flags.l4_checksum()
    }

    /// Its headers, as it arrived. It needs [`rx_packet_type`](crate::PortConfig::rx_packet_type).
    #[inline]
    pub fn packet_type(&self) -> PacketType {
        self.rx_flags.packet_type()
    }

    /// The hash that chose its queue, if one did. It needs [`rx_hash`](crate::PortConfig::rx_hash).
    #[inline]
    pub fn rss_hash(&self) -> Option<u32> {
        self.metadata_if(RxFlags::RSS_HASH).map(|it| it.rss_hash)
    }

    /// The mark of the rule that it matched. It needs [`rx_mark`](crate::PortConfig::rx_mark).
    #[inline]
    pub fn mark(&self) -> Option<u32> {
        self.metadata_if(RxFlags::MARK).map(|it| it.mark)
    }

    /// The priority and id of the tag that [`vlan_strip`](crate::PortConfig::vlan_strip) took out.
    #[inline]
    pub fn stripped_vlan(&self) -> Option<u16> {
        self.metadata_if(RxFlags::VLAN_STRIPPED)
            .map(|it| it.stripped_vlan)
    }

    /// When the frame arrived. It needs [`timestamps`](crate::PortConfig::timestamps).
    #[inline]
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.metadata_if(RxFlags::TIMESTAMP).map(|it| it.timestamp)
    }

    /// What the card will do to it when it is sent.
    #[inline]
    pub fn offloads(&self) -> Offloads {
        let asks = |flag| TxFlags::from_bits_retain(self.pool.0).contains(flag);
        Offloads {
            ip_checksum: asks(TxFlags::IP_CHECKSUM),
            l4_checksum: asks(TxFlags::L4_CHECKSUM),
            vlan: asks(TxFlags::VLAN).then(|| self.metadata().vlan_to_insert),
            segment_size: asks(TxFlags::TSO).then(|| self.metadata().segment_size),
        }
    }

    /// Replaces what the card will do to it when it is sent.
    #[inline]
    pub fn set_offloads(&mut self, offloads: Offloads) {
        let mut flags = TxFlags::empty();
        flags.set(TxFlags::IP_CHECKSUM, offloads.ip_checksum);
        flags.set(TxFlags::L4_CHECKSUM, offloads.l4_checksum);
        if let Some(tci) = offloads.vlan {
            self.metadata_mut().vlan_to_insert = tci;
            flags |= TxFlags::VLAN;
        }
        if let Some(size) = offloads.segment_size {
            self.metadata_mut().segment_size = size;
            flags |= TxFlags::TSO;
        }
        self.pool = PoolId(self.pool().0 | flags.bits());
    }
}

/// Changing its length.
impl Packet {
    /// How many bytes can be [prepended](Packet::prepend) to a new packet.
    pub const HEADROOM: usize = Buffer::HEADROOM;

    /// The longest that this packet can be, from where it starts now.
    #[inline]
    pub fn capacity(&self) -> usize {
        let room = self.pool.buffer_size() as isize - self.offset();
        (room as usize).min(u16::MAX.into())
    }

    /// Shortens the frame, or lengthens it with zeroes.
    ///
    /// # Errors
    ///
    /// [`Invalid::FrameTooLong`] if `len` is over the [capacity](Packet::capacity).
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
    ///
    /// # Errors
    ///
    /// Those of [`set_len`](Packet::set_len).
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
        let before = (Packet::HEADROOM as isize + self.offset()) as usize;
        before.min(usize::from(u16::MAX) - self.len())
    }

    /// Lengthens the frame at its front with zeroes, and returns the new bytes.
    ///
    /// # Errors
    ///
    /// [`Invalid::OutOfRange`] if `count` is over the [headroom](Packet::headroom).
    #[inline]
    pub fn prepend(&mut self, count: usize) -> Result<&mut [u8]> {
        let added = self.prepend_unzeroed(count)?;
        added.fill(0);
        Ok(added)
    }

    /// As [`prepend`](Packet::prepend), for a caller that writes every new byte. Until then those
    /// show whatever the buffer held, which may be part of another frame.
    ///
    /// # Errors
    ///
    /// Those of [`prepend`](Packet::prepend).
    #[inline]
    pub fn prepend_unzeroed(&mut self, count: usize) -> Result<&mut [u8]> {
        Error::check_range("the number of bytes to prepend", count, 0..=self.headroom())?;
        // SAFETY: the new start is inside the headroom.
        unsafe { self.move_start(-(count as isize)) };
        Ok(&mut self[..count])
    }

    /// Takes bytes off the front of the frame.
    ///
    /// # Errors
    ///
    /// [`Invalid::OutOfRange`] if the frame is shorter, or over 32,767 bytes would be gone in all.
    #[inline]
    pub fn trim(&mut self, count: usize) -> Result<()> {
        let most = self.len().min((i16::MAX as isize - self.offset()) as usize);
        Error::check_range("the number of bytes to trim", count, 0..=most)?;
        // SAFETY: the new start is inside the frame, or at its end.
        unsafe { self.move_start(count as isize) };
        Ok(())
    }

    /// # Safety
    ///
    /// The new start lies between the start of the headroom and the end of the frame, and the new offset
    /// and length each fit 16 bits.
    #[inline(always)]
    unsafe fn move_start(&mut self, step: isize) {
        // SAFETY: as the caller says.
        self.start = Buffer(unsafe { self.start.0.offset(step) });
        self.len = ((self.offset() + step) << 16 | (self.len as u16 as isize - step)) as u32;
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
        // SAFETY: the packet owns `len` initialised bytes, which its mempool keeps mapped until the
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
