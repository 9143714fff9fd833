//! Starting and stopping the function's Ethernet port.

use std::sync::Arc;

use super::card::allocate;
use super::firmware::{Command, Firmware};
use super::layout::opcode;
use super::layout::queues::{QueryQCounterIn, QueryQCounterOut};
use super::object::Object;
use super::path::{ReceiveQueue, Receiver, SendSetup, Sender};
use super::steering::Filter;
use super::{Card, registers, vport};
use crate::error::{Error, Result};
use crate::ether::{Drops, FCS_LEN, Filters, Link, MacAddress, PauseFrames};
use crate::queue::Setup;

pub(crate) struct Port {
    running: Option<Running>,
    card: Arc<Card>,
}

struct Running {
    filter: Filter,
    /// Counts the frames that found no buffer, in 32 bits.
    counter: Option<Arc<Object>>,
    missed: u64,
    receive_errors: fn(&Firmware) -> Result<u64>,
    errors_at_start: u64,
}

impl Port {
    pub fn new(card: Arc<Card>) -> Port {
        Port {
            running: None,
            card,
        }
    }

    /// All zeroes on a virtual function that was given no address.
    pub fn permanent_address(&self) -> Result<MacAddress> {
        let context = vport::context(&self.card.firmware)?;
        Ok(MacAddress(context.permanent_address.mac))
    }

    pub fn link(&self) -> Result<Link> {
        let firmware = &self.card.firmware;
        let up = vport::is_up(firmware)?;
        let speed_mbps = if up {
            registers::speed_mbps(firmware)?
        } else {
            None
        };
        Ok(Link { up, speed_mbps })
    }

    pub fn pause_frames(&self) -> Result<Option<PauseFrames>> {
        let firmware = &self.card.firmware;
        if !(self.card.owns_port() && registers::has_counters(firmware)?) {
            return Ok(None);
        }
        let counters = registers::counters(firmware)?;
        Ok(Some(PauseFrames {
            received: counters.pauses_received,
            sent: counters.pauses_sent,
        }))
    }

    pub fn start(
        &mut self,
        setup: &Setup,
        address: MacAddress,
        filters: &Filters,
    ) -> Result<(Vec<Receiver>, Vec<Sender>)> {
        let config = &setup.config;
        let (card, firmware) = (&self.card, &self.card.firmware);
        let general = &firmware.facts.general;
        let max_ring = 1usize << general.log_max_wq_sz.min(general.log_max_cq_sz);
        config.check_card(
            &*firmware.function,
            max_ring,
            registers::max_frame(firmware)?,
        )?;
        let max_frame = (config.longest_frame() + FCS_LEN) as u16;
        if card.owns_port() {
            registers::set_max_frame(firmware, max_frame)?;
        }
        match vport::set_max_frame(firmware, max_frame) {
            // The host decides what a virtual function gets, and Linux carries on too.
            Err(error @ Error::Command { .. }) if !card.owns_port() => log::warn!("{error}"),
            other => other?,
        }
        vport::set_local_loopback(firmware, config.loopback)?;

        let counter = (firmware.facts.general.max_qp_cnt > 0)
            .then(|| allocate(firmware, opcode::ALLOC_Q_COUNTER, opcode::DEALLOC_Q_COUNTER))
            .transpose()?;
        let receivers = (0..config.rx_queues)
            .map(|_| ReceiveQueue::create(card, setup, counter.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let send_setup = SendSetup::create(card, setup.clone())?;
        let senders = (0..config.tx_queues)
            .map(|_| Sender::create(&send_setup, Arc::default()))
            .collect::<Result<Vec<_>>>()?;

        let queues: Vec<_> = receivers.iter().map(|rx| rx.card.object.clone()).collect();
        let filter = Filter::create(card, &queues, config, address, filters)?;
        let receive_errors = match card.owns_port() && registers::has_counters(firmware)? {
            true => registers::receive_errors,
            false => vport::receive_errors,
        };
        let errors_at_start = receive_errors(firmware)?;
        filter.connect()?;
        self.set_link(true)?;
        self.running = Some(Running {
            filter,
            counter,
            missed: 0,
            receive_errors,
            errors_at_start,
        });
        Ok((receivers, senders))
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn stop(&mut self) -> Result<()> {
        // Held until the link is down, so that no frame meets a half-dismantled table.
        let running = self.running.take();
        running.as_ref().map_or(Ok(()), |_| self.set_link(false))
    }

    fn set_link(&self, up: bool) -> Result<()> {
        if self.card.owns_port() {
            registers::set_enabled(&self.card.firmware, up)?;
            vport::set_uplink(&self.card.firmware, up)?;
        }
        Ok(())
    }

    /// The steering of a running port.
    #[allow(dead_code)]
    pub fn filter(&mut self) -> Option<&mut Filter> {
        self.running.as_mut().map(|running| &mut running.filter)
    }

    pub fn set_address(&mut self, address: MacAddress) -> Result<()> {
        let running = self.running.as_mut();
        running.map_or(Ok(()), |running| running.filter.set_address(address))
    }

    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        let running = self.running.as_mut();
        running.map_or(Ok(()), |running| running.filter.set_promiscuous(on))
    }

    /// What the card has dropped since the start, while the port runs.
    pub fn drops(&mut self) -> Result<Option<Drops>> {
        let Some(running) = &mut self.running else {
            return Ok(None);
        };
        if let Some(counter) = &running.counter {
            let counter_set_id = counter.number as u8;
            let query = Command::new(opcode::QUERY_Q_COUNTER, &QueryQCounterIn { counter_set_id });
            let now = self
                .card
                .firmware
                .query::<QueryQCounterOut>(&query)?
                .out_of_buffer;
            running.missed += u64::from(now.wrapping_sub(running.missed as u32));
        }
        let errors = (running.receive_errors)(&self.card.firmware)?;
        Ok(Some(Drops {
            missed: running.missed,
            errors: errors.saturating_sub(running.errors_at_start),
        }))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::warn!("cannot take the link down: {error}");
        }
    }
}
