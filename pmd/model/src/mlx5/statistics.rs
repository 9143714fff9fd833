//! The counters that a driver can read.

use super::Mlx5;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{
    general, ieee_802_3, per_priority, phys_layer, phys_layer_statistical, ppcnt,
    query_q_counter_in, query_q_counter_out, query_vnic_env_out, query_vport_counter_in,
    query_vport_counter_out, rfc_2819, rfc_2863,
};
use super::objects::Kind;
use crate::ether::frame::{Cast, FCS_LEN};
use crate::layout::Field;

/// The upper ends of RFC 2819's size classes.
const SIZE_CLASSES: [usize; 10] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191, 10_239];
const PAUSE_FRAME: u64 = 64;
const PHYSICAL_LAYER: u32 = 0x12;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    packets: u64,
    octets: u64,
}

impl Traffic {
    pub const SIZE: usize = 16;

    /// Counts a frame with its check sequence, as cards do.
    #[inline]
    pub fn add(&mut self, len: usize) {
        self.packets += 1;
        self.octets += (len + FCS_LEN) as u64;
    }

    pub fn write(self, reply: &mut [u8]) {
        reply[..8].copy_from_slice(&self.packets.to_be_bytes());
        reply[8..].copy_from_slice(&self.octets.to_be_bytes());
    }

    fn total(casts: [Traffic; 3], pauses: u64) -> Traffic {
        Traffic {
            packets: casts.iter().map(|cast| cast.packets).sum::<u64>() + pauses,
            octets: casts.iter().map(|cast| cast.octets).sum::<u64>() + pauses * PAUSE_FRAME,
        }
    }
}

/// The arrays are indexed by [`Cast`].
#[derive(Default)]
pub struct VportCounters {
    pub received: [Traffic; 3],
    pub transmitted: [Traffic; 3],
    pub receive_errors: Traffic,
    pub transmit_errors: Traffic,
    /// The function's own frames among the received ones.
    pub looped: Traffic,
}

#[derive(Clone, Copy, Default)]
pub struct PortCounters {
    received: [Traffic; 3],
    sent: [Traffic; 3],
    sizes: [u64; SIZE_CLASSES.len()],
    pub too_long: u64,
    pub send_discards: u64,
    pub link_downs: u32,
    /// Received and sent.
    pauses: [u64; 2],
}

#[derive(Default)]
pub struct Statistics {
    pub port: PortCounters,
    pub vport: VportCounters,
    pub steering_misses: u64,
    pub buffer_too_small: u64,
    pub received_while_down: u64,
}

impl PortCounters {
    #[inline]
    pub fn count_received(&mut self, cast: Cast, len: usize) {
        self.received[cast as usize].add(len);
        if let Some(class) = SIZE_CLASSES.iter().position(|&end| len + FCS_LEN <= end) {
            self.sizes[class] += 1;
        }
    }

    #[inline]
    pub fn count_sent(&mut self, cast: Cast, len: usize) {
        self.sent[cast as usize].add(len);
    }

    #[inline]
    pub fn count_pauses(&mut self, [received, sent]: [u64; 2]) {
        self.pauses[0] += received;
        self.pauses[1] += sent;
        self.sizes[0] += received;
    }

    /// The counters of a PPCNT group that can be other than zero.
    fn group(&self, group: u32, priority: u32) -> Option<Vec<(Field, u64)>> {
        let [pauses_in, pauses_out] = self.pauses;
        let (received, sent) = (
            Traffic::total(self.received, pauses_in),
            Traffic::total(self.sent, pauses_out),
        );
        let [unicast_in, multicast_in, broadcast_in] = self.received.map(|cast| cast.packets);
        let [unicast_out, multicast_out, broadcast_out] = self.sent.map(|cast| cast.packets);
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
            // All traffic has priority 0, the port's buffer never fills and its signal is clean.
            (0x10, 1..8) | (5 | PHYSICAL_LAYER, _) => Vec::new(),
            _ => return None,
        })
    }
}

impl Mlx5 {
    /// Fills in PPCNT. A virtual function sees none of the port's traffic.
    pub(super) fn read_port_counters(&mut self, register: &mut [u8]) -> Outcome {
        let counters = if self.options.vf {
            PortCounters::default()
        } else {
            self.statistics.port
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
            self.statistics.port = PortCounters::default();
        }
        Ok(())
    }

    pub(super) fn query_vport_counter(&mut self, call: &mut Call) -> Outcome {
        use query_vport_counter_out as reply;
        let counters = &self.statistics.vport;
        let received = [
            reply::received_eth_unicast,
            reply::received_eth_multicast,
            reply::received_eth_broadcast,
        ];
        let transmitted = [
            reply::transmitted_eth_unicast,
            reply::transmitted_eth_multicast,
            reply::transmitted_eth_broadcast,
        ];
        let errors = [
            (reply::received_errors, counters.receive_errors),
            (reply::transmit_errors, counters.transmit_errors),
        ];
        let traffic = received
            .into_iter()
            .zip(counters.received)
            .chain(transmitted.into_iter().zip(counters.transmitted));
        for (field, value) in traffic.chain(errors) {
            value.write(field.bytes_mut(call.output));
        }
        if self.caps.has(general::vport_counter_local_loopback) {
            counters
                .looped
                .write(reply::local_loopback.bytes_mut(call.output));
        }
        if query_vport_counter_in::clear.is_set(call.input) {
            self.statistics.vport = VportCounters::default();
        }
        Ok(())
    }

    pub(super) fn query_vnic_env(&mut self, call: &mut Call) -> Outcome {
        let (misses, too_small) = (
            self.caps.has(general::nic_receive_steering_discard),
            self.caps.has(general::eth_wqe_too_small),
        );
        let down = self.caps.has(general::receive_discard_vport_down);
        ensure!(
            misses || too_small || down,
            BadOpcode,
            "this card has none of these counters"
        );
        if misses {
            query_vnic_env_out::nic_receive_steering_discard
                .set64(call.output, self.statistics.steering_misses);
        }
        if down {
            query_vnic_env_out::receive_discard_vport_down
                .set64(call.output, self.statistics.received_while_down);
        }
        if too_small {
            query_vnic_env_out::eth_wqe_too_small
                .set(call.output, self.statistics.buffer_too_small as u32);
        }
        Ok(())
    }

    pub(super) fn alloc_q_counter(&mut self, call: &mut Call) -> Outcome {
        let id = self.create(call, Kind::QCounter, &[])?;
        self.live.q_counters.insert(id, 0);
        Ok(())
    }

    pub(super) fn query_q_counter(&mut self, call: &mut Call) -> Outcome {
        let count = self.live.q_counters.named(
            Kind::QCounter,
            query_q_counter_in::counter_set_id.get(call.input),
        )?;
        query_q_counter_out::out_of_buffer.set(call.output, *count);
        if query_q_counter_in::clear.is_set(call.input) {
            *count = 0;
        }
        Ok(())
    }
}
