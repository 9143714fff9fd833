//! Which frames a port receives, and on which queue.

use std::sync::Arc;

use super::layout::opcode::*;
use super::layout::port::*;
use super::layout::queues::{HASH_TOEPLITZ, RssContext};
use super::qp::{Place, QueuePair, idle_send_ring};
use super::{Card, Receiver};
use crate::error::Result;
use crate::ether::{Filters, MacAddress, PortConfig, RSS_KEY, RssFields};
use crate::icm::{Command, Object};
use crate::layout::{Layout, Value};
use crate::mem::Ring;
use crate::object::{Commander, Needs};
use crate::queue::Record;

pub(crate) struct Filter {
    own: Option<(MacAddress, Object)>,
    /// The port's table of addresses.
    listed: Option<Object>,
    promiscuous: Option<Object>,
    broadcast: Option<Object>,
    target: Arc<QueuePair>,
    port: u8,
    loopback: bool,
}

/// A queue pair that hashes packets over `queues`, whose numbers are in a row.
fn spreader(
    card: &Card,
    port: u8,
    queues: &[Receiver],
    fields: RssFields,
) -> Result<Arc<QueuePair>> {
    let first = &queues[0].card;
    if queues.len() == 1 {
        return Ok(first.qp.clone());
    }
    let domain = &card.hca.domain;
    let numbers = &Arc::new(card.take(&card.qps, 1, "queue pairs")?);
    let place = Place {
        port,
        numbers,
        nth: 0,
        cq: first.cq(),
    };
    let ring = Ring::<16>::after(domain, &idle_send_ring(), 1)?;
    let mut qp = QueuePair::new(card, place, ring.memory(), &Record::new(domain)?)?;
    let (base_qpn, tcp) = (first.qp.number(), fields == RssFields::IpAndPorts);
    let udp = tcp && card.caps.udp_rss;
    qp.context.rss = true;
    qp.rss = Some(RssContext {
        log_queues: queues.len().ilog2() as u8,
        base_qpn,
        default_qpn: base_qpn,
        hash_fn: HASH_TOEPLITZ,
        ipv4: true,
        tcp_ipv4: tcp,
        ipv6: true,
        tcp_ipv6: tcp,
        udp_ipv4: udp,
        udp_ipv6: udp,
        rss_key: RSS_KEY,
        base_qpn_udp: if udp { base_qpn } else { 0 },
    });
    qp.keep(Needs::objects(queues.iter().map(|queue| &queue.card.qp)));
    qp.start().map(|()| Arc::new(qp))
}

impl Filter {
    /// Passes frames for `address`, and broadcasts, to `queues`.
    pub fn create(
        card: &Card,
        port: u8,
        queues: &[Receiver],
        config: &PortConfig,
        address: MacAddress,
        _filters: &Filters,
    ) -> Result<Filter> {
        let mut filter = Filter {
            own: None,
            listed: None,
            promiscuous: None,
            broadcast: None,
            target: spreader(card, port, queues, config.rss)?,
            port,
            loopback: config.loopback,
        };
        // The rules alone decide about multicast.
        card.hca.run(
            &Command::new(SET_MCAST_FLTR)
                .modifier(port.into())
                .op_mod(FILTER_OFF),
        )?;
        filter.set_address(address)?;
        filter.set_promiscuous(config.promiscuous)?;
        filter.broadcast = Some(filter.rule(Some(MacAddress::BROADCAST))?);
        Ok(filter)
    }

    /// A rule for one destination, or for all that no other rule has.
    fn rule(&self, destination: Option<MacAddress>) -> Result<Object> {
        let (kind, prio) = match destination {
            Some(_) => (RULE_REGULAR, PRIORITY_NIC),
            None => (RULE_ALL_DEFAULT, 0),
        };
        let rule = Rule {
            prio,
            kind,
            allow_loopback: self.loopback,
            port: self.port,
            qpn: self.target.number(),
        };
        let mut bytes = rule.to_bytes();
        if let Some(MacAddress(dst_mac)) = destination {
            let size = (EthernetMatch::SIZE / 4) as u8;
            bytes.extend(
                EthernetMatch {
                    size,
                    id: MATCH_ETHERNET,
                    dst_mac,
                    dst_mac_msk: [0xff; 6],
                }
                .to_bytes(),
            );
        }
        let hca = &self.target.hca;
        let attach = Command::new(QP_FLOW_STEERING_ATTACH).modifier((bytes.len() / 4) as u32);
        let id = hca.ask(&attach.bytes(bytes));
        let attached = id.map(|id| (0, Command::new(QP_FLOW_STEERING_DETACH).immediate(id)));
        Object::new(hca, attached, Needs::objects([&self.target]))
    }

    pub fn set_address(&mut self, address: MacAddress) -> Result<()> {
        if self.own.as_ref().is_some_and(|own| own.0 == address) {
            return Ok(());
        }
        // The old rule goes last, so that a failure leaves the old address in force.
        let rule = self.rule(Some(address))?;
        let hca = &self.target.hca;
        let table = |entry: MacEntry| {
            let modifier = setting(MAC_TABLE, self.port);
            Command::new(SET_PORT)
                .op_mod(ETHERNET)
                .modifier(modifier)
                .with(&entry)
        };
        hca.run(&table(MacEntry {
            valid: true,
            mac: address.0,
        }))?;
        if self.listed.is_none() {
            let cleared = Ok((0, table(MacEntry::ZERO)));
            self.listed = Some(Object::new(hca, cleared, Needs::default())?);
        }
        if let Some((_, old)) = &mut self.own {
            old.destroy()?;
        }
        self.own = Some((address, rule));
        Ok(())
    }

    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        if !on {
            self.promiscuous.as_mut().map(Object::destroy).transpose()?;
            self.promiscuous = None;
        } else if self.promiscuous.is_none() {
            self.promiscuous = Some(self.rule(None)?);
        }
        Ok(())
    }
}
