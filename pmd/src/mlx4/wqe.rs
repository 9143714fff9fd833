//! Writing send WQEs into a QP's ring.
//!
//! Every WQE is one basic block (WQEBB), which Linux's Ethernet driver calls a TXBB:
//!
//! ```text
//! | control segment | data segment | 32 unused bytes |
//! ```
//!
//! This card has no doorbell record for sending. It finds new WQEs by the owner bit in their first
//! word, and it reads ahead, so that word is stamped as not its own whenever a WQEBB is freed. The
//! rest of the control segment is written once, and again only for a packet with offloads.

use super::layout::queues::*;
use crate::bus::{Doorbell, barrier};
use crate::datapath::data_segment;
use crate::datapath::layout::DataSegment;
use crate::ether::VLAN_TAG_LEN;
use crate::layout::{Layout, Value};
use crate::mem::{Entry, Offloads, Ring};

/// How many WQEBBs a ring for this many packets has.
pub(super) fn wqebbs_for(packets: usize) -> usize {
    (packets + HEADROOM).next_power_of_two()
}

#[inline(always)]
pub(super) fn write_data_segment(wqe: &Entry<WQEBB>, address: u64, len: u32, lkey: u32) {
    wqe.write(Control::SIZE, &data_segment(address, len, lkey));
}

/// A sending QP's ring of WQEs, and its doorbell.
pub(super) struct WqeRing {
    pub wqebbs: Ring<WQEBB>,
    pub producer_index: u32,
    doorbell: Doorbell<u32>,
    doorbell_value: u32,
    /// The control segment of a packet without offloads, which every free WQEBB has.
    plain: Control,
    /// The byte of that segment which has the bits that ask for a CQE.
    unsignalled_flags: u8,
    /// Whether any WQE has had another control segment, so that freed WQEBBs have to be restored.
    has_had_offloads: bool,
}

impl WqeRing {
    /// Gives every WQEBB the plain control segment, and the stamp. That must precede the QP's start.
    pub fn new(wqebbs: Ring<WQEBB>, doorbell: Doorbell<u32>, qpn: u32, loopback: bool) -> WqeRing {
        let plain = Control {
            segments: 2,
            no_icrc: true,
            loopback,
            ..Control::ZERO
        };
        let bytes = plain.to_array::<{ Control::SIZE }>();
        for wqe in wqebbs.contiguous(0, usize::MAX) {
            wqe.write(0, &bytes);
            wqe.store(0, stamp(true));
        }
        WqeRing {
            wqebbs,
            producer_index: 0,
            doorbell,
            doorbell_value: u32::from_ne_bytes(SendDoorbell { qpn }.to_array()),
            plain,
            unsignalled_flags: bytes[Control::signal.last_byte()],
            has_had_offloads: false,
        }
    }

    #[inline(always)]
    pub fn loops_back(&self) -> bool {
        self.plain.loopback
    }

    /// Writes the WQE at the producer index for a frame that starts with `destination`, and moves past it.
    pub fn push(&mut self, address: u64, len: usize, lkey: u32, destination: &[u8]) {
        write_data_segment(
            self.wqebbs.at(self.producer_index),
            address,
            len as u32,
            lkey,
        );
        if self.loops_back() {
            self.write_destination(self.producer_index, destination);
        }
        self.producer_index = self.producer_index.wrapping_add(1);
    }

    /// Asks for offloads in the WQE at the producer index, before it is [pushed](WqeRing::push).
    pub fn write_offloads(&mut self, offloads: Offloads) {
        let control = Control {
            ip_csum: offloads.ip_checksum,
            l4_csum: offloads.l4_checksum,
            ins_vlan: offloads.vlan.is_some(),
            vlan_tag: offloads.vlan.unwrap_or(0),
            ..self.plain
        };
        self.has_had_offloads = true;
        self.write_control(self.producer_index, &control);
    }

    /// Writes all of a control segment but its first word, which has the owner bit.
    fn write_control(&self, index: u32, control: &Control) {
        (self.wqebbs.at(index)).write(4, &control.to_array::<{ Control::SIZE }>()[4..]);
    }

    /// Inside the card, a looped-back frame is switched by the destination address in its WQE.
    #[cold]
    pub fn write_destination(&self, index: u32, frame: &[u8]) {
        let wqe = self.wqebbs.at(index);
        wqe.write(Control::mac_high.offset, &frame[..2]);
        wqe.write(Control::mac_low.offset, &frame[2..6]);
    }

    /// Gives the card the WQEs from `first` up to the producer index, and signals the last of them.
    #[inline(always)]
    pub fn ring_doorbell(&self, first: u32) {
        let last = self.wqebbs.at(self.producer_index.wrapping_sub(1));
        let (offset, signal) = (
            Control::signal.last_byte(),
            Control::signal.with(SIGNALLED.into()),
        );
        last.store(offset, last.load::<u8>(offset) | signal as u8);
        // The card may take a WQE as soon as it sees its owner bit.
        barrier::to_device();
        self.store_first_words(first, self.producer_index, owned_by_card);
        self.doorbell.ring(self.doorbell_value);
    }

    /// Makes a signalled WQE that has completed a plain one again.
    #[inline(always)]
    pub fn clear_signal(&self, index: u32) {
        (self.wqebbs.at(index)).store(Control::signal.last_byte(), self.unsignalled_flags);
    }

    /// Makes the completed WQEBBs from `first` up to `end` ready for the next pass.
    #[inline(always)]
    pub fn free(&self, first: u32, end: u32) {
        if self.has_had_offloads {
            self.restore_control(first, end);
        }
        self.store_first_words(first, end, stamp);
    }

    #[cold]
    fn restore_control(&self, first: u32, end: u32) {
        for nth in 0..end.wrapping_sub(first) {
            self.write_control(first.wrapping_add(nth), &self.plain);
        }
    }

    /// Stores `word`, given the pass's owner bit, at the start of each WQEBB from `first` up to `end`.
    #[inline(always)]
    fn store_first_words(&self, mut first: u32, end: u32, word: impl Fn(bool) -> u32) {
        while first != end {
            let wqebbs = self
                .wqebbs
                .contiguous(first, end.wrapping_sub(first) as usize);
            let word = word(self.wqebbs.owner_bit(first));
            wqebbs.iter().for_each(|wqebb| wqebb.store(0, word));
            first = first.wrapping_add(wqebbs.len() as u32);
        }
    }

    /// How long the frame of a WQE is on the wire, read back from the ring.
    pub fn frame_len(&self, index: u32) -> usize {
        let wqe = self.wqebbs.at(index).to_array();
        let tag = if Control::decode(&wqe).ins_vlan {
            VLAN_TAG_LEN
        } else {
            0
        };
        DataSegment::decode(&wqe[Control::SIZE..]).byte_count as usize + tag
    }
}
