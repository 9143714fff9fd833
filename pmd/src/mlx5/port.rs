//! Starting and stopping the function's Ethernet port.

use std::sync::Arc;

use super::counters::Counters;
use super::path::{ReceiveQueue, Receiver, SendSetup, Sender};
use super::steering::Filter;
use super::{Card, registers, vport};
use crate::error::{Error, Result};
use crate::ether::{FCS_LEN, Filters, Limits, Link, MacAddress, Readings, Stat};
use crate::queue::Setup;

pub(crate) struct Port {
    running: Option<Running>,
    counters: Counters,
    /// What drop rules took before the last stop. `None` once they have taken frames uncounted.
    earlier_rule_drops: Option<u64>,
    card: Arc<Card>,
}

struct Running {
    filter: Filter,
}

impl Port {
    pub fn new(card: Arc<Card>) -> Port {
        Port {
            running: None,
            counters: Counters::default(),
            earlier_rule_drops: Some(0),
            card,
        }
    }

    /// All zeroes on a virtual function that was given no address.
    pub fn permanent_address(&self) -> Result<MacAddress> {
        let context = vport::context(&self.card.firmware)?;
        Ok(MacAddress(context.permanent_address.mac))
    }

    pub fn link(&self) -> Result<Link> {
        let up = vport::is_up(&self.card.firmware)?;
        let speed_mbps = if up { self.card.speed_mbps()? } else { None };
        Ok(Link { up, speed_mbps })
    }

    fn max_ring(&self) -> usize {
        let general = &self.card.firmware.facts.general;
        1 << general.log_max_wq_sz.min(general.log_max_cq_sz)
    }

    pub fn limits(&self) -> Result<Limits> {
        let firmware = &self.card.firmware;
        let (general, ethernet) = (&firmware.facts.general, &firmware.facts.ethernet);
        // Each receive queue needs an entry in the RSS table.
        let queues = 1 << general.log_max_rqt_size.min(ethernet.rss_ind_tbl_cap);
        Ok(Limits::new(
            queues,
            self.max_ring(),
            registers::max_frame(firmware)?,
        ))
    }

    pub fn start(
        &mut self,
        setup: &Setup,
        address: MacAddress,
        filters: &Filters,
    ) -> Result<(Vec<Receiver>, Vec<Sender>)> {
        let config = &setup.config;
        let (card, firmware) = (&self.card, &self.card.firmware);
        config.check_card(
            &*firmware.function,
            self.max_ring(),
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

        let counter = self.counters.for_queues(firmware)?;
        let receivers = (0..config.rx_queues)
            .map(|_| ReceiveQueue::create(card, setup, counter.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let send_setup = SendSetup::create(card, setup.clone())?;
        let senders = (0..config.tx_queues)
            .map(|_| Sender::create(&send_setup, Arc::default()))
            .collect::<Result<Vec<_>>>()?;

        let queues: Vec<_> = receivers.iter().map(|rx| rx.card.object.clone()).collect();
        let filter = Filter::create(card, &queues, config, address, filters)?;
        filter.connect()?;
        self.set_link(true)?;
        self.running = Some(Running { filter });
        Ok((receivers, senders))
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn stop(&mut self) -> Result<()> {
        if self.running.is_none() {
            return Ok(());
        }
        // The link goes first, so that no frame meets a half-dismantled table.
        let (down, drops) = (self.set_link(false), self.rule_drops());
        self.earlier_rule_drops = drops.as_ref().map_or(None, |&drops| drops);
        self.running = None;
        down.and(drops.map(drop))
    }

    fn rule_drops(&self) -> Result<Option<u64>> {
        let running = self.running.as_ref();
        let now = running.map_or(Ok(Some(0)), |running| running.filter.rule_drops())?;
        Ok(now
            .zip(self.earlier_rule_drops)
            .map(|(now, earlier)| now + earlier))
    }

    fn set_link(&self, up: bool) -> Result<()> {
        if self.card.owns_port() {
            self.card.set_enabled(up)?;
            vport::set_uplink(&self.card.firmware, up)?;
        }
        Ok(())
    }

    /// The steering of a running port.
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

    pub fn counters(&mut self) -> Result<Readings> {
        let mut readings = Readings::default();
        readings.extend(self.rule_drops()?.map(|drops| (Stat::RuleDrops, drops)));
        self.counters.read(&self.card, &mut readings)?;
        Ok(readings)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::warn!("cannot take the link down: {error}");
        }
    }
}
