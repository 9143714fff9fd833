//! The kernels, a packet at a time.

use std::mem::MaybeUninit;

use super::{Bounds, Length, data_segment};
use crate::mem::{Buffer, Entry, Packet};
use crate::queue::layout::SEGMENT;

#[inline(always)]
pub(super) fn wrap(
    buffers: &[Buffer],
    lengths: &[Length],
    bounds: Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Option<usize> {
    let mut bytes = 0;
    for ((&buffer, length), out) in buffers.iter().zip(lengths).zip(out) {
        let len = length.get();
        if !bounds.allows(len) {
            return None;
        }
        *out = Packet::unclaimed(buffer, len, bounds.pool);
        bytes += len as usize;
    }
    Some(bytes)
}

#[inline(always)]
pub(super) fn post(buffers: &[Buffer], size: u32, lkey: u32, out: &[Entry<SEGMENT>]) {
    for (buffer, out) in buffers.iter().zip(out) {
        out.write(0, &data_segment(buffer.address(), size, lkey));
    }
}

#[inline(always)]
pub(super) fn describe(
    packets: &[Packet],
    bounds: Bounds,
    lkey: u32,
    out: &[Entry<SEGMENT>],
    slots: &mut [Buffer],
) -> Option<usize> {
    let mut bytes = 0;
    for ((packet, out), slot) in packets.iter().zip(out).zip(slots) {
        let (buffer, len, _) = packet.fields();
        if !bounds.admits(packet) {
            return None;
        }
        *slot = buffer;
        out.write(0, &data_segment(buffer.address(), len, lkey));
        bytes += len as usize;
    }
    Some(bytes)
}
