//! A frame in a pool's buffer.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use super::{Buffer, Checksum, PoolId, Status, Timestamp};
use crate::error::{Error, Result};

/// One Ethernet frame, without its check sequence. It acts as a byte slice.
///
/// A packet owns its buffer and stays valid after its port, card and pool are gone. Dropping it
/// takes the pool's lock; a [`Burst`](crate::Burst) drops many under one.
// The vector kernels rely on this layout.
#[repr(C)]
pub struct Packet {
    buffer: Buffer,
    len: u32,
    pool: PoolId,
    status: Status,
}

const _: () = assert!(size_of::<Packet>() == 16);

impl Packet {
    /// A packet that owns nothing yet. It may be taken as initialised by whoever owns `buffer`,
    /// if that is of `pool`, at least `len` bytes long and out of every card's hands.
    #[inline(always)]
    pub(crate) fn unclaimed(buffer: Buffer, len: u32, pool: PoolId) -> MaybeUninit<Packet> {
        MaybeUninit::new(Packet {
            buffer,
            len,
            pool,
            status: Status::default(),
        })
    }

    #[inline(always)]
    pub(crate) fn buffer(&self) -> Buffer {
        self.buffer
    }

    #[inline(always)]
    pub(crate) fn pool(&self) -> PoolId {
        self.pool
    }

    /// Buffer, length and pool, without looking at the bytes.
    #[inline(always)]
    pub(crate) fn fields(&self) -> (Buffer, u32, PoolId) {
        (self.buffer, self.len, self.pool)
    }

    #[inline(always)]
    pub(crate) fn set_status(&mut self, status: Status) {
        self.status = status;
    }

    /// The card's verdict on the IPv4 header, as the packet arrived. It needs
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

    /// When the frame arrived. It needs [`timestamps`](crate::PortConfig::timestamps).
    #[inline]
    pub fn timestamp(&self) -> Option<Timestamp> {
        // SAFETY: the notes go with the buffer, and the bit says that they were written.
        (self.status.0 & Status::STAMPED != 0).then(|| unsafe { self.notes().read_unaligned() })
    }

    #[inline(always)]
    pub(crate) fn set_timestamp(&mut self, time: Timestamp) {
        // SAFETY: the notes go with the buffer, and `&mut self` makes the access exclusive.
        unsafe { self.notes().write_unaligned(time) };
        self.status.0 |= Status::STAMPED;
    }

    #[inline(always)]
    fn notes(&self) -> *mut Timestamp {
        self.buffer.0.as_ptr().wrapping_sub(Buffer::NOTES).cast()
    }

    /// The longest that this packet can be.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.pool.buffer_size()
    }

    /// Shortens or lengthens the frame. Added bytes hold whatever the buffer held.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(too_long(len, self.capacity()));
        }
        self.len = len as u32;
        Ok(())
    }
}

#[cold]
fn too_long(len: usize, capacity: usize) -> Error {
    Error::Invalid(format!(
        "a frame of {len} bytes does not fit a buffer of {capacity}"
    ))
}

impl Deref for Packet {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the packet owns `len` initialised bytes, which the shelf keeps mapped until the
        // buffer is back.
        unsafe { std::slice::from_raw_parts(self.buffer.0.as_ptr(), self.len as usize) }
    }
}

impl DerefMut for Packet {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.0.as_ptr(), self.len as usize) }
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
        unsafe { self.pool.put(std::iter::once(self.buffer)) };
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packet({} bytes)", self.len)
    }
}
