//! Bonds as ports: their numbers and members in the [`Config`], and making them in the [`Testbed`].
//!
//! A bond is numbered after the last port. It is in use while it has two members, and they are not.

use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};
use mlx_pmd::{Bond, Error, Link, MacAddress, Port, PortMut};

use crate::config::{Config, PortSettings, default_peer};
use crate::summary::{BondQueue, BondSummary};
use crate::testbed::{Slot, Testbed};

/// A bond's members, each with the peer that it has on its own.
pub type Members = BTreeMap<usize, MacAddress>;

/// What a port number stands for.
pub enum Outlet {
    Single(Port),
    /// With the numbers of its first and second port.
    Bonded(Bond, [usize; 2]),
}

impl Deref for Outlet {
    type Target = Port;

    fn deref(&self) -> &Port {
        match self {
            Outlet::Single(port) => port,
            Outlet::Bonded(bond, _) => bond,
        }
    }
}

impl Outlet {
    pub fn port_mut(&mut self) -> PortMut<'_> {
        match self {
            Outlet::Single(port) => port.port_mut(),
            Outlet::Bonded(bond, _) => bond.port_mut(),
        }
    }
}

impl Config {
    /// Returns the number of the new, empty bond.
    pub fn create_bond(&mut self) -> usize {
        let number = self.devices.len() + self.bonds.len();
        self.bonds.insert(number, Members::new());
        number
    }

    pub fn members(&self, bond: usize) -> Result<Vec<usize>> {
        let members = self.bonds.get(&bond).with_context(|| {
            format!("port {bond} is no bond; `create bonding device 2 0` makes one")
        })?;
        Ok(members.keys().copied().collect())
    }

    pub fn bond_of(&self, member: usize) -> Option<usize> {
        let mut bonds = self.bonds.iter();
        bonds.find_map(|(&bond, members)| members.contains_key(&member).then_some(bond))
    }

    /// Whether the wire of this port of a card is in use, on its own or in a bond.
    pub fn uses_wire(&self, port: usize) -> bool {
        self.ports.contains_key(&port) || self.bond_of(port).is_some()
    }

    /// Returns both members, in the card's order, if this completes the bond.
    pub fn add_member(&mut self, bond: usize, member: usize) -> Result<Option<[usize; 2]>> {
        if let Some(other) = self.bond_of(member) {
            bail!("port {member} is a member of bond {other} already");
        }
        ensure!(
            !self.bonds.contains_key(&member),
            "port {member} is a bond, and so cannot be a member"
        );
        let peer = self.ports[&self.port(member)?].peer;
        let members = self.bonds.entry(bond).or_default();
        ensure!(members.len() < 2, "bond {bond} has its two members");
        members.insert(member, peer);
        let Ok(both) = <[usize; 2]>::try_from(self.members(bond)?) else {
            return Ok(None);
        };
        let [first, second] = self.in_card_order(both);
        self.replace(&[first, second], [(bond, default_peer(bond))]);
        Ok(Some([first, second]))
    }

    /// Returns both members if this ends a complete bond.
    pub fn remove_member(&mut self, bond: usize, member: usize) -> Result<Option<[usize; 2]>> {
        let both = <[usize; 2]>::try_from(self.members(bond)?).ok();
        let members = self.bonds.entry(bond).or_default();
        let before = members.clone();
        ensure!(
            members.remove(&member).is_some(),
            "port {member} is no member of bond {bond}"
        );
        if both.is_some() {
            self.replace(&[bond], before);
        }
        Ok(both)
    }

    fn in_card_order(&self, mut ports: [usize; 2]) -> [usize; 2] {
        ports.sort_by_key(|&port| {
            let second = self.devices[port]
                .as_ref()
                .map(|spec| spec.port_of.is_some());
            (second, self.addresses.get(port))
        });
        ports
    }

    /// The `new` ports, each with its peer, are stopped and have the settings of the first `old` one.
    fn replace(&mut self, old: &[usize], new: impl IntoIterator<Item = (usize, MacAddress)>) {
        let mut settings = self.ports[&old[0]].clone();
        (settings.started, settings.homes) = (false, BTreeMap::new());
        self.ports.retain(|port, _| !old.contains(port));
        for (port, peer) in new {
            let settings = settings.clone();
            self.ports.insert(port, PortSettings { peer, ..settings });
        }
    }
}

impl Testbed {
    /// Refuses a port whose card can be in no bond, with the library's reason.
    pub fn check_member(&self, port: usize) -> Result<()> {
        match self.card(port).capabilities().bond {
            true => Ok(()),
            false => self.check_pair([port, port]),
        }
    }

    /// Refuses what [`bond`](Self::bond) would, while both ports are still as they were.
    pub fn check_pair(&self, [first, second]: [usize; 2]) -> Result<()> {
        match Bond::new(self.card(first), self.card(second)) {
            Ok(_) | Err(Error::InUse { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives up the `members`, even if it then fails.
    pub fn bond(&mut self, number: usize, members: [usize; 2]) -> Result<()> {
        self.ports.retain(|port, _| !members.contains(port));
        let bond = Bond::new(self.card(members[0]), self.card(members[1]))?;
        let slot = Slot::new(Outlet::Bonded(bond, members));
        self.ports.insert(number, slot);
        self.clear(number, true)
    }

    /// The ports of cards that a port number stands for.
    pub fn wires(&self, number: usize) -> Vec<usize> {
        match self.ports.get(&number).map(|slot| &slot.port) {
            Some(Outlet::Bonded(_, members)) => members.to_vec(),
            _ => vec![number],
        }
    }

    /// The link of a port of a card, if it is in use on its own or in a bond.
    pub fn link_of_wire(&self, port: usize) -> Result<Option<Link>> {
        for (&number, slot) in &self.ports {
            let place = self.wires(number).into_iter().position(|it| it == port);
            match (&slot.port, place) {
                (Outlet::Single(single), Some(_)) => return Ok(Some(single.link()?)),
                (Outlet::Bonded(bond, _), Some(place)) => return Ok(Some(bond.links()?[place])),
                (_, None) => {}
            }
        }
        Ok(None)
    }

    pub fn set_member_link(&mut self, member: usize, up: bool) -> Result<()> {
        if let [first, second] = self.wires(member)[..] {
            bail!("port {member} is a bond; name its member {first} or {second}");
        }
        for slot in self.ports.values_mut() {
            if let Outlet::Bonded(bond, members) = &mut slot.port
                && let Some(place) = members.iter().position(|&it| it == member)
            {
                return Ok(bond.set_link(place, up)?);
            }
        }
        bail!("port {member} is in no complete bond; `port stop` takes another port's link down")
    }

    /// `None` unless it is a bond with both members.
    pub fn bond_summary(&self, number: usize) -> Result<Option<BondSummary>> {
        let Some(Slot {
            port: Outlet::Bonded(bond, members),
            tx,
            ..
        }) = self.ports.get(&number)
        else {
            return Ok(None);
        };
        let links = bond.links()?;
        let queues = tx.iter().filter_map(|(&number, queue)| {
            queue.affinity().map(|affinity| BondQueue {
                number,
                home: members[affinity.home],
                current: members[affinity.current],
            })
        });
        Ok(Some(BondSummary {
            members: [0, 1].map(|place| (members[place], links[place])),
            queues: queues.collect(),
        }))
    }
}
