//! Steering on ConnectX-3: which frames a port receives, and on which queue.
//!
//! The driver uses device-managed flow steering (DMFS), with one rule for each destination address
//! or receive mode. Every rule leads to the same QP. With several receive queues that is an RSS QP,
//! which has no frames of its own and hashes them over the QPs of the queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Card;
use super::layout::opcode::*;
use super::layout::port::*;
use super::layout::queues::{HASH_TOEPLITZ, RssContext};
use super::qp::{Qp, QpAttributes, unused_send_ring};
use super::rq::Rq;
use crate::datapath::DoorbellRecord;
use crate::error::{Feature, Resource, Result};
use crate::ether::{Filters, MacAddress, PortConfig, Rss, RssFields, RxMode};
use crate::icm::{Command, Object};
use crate::layout::{Layout, Value};
use crate::mem::Ring;
use crate::object::{CommandInterface, Dependencies};

/// The steering of a running port.
pub(crate) struct FlowSteering {
    rx_mode: RxMode,
    rss: Rss,
    /// Whether the application still has each receive queue.
    open: Vec<bool>,
    /// The RSS context in force, once that is no longer the one that the QP was created with.
    narrowed_rss: Option<RssContext>,
    l2_rules: L2Rules,
}

/// The frames that one DMFS rule lets through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Filter {
    Address(MacAddress),
    AllMulticast,
    Promiscuous,
    /// This is last in the order, so that its rule is attached last, as in Linux.
    Broadcast,
}

/// The DMFS rules of a port, and its MAC table.
struct L2Rules {
    rules: BTreeMap<Filter, Object>,
    /// The addresses in the port's MAC table, and an object that empties the table when it is
    /// dropped.
    mac_table: Option<(Vec<MacAddress>, Object)>,
    mac_table_size: usize,
    qp: Arc<Qp>,
    port: u8,
    loopback: bool,
}

/// Checks that the card can do `wanted`, and returns the settings that will be in force.
fn check_rss(card: &Card, wanted: &Rss, queues: usize) -> Result<Rss> {
    let unsupported = |what| Err(card.hca.function.unsupported(Feature::Rss, what));
    let mut rss = wanted.without_or_xor().expanded(queues, Rss::MAX_TABLE_LEN);
    if (0..)
        .zip(&rss.table)
        .any(|(slot, &queue)| queue != slot % queues)
    {
        return unsupported(
            "this card has no RSS table; it spreads evenly over all receive queues",
        );
    }
    // Without the addresses the card would hash the ports alone.
    for (addresses, tcp, udp) in [
        (RssFields::IPV4, RssFields::IPV4_TCP, RssFields::IPV4_UDP),
        (RssFields::IPV6, RssFields::IPV6_TCP, RssFields::IPV6_UDP),
    ] {
        let has = |kind| rss.fields.contains(kind);
        if (has(tcp) || has(udp)) && !has(addresses) {
            return unsupported(
                "this card hashes TCP or UDP only together with all other IP packets",
            );
        }
    }
    if !card.caps.udp_rss {
        rss.fields = rss.fields.without(RssFields::UDP);
    }
    Ok(rss)
}

/// Creates the RSS QP over `queues`, whose QP numbers are consecutive. A single queue needs none,
/// and its own QP is returned.
fn create_rss_qp(card: &Card, port: u8, queues: &[Rq], rss: &Rss) -> Result<Arc<Qp>> {
    let first = &queues[0];
    if queues.len() == 1 {
        return Ok(first.qp.clone());
    }
    let domain = &card.hca.domain;
    let qpns = &Arc::new(card.allocate_numbers(&card.qps, 1, "queue pairs")?);
    let attributes = QpAttributes {
        port,
        qpns,
        nth: 0,
        cq: &first.cq.object,
    };
    let ring = Ring::<16>::after(domain, &unused_send_ring(), 1)?;
    let mut qp = Qp::new(
        card,
        attributes,
        ring.memory(),
        &DoorbellRecord::new(domain)?,
    )?;
    let (base_qpn, has) = (first.qp.number(), |kind| rss.fields.contains(kind));
    let udp = has(RssFields::IPV4_UDP) || has(RssFields::IPV6_UDP);
    qp.context.rss = true;
    qp.rss = Some(RssContext {
        log_queues: queues.len().ilog2() as u8,
        base_qpn,
        default_qpn: base_qpn,
        hash_fn: HASH_TOEPLITZ,
        ipv4: has(RssFields::IPV4),
        tcp_ipv4: has(RssFields::IPV4_TCP),
        udp_ipv4: has(RssFields::IPV4_UDP),
        ipv6: has(RssFields::IPV6),
        tcp_ipv6: has(RssFields::IPV6_TCP),
        udp_ipv6: has(RssFields::IPV6_UDP),
        rss_key: rss.key,
        base_qpn_udp: if udp { base_qpn } else { 0 },
    });
    qp.object
        .add_dependencies(Dependencies::objects(queues.iter().map(|queue| &queue.qp)));
    qp.start().map(|()| Arc::new(qp))
}

impl FlowSteering {
    /// Passes broadcasts, and frames for `address` and for `filters`, to `queues`.
    pub fn create(
        card: &Card,
        port: u8,
        queues: &[Rq],
        config: &PortConfig,
        address: MacAddress,
        filters: &Filters,
    ) -> Result<FlowSteering> {
        let rss = check_rss(card, &config.rss, queues.len())?;
        let port_caps: QueryPortOut = card
            .hca
            .query(&Command::new(QUERY_PORT).modifier(port.into()))?;
        let mut l2_rules = L2Rules {
            rules: BTreeMap::new(),
            mac_table: None,
            mac_table_size: 1 << port_caps.log_macs,
            qp: create_rss_qp(card, port, queues, &rss)?,
            port,
            loopback: config.loopback,
        };
        // The port's own multicast filter is turned off, so that the DMFS rules alone decide.
        card.hca.run(
            &Command::new(SET_MCAST_FLTR)
                .modifier(port.into())
                .op_mod(FILTER_OFF),
        )?;
        let rx_mode = RxMode::new(config, address, filters);
        l2_rules.apply(&rx_mode)?;
        Ok(FlowSteering {
            rx_mode,
            rss,
            narrowed_rss: None,
            open: vec![true; queues.len()],
            l2_rules,
        })
    }

    pub fn change_rx_mode(&mut self, edit: impl FnOnce(&mut RxMode)) -> Result<()> {
        (self.rx_mode).change(edit, |rx_mode| self.l2_rules.apply(rx_mode))
    }

    /// Stops steering frames to a receive queue, unless it is the last.
    ///
    /// This card has no RSS table. It hashes over a range of QPs whose length is a power of two and
    /// whose start is a multiple of that, so RSS moves to the longest such range of open queues.
    pub fn close_queue(&mut self, number: usize) -> Result<()> {
        self.open[number] = false;
        let (qp, queues) = (&self.l2_rules.qp, self.open.len());
        let mut lengths = (0..queues.ilog2()).rev().map(|log| 1 << log);
        let range = lengths.find_map(|len| {
            let nth = self.open.chunks(len).position(|it| !it.contains(&false))?;
            Some((nth * len, len))
        });
        let (Some(all), Some((first, len))) = (qp.rss, range) else {
            return Ok(());
        };
        if !self.rss.table.contains(&number) {
            return Ok(());
        }
        let base_qpn = all.base_qpn + first as u32;
        let narrower = RssContext {
            log_queues: len.ilog2() as u8,
            base_qpn,
            default_qpn: base_qpn,
            base_qpn_udp: if all.base_qpn_udp == 0 { 0 } else { base_qpn },
            ..all
        };
        // A QP takes its RSS context only on the way out of reset. It keeps its steering rules.
        qp.move_to_reset()?;
        if let Err(error) = qp.start_with_rss(Some(&narrower)) {
            // Left as it is, the QP would pass nothing to any queue.
            qp.move_to_reset()?;
            qp.start_with_rss(self.narrowed_rss.or(qp.rss).as_ref())?;
            return Err(error);
        }
        self.narrowed_rss = Some(narrower);
        for (slot, queue) in self.rss.table.iter_mut().enumerate() {
            *queue = first + slot % len;
        }
        Ok(())
    }

    pub fn rss(&self) -> &Rss {
        &self.rss
    }
}

impl L2Rules {
    /// Brings the card in line with `rx_mode`. It sends only the commands that are still needed, so
    /// it also repairs what a failed call has left.
    fn apply(&mut self, rx_mode: &RxMode) -> Result<()> {
        let addresses = rx_mode.unicast().into_iter().chain(rx_mode.multicast());
        let filter_for = |address| match address {
            MacAddress::BROADCAST => Filter::Broadcast,
            _ => Filter::Address(address),
        };
        let mut wanted: BTreeSet<_> = addresses.map(filter_for).collect();
        wanted.extend(rx_mode.promiscuous.then_some(Filter::Promiscuous));
        wanted.extend(
            rx_mode
                .filters
                .all_multicast
                .then_some(Filter::AllMulticast),
        );
        self.set_mac_table(rx_mode.unicast())?;
        for &filter in &wanted {
            if !self.rules.contains_key(&filter) {
                self.rules.insert(filter, self.attach_rule(filter)?);
            }
        }
        let mut unwanted = self.rules.keys().copied().collect::<Vec<_>>();
        unwanted.retain(|filter| !wanted.contains(filter));
        for filter in unwanted {
            self.rules
                .get_mut(&filter)
                .map(Object::destroy)
                .transpose()?;
            self.rules.remove(&filter);
        }
        Ok(())
    }

    fn set_mac_table(&mut self, addresses: Vec<MacAddress>) -> Result<()> {
        if self
            .mac_table
            .as_ref()
            .is_some_and(|mac_table| mac_table.0 == addresses)
        {
            return Ok(());
        }
        let (hca, limit) = (&self.qp.hca, self.mac_table_size);
        if addresses.len() > limit {
            let what = format!("the port has room for {limit} unicast addresses, its own included");
            return Err(hca.function.exhausted(Resource::UnicastAddresses, what));
        }
        let table = |addresses: &[MacAddress]| {
            let entry = |&MacAddress(mac)| MacEntry { valid: true, mac }.to_bytes();
            Command::new(SET_PORT)
                .op_mod(ETHERNET)
                .modifier(setting(MAC_TABLE, self.port))
                .bytes(addresses.iter().flat_map(entry).collect())
        };
        hca.run(&table(&addresses))?;
        let clear_on_drop = match self.mac_table.take() {
            Some((_, clear_on_drop)) => clear_on_drop,
            None => Object::new(hca, Ok((0, table(&[]))), Dependencies::default())?,
        };
        self.mac_table = Some((addresses, clear_on_drop));
        Ok(())
    }

    fn attach_rule(&self, filter: Filter) -> Result<Object> {
        let (kind, destination) = match filter {
            Filter::Address(address) => (RULE_REGULAR, Some(address)),
            Filter::Broadcast => (RULE_REGULAR, Some(MacAddress::BROADCAST)),
            Filter::AllMulticast => (RULE_MULTICAST_DEFAULT, None),
            Filter::Promiscuous => (RULE_ALL_DEFAULT, None),
        };
        let rule = Rule {
            prio: destination.map_or(0, |_| PRIORITY_NIC),
            kind,
            allow_loopback: self.loopback,
            port: self.port,
            qpn: self.qp.number(),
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
        let hca = &self.qp.hca;
        let attach = Command::new(QP_FLOW_STEERING_ATTACH).modifier((bytes.len() / 4) as u32);
        let id = hca.query_immediate(&attach.bytes(bytes));
        let attached = id.map(|id| (0, Command::new(QP_FLOW_STEERING_DETACH).immediate(id)));
        Object::new(hca, attached, Dependencies::objects([&self.qp]))
    }
}
