//! Receive steering, which finds the QPs for a frame. INIT_HCA selects either [`b0`] or [`dmfs`].

pub mod b0;
pub mod destination;
pub mod dmfs;

use self::b0::Groups;
use self::destination::Destination;
use self::dmfs::Rules;
use super::tables::Tables;
use crate::ether::frame::Headers;
use crate::icm::command::{CommandResult, Status, violation};

pub enum Steering {
    Groups(Box<Groups>),
    Rules(Rules),
}

impl Steering {
    pub fn new(tables: &Tables) -> Steering {
        match tables.buckets {
            Some(buckets) => Steering::Groups(Box::new(Groups::new(tables.steering, buckets))),
            None => Steering::Rules(Rules::new(tables.steering.count)),
        }
    }

    /// Returns the B0 table, or fails the command if the other mode is in force.
    pub fn groups(&mut self) -> CommandResult<&mut Groups> {
        match self {
            Steering::Groups(groups) => Ok(groups),
            Steering::Rules(_) => Err(violation(Status::BadOpcode, "firmware manages steering")),
        }
    }

    /// Returns the DMFS rules, or fails the command if the other mode is in force.
    pub fn rules(&mut self) -> CommandResult<&mut Rules> {
        match self {
            Steering::Rules(rules) => Ok(rules),
            Steering::Groups(_) => Err(violation(Status::BadOpcode, "steering is in B0 mode")),
        }
    }

    #[inline]
    pub fn find(
        &self,
        port: usize,
        frame: &[u8],
        headers: &Headers,
        destinations: &mut Vec<Destination>,
    ) {
        match self {
            Steering::Groups(groups) => {
                destinations.extend_from_slice(groups.ports[port].find(frame))
            }
            Steering::Rules(rules) => rules.find(port, frame, headers, destinations),
        }
    }

    /// Whether broadcasts reach a QP. Linux attaches to the broadcast address last when it brings
    /// an interface up, so this shows that the port is ready for frames.
    #[inline]
    pub fn accepts_broadcast(&self, port: usize) -> bool {
        self.is_promiscuous(port) || self.owns(port, [0xff; 6])
    }

    /// Whether some QP receives the unicast frames that match nothing else.
    pub fn is_promiscuous(&self, port: usize) -> bool {
        match self {
            Steering::Groups(groups) => groups.ports[port].is_promiscuous(),
            Steering::Rules(rules) => rules.of_port(port).any(|rule| rule.is_all_default()),
        }
    }

    /// Whether exactly this address is steered to a QP.
    pub fn owns(&self, port: usize, address: [u8; 6]) -> bool {
        match self {
            Steering::Groups(groups) => groups.ports[port].addresses.contains_key(&address),
            Steering::Rules(rules) => rules.of_port(port).any(|rule| rule.matches_dmac(address)),
        }
    }

    pub fn leftovers(&self) -> Vec<String> {
        match self {
            Steering::Groups(groups) => groups.leftovers(),
            Steering::Rules(rules) => rules.leftovers(),
        }
    }
}
