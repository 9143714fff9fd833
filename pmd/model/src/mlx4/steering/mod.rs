//! Which QPs a frame is for, in either steering mode.

pub mod b0;
pub mod dmfs;
pub mod target;

use self::b0::Groups;
use self::dmfs::Rules;
use self::target::Target;
use super::tables::Tables;
use crate::ether::frame::Headers;
use crate::icm::command::{Outcome, Status, violation};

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

    pub fn groups(&mut self) -> Outcome<&mut Groups> {
        match self {
            Steering::Groups(groups) => Ok(groups),
            Steering::Rules(_) => Err(violation(Status::BadOpcode, "firmware manages steering")),
        }
    }

    pub fn rules(&mut self) -> Outcome<&mut Rules> {
        match self {
            Steering::Rules(rules) => Ok(rules),
            Steering::Groups(_) => Err(violation(Status::BadOpcode, "steering is in B0 mode")),
        }
    }

    #[inline]
    pub fn find(&self, port: usize, frame: &[u8], headers: &Headers, targets: &mut Vec<Target>) {
        match self {
            Steering::Groups(groups) => targets.extend_from_slice(groups.ports[port].find(frame)),
            Steering::Rules(rules) => rules.find(port, frame, headers, targets),
        }
    }

    /// Linux attaches to the broadcast address last, when it brings an interface up.
    #[inline]
    pub fn takes_broadcasts(&self, port: usize) -> bool {
        self.is_promiscuous(port) || self.owns(port, [0xff; 6])
    }

    /// Whether something takes the unicast frames that match nothing else.
    pub fn is_promiscuous(&self, port: usize) -> bool {
        match self {
            Steering::Groups(groups) => groups.ports[port].is_promiscuous(),
            Steering::Rules(rules) => rules.of_port(port).any(|rule| rule.takes_all()),
        }
    }

    /// Whether this very address is steered to a QP.
    pub fn owns(&self, port: usize, address: [u8; 6]) -> bool {
        match self {
            Steering::Groups(groups) => groups.ports[port].addresses.contains_key(&address),
            Steering::Rules(rules) => rules.of_port(port).any(|rule| rule.names(address)),
        }
    }

    pub fn leftovers(&self) -> Vec<String> {
        match self {
            Steering::Groups(groups) => groups.leftovers(),
            Steering::Rules(rules) => rules.leftovers(),
        }
    }
}
