//! B0 steering: a chained hash table of groups that the driver maintains, and default groups.
//!
//! A frame goes to the members of the group for its destination address. It goes to a default group
//! only if there is no such group, so a promiscuous QP has to join every other group too.

use std::collections::BTreeMap;

use super::destination::Destination;
use crate::icm::command::{Command, CommandResult, ensure, not_modelled, reject_reserved_bits};
use crate::icm::space::Icm;
use crate::iommu::dma::Dma;
use crate::layout::array;
use crate::mlx4::caps::PORTS;
use crate::mlx4::eth_port::port_index;
use crate::mlx4::layout::{group, member};
use crate::mlx4::tables::Table;

const ETHERNET: u32 = 1;
/// Marks unicast, both in the eighth byte of a GID and in the modifier that selects a default
/// group.
const UNICAST: u8 = 2;
const GID_PORT: usize = 5;
const GID_ADDRESS: usize = 10;

/// The groups that the frames of one port can reach, by destination address.
#[derive(Default)]
pub struct PortGroups {
    pub addresses: BTreeMap<[u8; 6], Vec<Destination>>,
    /// The members of the default groups for unicast and for multicast.
    defaults: [Vec<Destination>; 2],
}

impl PortGroups {
    #[inline]
    pub fn find(&self, frame: &[u8]) -> &[Destination] {
        let members = self.addresses.get(&array::<6>(frame, 0));
        members.unwrap_or(&self.defaults[usize::from(frame[0] & 1)])
    }

    pub fn is_promiscuous(&self) -> bool {
        !self.defaults[0].is_empty()
    }
}

/// The multicast group (MCG) table, as the driver has written it.
pub struct Groups {
    table: Table,
    buckets: u32,
    entries: BTreeMap<u32, Vec<u8>>,
    pub ports: [PortGroups; PORTS],
}

fn members(entry: &[u8]) -> Vec<Destination> {
    let words = entry[group::SIZE..].chunks(member::SIZE);
    let destination = |word: &[u8]| Destination {
        qpn: member::qpn.get(word),
        blocks_loopback: member::blocks_loopback.is_set(word),
        hash: 0,
    };
    let count = group::members.get(entry) as usize;
    words.take(count).map(destination).collect()
}

/// Builds the GID under which the card looks up a MAC address on a port.
fn gid(port: usize, address: [u8; 6]) -> [u8; 16] {
    let mut gid = [0; 16];
    gid[GID_PORT] = port as u8 + 1;
    gid[7] = if address[0] & 1 == 0 { UNICAST } else { 0 };
    gid[GID_ADDRESS..].copy_from_slice(&address);
    gid
}

impl Groups {
    pub fn new(table: Table, buckets: u32) -> Groups {
        Groups {
            table,
            buckets,
            entries: BTreeMap::new(),
            ports: Default::default(),
        }
    }

    /// Hashes a GID. The hash function is the model's own, so a driver has to ask with MGID_HASH.
    fn bucket(&self, gid: &[u8]) -> u32 {
        crc32fast::hash(gid) & (self.buckets - 1)
    }

    /// Executes MGID_HASH.
    pub fn hash(&self, dma: Dma, command: &Command) -> CommandResult<u64> {
        if command.op_mod == 0 {
            return Err(not_modelled("the hash for InfiniBand"));
        }
        Ok(self.bucket(&command.input(dma, 16)?).into())
    }

    fn require(&self, icm: &Icm, index: u32) -> CommandResult {
        ensure!(
            index < self.table.count,
            BadIndex,
            "the steering table has no entry {index}"
        );
        icm.require(&self.table.entry_range(index), "its entry")
    }

    /// Executes READ_MCG.
    pub fn read(&self, dma: Dma, icm: &Icm, command: &Command) -> CommandResult {
        self.require(icm, command.in_mod)?;
        let empty = vec![0; self.table.entry as usize];
        command.output(dma, self.entries.get(&command.in_mod).unwrap_or(&empty))
    }

    /// Executes WRITE_MCG, for a table entry or for a default group.
    pub fn write(&mut self, dma: Dma, icm: &Icm, command: &Command) -> CommandResult {
        let entry = command.input(dma, self.table.entry as usize)?;
        reject_reserved_bits(&group::LAYOUT, &entry)?;
        let count = group::members.get(&entry) as usize;
        ensure!(
            group::SIZE + count * member::SIZE <= entry.len(),
            BadParameter,
            "{count} members do not fit an entry"
        );
        if count != 0 && group::protocol.get(&entry) != ETHERNET {
            return Err(not_modelled("a group that is not for Ethernet"));
        }
        if command.op_mod == 1 {
            let port = port_index(command.in_mod >> 16)?;
            let kind = command.in_mod & 0xffff;
            ensure!(
                kind & !u32::from(UNICAST) == 0,
                BadParameter,
                "there is no default group {kind:#x}"
            );
            self.ports[port].defaults[usize::from(kind == 0)] = members(&entry);
            return Ok(());
        }
        self.require(icm, command.in_mod)?;
        let next = group::next.get(&entry);
        ensure!(
            next == 0 || (self.buckets..self.table.count).contains(&next),
            BadParameter,
            "a chain cannot go on at entry {next}"
        );
        self.entries.insert(command.in_mod, entry);
        self.rebuild_port_groups();
        Ok(())
    }

    /// Follows the chain from a GID's bucket to the group with that GID.
    fn look_up(&self, gid: &[u8]) -> Option<&Vec<u8>> {
        let first = self.entries.get(&self.bucket(gid));
        let next = |entry: &&Vec<u8>| match group::next.get(entry) {
            0 => None,
            index => self.entries.get(&index),
        };
        std::iter::successors(first, next)
            .take(self.entries.len())
            .take_while(|entry| group::members.is_set(entry))
            .find(|entry| group::gid.bytes(entry) == gid)
    }

    fn rebuild_port_groups(&mut self) {
        for port in 0..PORTS {
            let group = |entry: &Vec<u8>| {
                let address = array(group::gid.bytes(entry), GID_ADDRESS);
                Some((address, members(self.look_up(&gid(port, address))?)))
            };
            self.ports[port].addresses = self.entries.values().filter_map(group).collect();
        }
    }

    /// Names the groups that frames can still reach. An entry that was unlinked from its chain
    /// keeps its members, but does not count.
    pub fn leftovers(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (number, port) in (1..).zip(&self.ports) {
            let addresses = port.addresses.keys();
            names.extend(addresses.map(|mac| format!("the group of {mac:02x?} on port {number}")));
            if port.defaults.iter().any(|members| !members.is_empty()) {
                names.push(format!("a default group on port {number}"));
            }
        }
        names
    }
}
