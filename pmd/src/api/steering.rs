//! Which frames a port receives, and on which queue: RSS, filters and flow rules.

use std::collections::BTreeSet;

use super::Port;
use super::family::{Either, either};
use crate::error::{Error, Result};
use crate::ether::{Filters, Flow, MacAddress, Rss, Rule, RuleId, RuleStats};
use crate::mlx5::Rules;
use crate::sync::lock;

fn not_started(hint: &str) -> Error {
    Error::Invalid(format!("the port is not started; {hint}"))
}

const RSS_HINT: &str = "until then its RSS is `rss` in its configuration";

/// Receive-side scaling. It starts as [`PortConfig::rss`](crate::PortConfig::rss) says.
impl Port {
    /// The RSS in force on a started port, with the card's whole table.
    pub fn rss(&self) -> Result<Rss> {
        let driver = &mut lock(&self.state).driver;
        either!(driver, port => port.filter().map(|filter| filter.rss().clone()))
            .ok_or_else(|| not_started(RSS_HINT))
    }

    /// Changes the RSS of a started port until it stops. No frame is lost meanwhile.
    pub fn set_rss(&mut self, rss: &Rss) -> Result<()> {
        match &mut lock(&self.state).driver {
            Either::Mlx5(port) => (port.filter())
                .ok_or_else(|| not_started(RSS_HINT))?
                .set_rss(rss),
            Either::Mlx4(_) => Err(self.lacks(
                "change RSS while it runs; stop the port and start it with the new settings",
            )),
        }
    }

    /// The receive queue on which `flow` arrives, unless a rule takes it.
    pub fn queue_for(&self, flow: &Flow) -> Result<usize> {
        let driver = &mut lock(&self.state).driver;
        either!(driver, port => port.filter().map(|filter| filter.rss().queue_for(flow)))
            .ok_or_else(|| not_started(RSS_HINT))
    }

    fn lacks(&self, ability: &str) -> Error {
        let what = format!("the driver cannot {ability} on this card");
        self.card.function().unsupported(what)
    }
}

/// Filters. They can be set at any time and outlive a stop. Adding what is there already, or
/// removing what is not, changes nothing. A promiscuous port ignores them all.
impl Port {
    /// Also receives frames for a unicast address.
    pub fn add_mac(&mut self, mac: MacAddress) -> Result<()> {
        if !mac.is_unicast() {
            return Err(Error::Invalid(format!("{mac} is not a unicast address")));
        }
        self.edit_filters(|filters| filters.unicast.insert(mac))
    }

    /// Undoes [`add_mac`](Port::add_mac). The port's own address stays in force.
    pub fn remove_mac(&mut self, mac: MacAddress) -> Result<()> {
        self.edit_filters(|filters| filters.unicast.remove(&mac))
    }

    /// The unicast addresses that were added, in rising order.
    pub fn macs(&self) -> Vec<MacAddress> {
        listed(&lock(&self.state).filters.unicast)
    }

    /// Receives the frames of a multicast group.
    pub fn add_multicast(&mut self, group: MacAddress) -> Result<()> {
        if !group.is_multicast() {
            let what = format!("{group} is not a multicast address");
            return Err(Error::Invalid(what));
        }
        self.edit_filters(|filters| filters.multicast.insert(group))
    }

    /// Leaves a multicast group. Broadcasts are always received.
    pub fn remove_multicast(&mut self, group: MacAddress) -> Result<()> {
        self.edit_filters(|filters| filters.multicast.remove(&group))
    }

    /// The multicast groups that were added, in rising order.
    pub fn multicast(&self) -> Vec<MacAddress> {
        listed(&lock(&self.state).filters.multicast)
    }

    /// Changes whether the frames of every multicast group are received. On a virtual function
    /// this has an effect only if the host trusts it.
    pub fn set_all_multicast(&mut self, on: bool) -> Result<()> {
        self.edit_filters(|filters| filters.all_multicast = on)
    }

    /// Whether the frames of every multicast group are received.
    pub fn all_multicast(&self) -> bool {
        lock(&self.state).filters.all_multicast
    }

    /// Changes whether a tagged frame needs an 802.1Q tag of a VLAN that was
    /// [added](Port::add_vlan). Untagged frames pass either way.
    pub fn set_vlan_filter(&mut self, on: bool) -> Result<()> {
        self.edit_filters(|filters| filters.vlan_filter = on)
    }

    /// Whether the VLAN filter is on.
    pub fn vlan_filter(&self) -> bool {
        lock(&self.state).filters.vlan_filter
    }

    /// Lets a VLAN, 0 to 4,095, through the filter.
    pub fn add_vlan(&mut self, id: u16) -> Result<()> {
        check_vlan(id)?;
        self.edit_filters(|filters| filters.vlans.insert(id))
    }

    /// Undoes [`add_vlan`](Port::add_vlan).
    pub fn remove_vlan(&mut self, id: u16) -> Result<()> {
        check_vlan(id)?;
        self.edit_filters(|filters| filters.vlans.remove(&id))
    }

    /// The VLANs that were added, in rising order.
    pub fn vlans(&self) -> Vec<u16> {
        listed(&lock(&self.state).filters.vlans)
    }

    fn edit_filters<T>(&mut self, edit: impl FnOnce(&mut Filters) -> T) -> Result<()> {
        let mut state = lock(&self.state);
        let mut filters = state.filters.clone();
        edit(&mut filters);
        let card = self.card.capabilities();
        if !card.vlan_filter && (filters.vlan_filter || !filters.vlans.is_empty()) {
            return Err(self.lacks("filter by VLAN"));
        }
        for (list, limit, kind) in [
            (&filters.unicast, card.max_macs, "unicast"),
            (&filters.multicast, card.max_multicast, "multicast"),
        ] {
            if list.len() > limit {
                let what = format!("at most {limit} {kind} addresses can be added to a port");
                return Err(self.card.function().exhausted(what));
            }
        }
        either!(&mut state.driver, port => port.filter().map(|live| live.set_filters(&filters)))
            .transpose()?;
        state.filters = filters;
        Ok(())
    }
}

fn check_vlan(id: u16) -> Result<()> {
    Error::check_range("a VLAN ID", id.into(), 0..=Filters::MAX_VLAN.into())
}

fn listed<T: Copy>(set: &BTreeSet<T>) -> Vec<T> {
    set.iter().copied().collect()
}

/// Flow rules. They see the frames that passed the filters, and end when the port stops. A frame
/// that matches none goes by RSS.
impl Port {
    /// Runs every check of [`create_rule`](Port::create_rule), the one for room included, and
    /// changes nothing.
    pub fn validate_rule(&self, rule: &Rule) -> Result<()> {
        self.with_rules(|rules| rules.validate(rule))?
            .ok_or_else(no_queues_yet)
    }

    /// Puts a rule in force on a started port. After an error frames go where they did before.
    pub fn create_rule(&mut self, rule: &Rule) -> Result<RuleId> {
        self.with_rules(|rules| rules.create(rule))?
            .ok_or_else(no_queues_yet)
    }

    /// The rules in force, oldest first.
    pub fn rules(&self) -> Vec<(RuleId, Rule)> {
        let listed = self.with_rules(|rules| Ok(rules.list()));
        listed.ok().flatten().unwrap_or_default()
    }

    /// Asks the card what a rule with [`Action::Count`](crate::Action::Count) has matched since
    /// it was created.
    pub fn query_rule(&self, id: RuleId) -> Result<RuleStats> {
        self.with_rules(|rules| rules.query(id))?
            .ok_or_else(RuleId::unknown)
    }

    /// Removes a rule. After an error it is still in force.
    pub fn destroy_rule(&mut self, id: RuleId) -> Result<()> {
        self.with_rules(|rules| rules.destroy(id))?
            .ok_or_else(RuleId::unknown)
    }

    /// Removes every rule, and stops at the first that the card refuses to give up.
    pub fn flush_rules(&mut self) -> Result<()> {
        let ids = self.with_rules(|rules| Ok(rules.ids()));
        let mut ids = ids.ok().flatten().unwrap_or_default();
        ids.sort_unstable();
        ids.into_iter()
            .rev()
            .try_for_each(|id| self.destroy_rule(id))
    }

    /// Waits until every frame goes by the rules as they now are. With
    /// [software steering](crate::Steering) the other calls only start a change, and this one
    /// takes a firmware command. With firmware steering there is nothing to wait for.
    pub fn sync_rules(&mut self) -> Result<()> {
        self.with_rules(|rules| rules.sync()).map(drop)
    }

    /// `None` on a stopped port.
    fn with_rules<T>(&self, work: impl FnOnce(&mut dyn Rules) -> Result<T>) -> Result<Option<T>> {
        match &mut lock(&self.state).driver {
            Either::Mlx5(port) => port.filter().map(|live| work(live.rules())).transpose(),
            Either::Mlx4(_) => Err(self.lacks("steer by flow rules")),
        }
    }
}

fn no_queues_yet() -> Error {
    not_started("rules lead to its queues, so start it first")
}
