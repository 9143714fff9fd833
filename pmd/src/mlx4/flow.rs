//! Steering on ConnectX-3: which frames a port receives, and on which queue.
//!
//! The driver uses device-managed flow steering (DMFS), with one rule for each destination address
//! or receive mode. Every rule leads to the same QP.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Card;
use super::layout::opcode::*;
use super::layout::port::*;
use super::mac_table::MacTable;
use super::qp::Qp;
use super::rq::Rq;
use super::rss::RssQp;
use crate::error::Result;
use crate::ether::{Filters, MacAddress, PortConfig, Rss, RxMode};
use crate::icm::{Command, Object};
use crate::layout::{Layout, Value};
use crate::object::{CommandInterface, Dependencies};

/// The steering of a running port.
pub(crate) struct FlowSteering {
    rx_mode: RxMode,
    rss: RssQp,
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
    mac_table: MacTable,
    qp: Arc<Qp>,
    port: u8,
    loopback: bool,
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
        let rss = RssQp::create(card, port, queues, &config.rss)?;
        let mut l2_rules = L2Rules {
            rules: BTreeMap::new(),
            mac_table: MacTable::new(&card.hca, port)?,
            qp: rss.qp.clone(),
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
            l2_rules,
        })
    }

    pub fn change_rx_mode(&mut self, edit: impl FnOnce(&mut RxMode)) -> Result<()> {
        (self.rx_mode).change(edit, |rx_mode| self.l2_rules.apply(rx_mode))
    }

    /// Stops steering frames to a receive queue, unless it is the last.
    pub fn close_queue(&mut self, number: usize) -> Result<()> {
        self.rss.close_queue(number)
    }

    pub fn rss(&self) -> &Rss {
        &self.rss.settings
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
        self.mac_table.set(rx_mode.unicast())?;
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
