//! The kernels, a packet at a time. Each goes on from where the vector form stopped.

use std::mem::MaybeUninit;

use super::{Bounds, Length, SLOT_LAST, SLOT_LENGTH, Slot, Tally, data_segment};
use crate::bus::barrier;
use crate::datapath::layout::SEGMENT;
use crate::mem::{Buffer, Entry, Packet};

#[inline(always)]
pub(super) fn gather(
    (mut count, mut bytes): Tally,
    slots: &[Slot],
    good: u8,
    buffers: &[Buffer],
    bounds: &Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Tally {
    let mut end = count;
    while end < slots.len() && slots[end].load::<u8>(SLOT_LAST) == good {
        end += 1;
    }
    barrier::from_device();
    while count < end.min(slots.len())
        && let len = u32::from_be(slots[count].load(SLOT_LENGTH))
        && bounds.allows(len)
    {
        out[count] = Packet::unclaimed(buffers[count], len, bounds.pool);
        (count, bytes) = (count + 1, bytes + len as usize);
    }
    (count, bytes)
}

#[inline(always)]
pub(super) fn wrap(
    (mut count, mut bytes): Tally,
    lengths: &[Length],
    buffers: &[Buffer],
    bounds: &Bounds,
    out: &mut [MaybeUninit<Packet>],
) -> Tally {
    while count < lengths.len()
        && let len = lengths[count].get()
        && bounds.allows(len)
    {
        out[count] = Packet::unclaimed(buffers[count], len, bounds.pool);
        (count, bytes) = (count + 1, bytes + len as usize);
    }
    (count, bytes)
}

#[inline(always)]
pub(super) fn post(done: usize, buffers: &[Buffer], size: u32, lkey: u32, out: &[Entry<SEGMENT>]) {
    for nth in done..buffers.len() {
        out[nth].write(0, &data_segment(buffers[nth].address(), size, lkey));
    }
}

#[inline(always)]
pub(super) fn describe(
    (mut count, mut bytes): Tally,
    packets: &[Packet],
    bounds: &Bounds,
    lkey: u32,
    out: &[Entry<SEGMENT>],
    slots: &mut [Buffer],
) -> Tally {
    while count < packets.len() && bounds.admits(&packets[count]) {
        let (buffer, len, _) = packets[count].fields();
        slots[count] = buffer;
        out[count].write(0, &data_segment(buffer.address(), len, lkey));
        (count, bytes) = (count + 1, bytes + len as usize);
    }
    (count, bytes)
}
