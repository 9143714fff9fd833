//! The counters of the physical port, which a driver reads through the PPCNT register.

use crate::ether::frame::{AddressType, FCS_LEN};
use crate::layout::Field;
use crate::mlx5::command::{CommandResult, not_modelled};
use crate::mlx5::layout::{
    ieee_802_3, per_priority, phys_layer, phys_layer_statistical, ppcnt, rfc_2819, rfc_2863,
};
use crate::mlx5::traffic_counter::TrafficCounter;
use crate::options::Options;

/// The longest frame of each size class of RFC 2819.
const SIZE_CLASSES: [usize; 10] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191, 10_239];
const PAUSE_FRAME: u64 = 64;
const PHYSICAL_LAYER: u32 = 0x12;

/// The port's counts. The traffic arrays are indexed by [`AddressType`].
#[derive(Clone, Copy, Default)]
pub struct PortCounters {
    received: [TrafficCounter; 3],
    sent: [TrafficCounter; 3],
    sizes: [u64; SIZE_CLASSES.len()],
    pub too_long: u64,
    pub send_discards: u64,
    pub link_downs: u32,
    /// The pause frames that were received, and those that were sent.
    pauses: [u64; 2],
}

/// Adds up unicast, multicast and broadcast traffic, and the pause frames.
fn total_with_pauses(by_type: [TrafficCounter; 3], pauses: u64) -> TrafficCounter {
    TrafficCounter {
        packets: by_type.iter().map(|counter| counter.packets).sum::<u64>() + pauses,
        octets: by_type.iter().map(|counter| counter.octets).sum::<u64>() + pauses * PAUSE_FRAME,
    }
}

impl PortCounters {
    #[inline]
    pub fn count_received(&mut self, address_type: AddressType, len: usize) {
        self.received[address_type as usize].add(len);
        if let Some(class) = SIZE_CLASSES.iter().position(|&end| len + FCS_LEN <= end) {
            self.sizes[class] += 1;
        }
    }

    #[inline]
    pub fn count_sent(&mut self, address_type: AddressType, len: usize) {
        self.sent[address_type as usize].add(len);
    }

    #[inline]
    pub fn count_pauses(&mut self, [received, sent]: [u64; 2]) {
        self.pauses[0] += received;
        self.pauses[1] += sent;
        self.sizes[0] += received;
    }

    /// Returns the counters of a PPCNT group that can be nonzero, or `None` if the group is not
    /// modelled.
    fn group(&self, group: u32, priority: u32) -> Option<Vec<(Field, u64)>> {
        let [pauses_in, pauses_out] = self.pauses;
        let (received, sent) = (
            total_with_pauses(self.received, pauses_in),
            total_with_pauses(self.sent, pauses_out),
        );
        let [unicast_in, multicast_in, broadcast_in] = self.received.map(|counter| counter.packets);
        let [unicast_out, multicast_out, broadcast_out] = self.sent.map(|counter| counter.packets);
        Some(match (group, priority) {
            (0, _) => vec![
                (ieee_802_3::a_frames_transmitted_ok, sent.packets),
                (ieee_802_3::a_frames_received_ok, received.packets),
                (ieee_802_3::a_octets_transmitted_ok, sent.octets),
                (ieee_802_3::a_octets_received_ok, received.octets),
                (ieee_802_3::a_multicast_frames_xmitted_ok, multicast_out),
                (ieee_802_3::a_broadcast_frames_xmitted_ok, broadcast_out),
                (ieee_802_3::a_multicast_frames_received_ok, multicast_in),
                (ieee_802_3::a_broadcast_frames_received_ok, broadcast_in),
                (ieee_802_3::a_frame_too_long_errors, self.too_long),
                (ieee_802_3::a_mac_control_frames_transmitted, pauses_out),
                (ieee_802_3::a_mac_control_frames_received, pauses_in),
                (ieee_802_3::a_pause_mac_ctrl_frames_received, pauses_in),
                (ieee_802_3::a_pause_mac_ctrl_frames_transmitted, pauses_out),
            ],
            (1, _) => vec![
                (rfc_2863::if_in_octets, received.octets),
                (rfc_2863::if_in_ucast_pkts, unicast_in),
                (rfc_2863::if_in_errors, self.too_long),
                (rfc_2863::if_out_octets, sent.octets),
                (rfc_2863::if_out_ucast_pkts, unicast_out),
                (rfc_2863::if_out_discards, self.send_discards),
                (rfc_2863::if_in_multicast_pkts, multicast_in),
                (rfc_2863::if_in_broadcast_pkts, broadcast_in),
                (rfc_2863::if_out_multicast_pkts, multicast_out),
                (rfc_2863::if_out_broadcast_pkts, broadcast_out),
            ],
            (2, _) => [
                (rfc_2819::ether_stats_octets, received.octets),
                (rfc_2819::ether_stats_pkts, received.packets + self.too_long),
                (rfc_2819::ether_stats_broadcast_pkts, broadcast_in),
                (rfc_2819::ether_stats_multicast_pkts, multicast_in),
                (rfc_2819::ether_stats_oversize_pkts, self.too_long),
            ]
            .into_iter()
            .chain(
                (0..)
                    .map(|class| rfc_2819::ether_stats_pkts64octets.at(class * 8))
                    .zip(self.sizes),
            )
            .collect(),
            (0x10, 0) => vec![
                (per_priority::rx_octets, received.octets),
                (per_priority::rx_frames, received.packets),
                (per_priority::tx_octets, sent.octets),
                (per_priority::tx_frames, sent.packets),
                (per_priority::rx_pause, pauses_in),
                (per_priority::tx_pause, pauses_out),
            ],
            (0x16, _) => vec![(
                phys_layer_statistical::phy_received_bits,
                received.octets * 8,
            )],
            // These are all zero: all traffic has priority 0, the port's buffer never fills and its
            // signal has no errors.
            (0x10, 1..8) | (0x11 | 0x13, 0..8) | (5 | PHYSICAL_LAYER, _) => Vec::new(),
            _ => return None,
        })
    }

    /// Fills in PPCNT. A virtual function sees none of the port's traffic.
    pub fn access_ppcnt(&mut self, register: &mut [u8], options: &Options) -> CommandResult {
        let counters = if options.vf {
            PortCounters::default()
        } else {
            *self
        };
        let group = ppcnt::grp.get(register);
        let values = counters.group(group, ppcnt::prio_tc.get(register));
        let set = ppcnt::counter_set.bytes_mut(register);
        set.fill(0);
        for (field, value) in
            values.ok_or_else(|| not_modelled(format!("counter group {group:#x}")))?
        {
            field.set64(set, value);
        }
        if group == PHYSICAL_LAYER {
            phys_layer::link_down_events.set(set, counters.link_downs);
        }
        if ppcnt::clr.is_set(register) {
            *self = PortCounters::default();
        }
        Ok(())
    }
}
