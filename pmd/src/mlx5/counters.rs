//! Reading the card's counters.

use std::sync::Arc;

use super::Card;
use super::backend::Object;
use super::backend::allocate;
use super::backend::{Backend, Command};
use super::layout::counters::*;
use super::layout::opcode::{self, LIMITS_EXCEEDED, NO_RESOURCES};
use super::layout::port::{LOCAL_PORT, QueryVportCounterIn, QueryVportCounterOut};
use super::layout::queues::{QueryQCounterIn, QueryQCounterOut};
use super::registers;
use crate::error::{Error, Result};
use crate::layout::Value;
use crate::stats::{HwCounters, Stat};

#[derive(Default)]
pub(super) struct Counters {
    /// Counts the frames that found no buffer, in 32 bits. It serves every start of the port.
    queues: Option<Arc<Object>>,
    missed: u64,
    /// Firmware had no such counter left. One that came later would lack the earlier frames.
    refused: bool,
}

impl Card {
    /// Whether the function may read the physical port's counters.
    pub(super) fn has_port_counters(&self) -> bool {
        self.is_physical_function() && self.pcam.ppcnt
    }
}

impl Counters {
    /// The counter for new receive queues to name, on a card that has any.
    pub fn q_counter(&mut self, backend: &Arc<dyn Backend>) -> Result<Option<Arc<Object>>> {
        if self.queues.is_none() && self.counts_missed(backend) {
            match allocate(backend, opcode::ALLOC_Q_COUNTER, opcode::DEALLOC_Q_COUNTER) {
                // They are few, and Linux and DPDK carry on without one too.
                Err(
                    error @ Error::Command {
                        status: LIMITS_EXCEEDED | NO_RESOURCES,
                        ..
                    },
                ) => {
                    log_warn!("frames that find no buffer will go uncounted: {error}");
                    self.refused = true;
                }
                counter => self.queues = Some(counter?),
            }
        }
        Ok(self.queues.clone())
    }

    fn counts_missed(&self, backend: &Arc<dyn Backend>) -> bool {
        backend.caps().general.max_qp_cnt > 0 && !self.refused
    }

    /// Reads from the queues outward, so that an arriving frame is never seen only further in.
    pub fn read(&mut self, card: &Card, hw_counters: &mut HwCounters) -> Result<()> {
        let (backend, general) = (&card.backend, &card.backend.caps().general);
        if let Some(counter) = &self.queues {
            let counter_set_id = counter.number as u8;
            let query = Command::new(opcode::QUERY_Q_COUNTER, &QueryQCounterIn { counter_set_id });
            let now = backend.query::<QueryQCounterOut>(&query)?.out_of_buffer;
            self.missed += u64::from(now.wrapping_sub(self.missed as u32));
        }
        if self.counts_missed(backend) {
            hw_counters.extend([(Stat::OutOfBuffer, self.missed)]);
        }
        let (misses, down) = (
            general.nic_receive_steering_discard,
            general.receive_discard_vport_down,
        );
        if misses || down {
            let reply: QueryVnicEnvOut = backend.query(&Command::bare(opcode::QUERY_VNIC_ENV))?;
            hw_counters.extend(misses.then_some((Stat::SteeringMisses, reply.steering_misses)));
            hw_counters.extend(down.then_some((Stat::VportDown, reply.vport_down)));
        }
        if general.vport_counters {
            read_vport(backend, hw_counters)?;
        }
        if card.has_port_counters() {
            read_port(backend, hw_counters)?;
        }
        Ok(())
    }
}

fn read_vport(backend: &Arc<dyn Backend>, hw_counters: &mut HwCounters) -> Result<()> {
    use Stat::*;
    let query = Command::new(opcode::QUERY_VPORT_COUNTER, &QueryVportCounterIn::ZERO);
    let vport: QueryVportCounterOut = backend.query(&query)?;
    for (packets, bytes, traffic) in [
        (RxUnicast, RxUnicastBytes, vport.received_eth_unicast),
        (RxMulticast, RxMulticastBytes, vport.received_eth_multicast),
        (RxBroadcast, RxBroadcastBytes, vport.received_eth_broadcast),
        (TxUnicast, TxUnicastBytes, vport.transmitted_eth_unicast),
        (
            TxMulticast,
            TxMulticastBytes,
            vport.transmitted_eth_multicast,
        ),
        (
            TxBroadcast,
            TxBroadcastBytes,
            vport.transmitted_eth_broadcast,
        ),
    ] {
        hw_counters.extend([(packets, traffic.packets), (bytes, traffic.octets)]);
    }
    hw_counters.extend([
        (RxVportErrors, vport.received_errors),
        (TxVportErrors, vport.transmit_errors.packets),
    ]);
    Ok(())
}

fn read_port(backend: &Arc<dyn Backend>, hw_counters: &mut HwCounters) -> Result<()> {
    use Stat::*;
    let group = |grp| {
        let ppcnt = Ppcnt {
            local_port: LOCAL_PORT,
            grp,
            ..Ppcnt::ZERO
        };
        registers::read(backend, &ppcnt)
    };
    let (interface, ieee) = (group(GROUP_INTERFACE)?.interface, group(GROUP_IEEE)?.ieee);
    hw_counters.extend([
        (RxPhy, ieee.received),
        (TxPhy, ieee.sent),
        (RxPhyBytes, ieee.bytes_received),
        (TxPhyBytes, ieee.bytes_sent),
        (CrcErrors, ieee.bad_fcs),
        (InRangeLengthErrors, ieee.wrong_length),
        (OutOfRangeLengthErrors, ieee.impossible_length),
        (SymbolErrors, ieee.bad_symbols),
        (TooLong, ieee.too_long),
        (PausesReceived, ieee.pauses_received),
        (PausesSent, ieee.pauses_sent),
        (RxPhyDiscards, interface.in_discards),
        (TxPhyDiscards, interface.out_discards),
        (TxPhyErrors, interface.out_errors),
    ]);
    // As in Linux's sum of errors. A frame with a bad symbol also fails its check sequence.
    let faults = [CrcErrors, InRangeLengthErrors, OutOfRangeLengthErrors];
    let damaged = ieee
        .misaligned
        .wrapping_add(hw_counters.sum(&faults).unwrap_or(0));
    let arrived = damaged.wrapping_add(hw_counters.sum(&[RxPhy, TooLong]).unwrap_or(0));
    // IEEE 802.3 counts pause frames among the good ones, but they are nobody's traffic.
    hw_counters.extend([
        (Damaged, damaged),
        (Arrived, arrived.saturating_sub(ieee.pauses_received)),
        (Departed, ieee.sent.saturating_sub(ieee.pauses_sent)),
    ]);
    Ok(())
}
