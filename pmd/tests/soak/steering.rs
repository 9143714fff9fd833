//! Changing filters, RSS and rules, and knowing where each flow then goes.

use std::collections::{BTreeMap, BTreeSet};

use mlx_pmd::*;

use crate::dice::Dice;
use crate::frames::{FLOWS, OWN, Stream, VLANS, other_address};
use crate::session::Session;

#[derive(Clone, Copy)]
pub enum Fate {
    Filtered,
    Dropped,
    Queue(usize),
}

/// What the port has been told.
#[derive(Default)]
pub struct Forecast {
    promiscuous: bool,
    all_multicast: bool,
    vlan_filter: bool,
    addresses: BTreeSet<MacAddress>,
    vlans: BTreeSet<u16>,
    rules: BTreeMap<usize, (RuleId, Fate)>,
    /// For each flow.
    pub fates: Vec<Fate>,
}

impl Forecast {
    /// Filters outlive a stop, and rules do not.
    pub fn start(&mut self, promiscuous: bool) {
        self.promiscuous = promiscuous;
        self.rules.clear();
    }

    fn admits(&self, &Stream { to, vlan, .. }: &Stream) -> bool {
        let addressed = [OWN, MacAddress::BROADCAST].contains(&to)
            || self.addresses.contains(&to)
            || self.all_multicast && to.is_multicast();
        let on_vlan = !self.vlan_filter || vlan.is_none_or(|id| self.vlans.contains(&id));
        self.promiscuous || addressed && on_vlan
    }
}

/// With a table, if given the number of queues.
pub fn random_rss(dice: &mut Dice, queues: Option<usize>) -> Rss {
    let mut rss = Rss::default();
    rss.key.fill_with(|| dice.roll() as u8);
    rss.fields = dice.pick(&[RssFields::ALL, RssFields::IP]);
    if let Some(queues) = queues {
        rss.table = (0..1 << dice.below(5))
            .map(|_| dice.below(queues))
            .collect();
    }
    rss
}

fn flow_of(stream: &Stream) -> Flow {
    Flow::udp(stream.source.into(), stream.destination.into()).unwrap()
}

/// Tells whether it is in the set now.
fn toggle<T: Ord>(set: &mut BTreeSet<T>, member: T) -> bool {
    !set.remove(&member) && set.insert(member)
}

fn flip(switch: &mut bool) -> bool {
    *switch = !*switch;
    *switch
}

impl Session<'_> {
    pub fn predict(&mut self) {
        let (forecast, streams) = (&self.forecast, &self.soak.frames.streams);
        let fate = |(flow, stream)| match forecast.rules.get(&flow) {
            _ if !forecast.admits(stream) => Fate::Filtered,
            Some(&(_, fate)) => fate,
            None => Fate::Queue(self.port.queue_for(&flow_of(stream)).unwrap()),
        };
        self.forecast.fates = streams.iter().enumerate().map(fate).collect();
    }

    pub fn change_filter(&mut self) {
        let (dice, port, told) = (
            &mut self.soak.dice,
            &mut self.port.port_mut(),
            &mut self.forecast,
        );
        let has_vlans = self.cards[0].capabilities().vlan_filter;
        let (address, vlan) = (other_address(dice.below(8)), dice.pick(&VLANS));
        let outcome = match dice.below(8) {
            0 => port.set_promiscuous(flip(&mut told.promiscuous)),
            1 => port.set_all_multicast(flip(&mut told.all_multicast)),
            2 if has_vlans => port.set_vlan_filter(flip(&mut told.vlan_filter)),
            3 if has_vlans => match toggle(&mut told.vlans, vlan) {
                true => port.add_vlan(vlan),
                false => port.remove_vlan(vlan),
            },
            _ => match (toggle(&mut told.addresses, address), address.is_unicast()) {
                (true, true) => port.add_mac(address),
                (false, true) => port.remove_mac(address),
                (true, false) => port.add_multicast(address),
                (false, false) => port.remove_multicast(address),
            },
        };
        outcome.unwrap();
        self.soak.note("filter changed");
        self.predict();
    }

    pub fn change_rss(&mut self) {
        if self.cards[0].capabilities().rss_update {
            let rss = random_rss(&mut self.soak.dice, Some(self.rx.len()));
            self.port.port_mut().set_rss(&rss).unwrap();
            self.soak.note("RSS changed");
            self.predict();
        }
    }

    pub fn change_rules(&mut self) {
        if !self.cards[0].capabilities().flow_rules {
            return;
        }
        for _ in 0..self.soak.dice.within(1..=8) {
            let flow = self.soak.dice.below(FLOWS);
            match self.forecast.rules.remove(&flow) {
                Some((id, _)) => self.port.port_mut().destroy_rule(id).unwrap(),
                None => self.add_rule(flow),
            }
            self.soak.note(match self.setup.steering {
                Steering::Software => "rule added or removed by software",
                _ => "rule added or removed by firmware",
            });
        }
        self.port.port_mut().sync_rules().unwrap();
        self.predict();
    }

    pub fn remove_rules(&mut self) {
        if !std::mem::take(&mut self.forecast.rules).is_empty() {
            let mut port = self.port.port_mut();
            port.flush_rules().and_then(|()| port.sync_rules()).unwrap();
        }
        self.predict();
    }

    fn add_rule(&mut self, flow: usize) {
        let (dice, stream) = (&mut self.soak.dice, &self.soak.frames.streams[flow]);
        let (action, fate) = match dice.below(8) {
            0 => (Action::Drop, Fate::Dropped),
            1 => {
                let rss = random_rss(dice, Some(self.rx.len()));
                let hash = rss.hash(&flow_of(stream)).unwrap() as usize;
                let queue = rss.table[hash % rss.table.len()];
                (Action::Rss(rss), Fate::Queue(queue))
            }
            _ => {
                let queue = dice.below(self.rx.len());
                (Action::Queue(queue), Fate::Queue(queue))
            }
        };
        let ip = Item::new(Header::Ipv4)
            .is(Field::Source, *stream.source.ip())
            .is(Field::Destination, *stream.destination.ip());
        let udp = Item::new(Header::Udp)
            .is(Field::Source, stream.source.port())
            .is(Field::Destination, stream.destination.port());
        let rule = Rule::new([ip, udp], [action]).with_priority(dice.below(4) as u32);
        let id = self.port.port_mut().create_rule(&rule).unwrap();
        self.forecast.rules.insert(flow, (id, fate));
    }
}
