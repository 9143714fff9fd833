//! The vport's traffic counters, and the drop counters of the vNIC environment.

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::layout::{general, query_vnic_env_out, query_vport_counter_in, query_vport_counter_out};
use super::traffic_counter::TrafficCounter;

/// The vport's counts. The arrays are indexed by [`AddressType`](crate::ether::frame::AddressType).
#[derive(Default)]
pub struct VportCounters {
    pub received: [TrafficCounter; 3],
    pub transmitted: [TrafficCounter; 3],
    pub receive_errors: TrafficCounter,
    pub transmit_errors: TrafficCounter,
    /// The received frames that came by local loopback.
    pub looped: TrafficCounter,
}

/// The vNIC environment's counters of dropped frames.
#[derive(Default)]
pub struct VnicEnv {
    pub steering_misses: u64,
    pub buffer_too_small: u64,
    pub received_while_down: u64,
}

impl VportCounters {
    /// Executes QUERY_VPORT_COUNTER.
    pub fn query(&mut self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        use query_vport_counter_out as reply;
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
            (reply::received_errors, self.receive_errors),
            (reply::transmit_errors, self.transmit_errors),
        ];
        let traffic = received
            .into_iter()
            .zip(self.received)
            .chain(transmitted.into_iter().zip(self.transmitted));
        for (field, value) in traffic.chain(errors) {
            value.write(field.bytes_mut(cmd.output));
        }
        if caps.has(general::vport_counter_local_loopback) {
            self.looped
                .write(reply::local_loopback.bytes_mut(cmd.output));
        }
        if query_vport_counter_in::clear.is_set(cmd.input) {
            *self = VportCounters::default();
        }
        Ok(())
    }
}

impl VnicEnv {
    /// Executes QUERY_VNIC_ENV.
    pub fn query(&self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        let (misses, too_small) = (
            caps.has(general::nic_receive_steering_discard),
            caps.has(general::eth_wqe_too_small),
        );
        let down = caps.has(general::receive_discard_vport_down);
        ensure!(
            misses || too_small || down,
            BadOpcode,
            "this card has none of these counters"
        );
        if misses {
            query_vnic_env_out::nic_receive_steering_discard
                .set64(cmd.output, self.steering_misses);
        }
        if down {
            query_vnic_env_out::receive_discard_vport_down
                .set64(cmd.output, self.received_while_down);
        }
        if too_small {
            query_vnic_env_out::eth_wqe_too_small.set(cmd.output, self.buffer_too_small as u32);
        }
        Ok(())
    }
}
