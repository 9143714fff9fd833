//! Starting and stopping one of the card's Ethernet ports.

use std::sync::Arc;

use super::layout::opcode::*;
use super::layout::port::*;
use super::receive::ReceiveQueue;
use super::steering::Filter;
use super::{Card, Receiver, Sender};
use crate::error::Result;
use crate::ether::{Drops, FCS_LEN, Filters, Link, MacAddress, PortConfig};
use crate::icm::{Command, Object};
use crate::object::{Commander, Needs};
use crate::queue::Setup;

pub(crate) struct Port {
    running: Option<Running>,
    /// Counted from 1.
    number: u8,
    card: Arc<Card>,
}

struct Running {
    /// Closes the port, before the filter goes.
    link: Object,
    filter: Filter,
    /// The card counts in 32 bits.
    seen: Statistics,
    drops: Drops,
}

impl Port {
    pub fn new(card: Arc<Card>, index: usize) -> Result<Port> {
        let port = Port {
            running: None,
            number: index as u8 + 1,
            card,
        };
        if !port.query()?.ethernet {
            return Err(port.card.hca.function.unsupported(format!(
                "port {index} is in InfiniBand mode; switch it to Ethernet with \
                 `mstconfig -d ADDRESS set LINK_TYPE_P{}=ETH` and reboot",
                port.number
            )));
        }
        Ok(port)
    }

    fn command(&self, opcode: crate::layout::Opcode) -> Command {
        Command::new(opcode).modifier(self.number.into())
    }

    fn query(&self) -> Result<QueryPortOut> {
        self.card.hca.query(&self.command(QUERY_PORT))
    }

    fn statistics(&self) -> Result<Statistics> {
        self.card.hca.query(&self.command(DUMP_ETH_STATS))
    }

    pub fn permanent_address(&self) -> Result<MacAddress> {
        Ok(MacAddress(self.query()?.mac))
    }

    pub fn link(&self) -> Result<Link> {
        let port = self.query()?;
        Ok(Link {
            up: port.link_up,
            speed_mbps: port.speed_mbps().filter(|_| port.link_up),
        })
    }

    fn check_limits(&self, config: &PortConfig) -> Result<()> {
        let Card {
            hca, limits, caps, ..
        } = &*self.card;
        // A send ring has twice as many blocks as packets, for the card's reading ahead.
        let max_ring = (1 << limits.max_qp_size.min(caps.log_max_cq_size).min(15)) / 2;
        config.check_card(&*hca.function, max_ring, self.query()?.max_frame)?;
        let (queues, most) = (
            config.rx_queues,
            if caps.toeplitz {
                1 << caps.log_rss_table
            } else {
                1
            },
        );
        if !queues.is_power_of_two() || queues > most {
            return Err(hca.function.unsupported(format!(
                "the number of receive queues must be a power of two up to {most} on this card, not {queues}"
            )));
        }
        Ok(())
    }

    pub fn start(
        &mut self,
        setup: &Setup,
        address: MacAddress,
        filters: &Filters,
    ) -> Result<(Vec<Receiver>, Vec<Sender>)> {
        let (card, config, port) = (&self.card, &setup.config, self.number);
        self.check_limits(config)?;
        // Pause frames are on in both directions, as under Linux.
        let general = General {
            set_send_pause: true,
            set_heed_pause: true,
            set_max_frame: true,
            max_frame: (config.longest_frame() + FCS_LEN) as u16,
            send_pause: true,
            heed_pause: true,
        };
        let set_port = Command::new(SET_PORT)
            .op_mod(ETHERNET)
            .modifier(setting(GENERAL, port));
        card.hca.run(&set_port.with(&general))?;
        let seen = self.statistics()?;
        let opened = card.hca.run(&self.command(INIT_PORT));
        let opened = opened.map(|()| (port.into(), self.command(CLOSE_PORT)));
        // As in Linux, the port is up as Ethernet before it gets queues and rules.
        let link = Object::new(&card.hca, opened, Needs::default())?;

        let numbers = Arc::new(card.take(&card.qps, config.rx_queues, "queue pairs")?);
        let receivers = (0..config.rx_queues)
            .map(|nth| ReceiveQueue::create(card, setup, port, &numbers, nth))
            .collect::<Result<Vec<_>>>()?;
        let senders = (0..config.tx_queues)
            .map(|_| Sender::create(card, setup, port, Arc::default()))
            .collect::<Result<Vec<_>>>()?;
        self.running = Some(Running {
            filter: Filter::create(card, port, &receivers, config, address, filters)?,
            link,
            seen,
            drops: Drops::default(),
        });
        Ok((receivers, senders))
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn stop(&mut self) -> Result<()> {
        self.running
            .take()
            .map_or(Ok(()), |mut running| running.link.destroy())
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
        let now = self.is_running().then(|| self.statistics()).transpose()?;
        Ok(self
            .running
            .as_mut()
            .zip(now)
            .map(|(Running { seen, drops, .. }, now)| {
                let rise = |now: u32, before| u64::from(now.wrapping_sub(before));
                // No source says whether the total of drops includes those of the port's buffer.
                drops.missed +=
                    rise(now.dropped, seen.dropped).max(rise(now.overflow, seen.overflow));
                drops.errors += rise(now.bad_fcs, seen.bad_fcs) + rise(now.too_long, seen.too_long);
                *seen = now;
                *drops
            }))
    }
}
