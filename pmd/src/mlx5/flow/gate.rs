//! Which VLANs and destination addresses are received. The vport and the tables must both agree.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::Level;
use super::table::{Group, Table, Target};
use crate::error::{Resource, Result};
use crate::ether::{Filters, MacAddress, RxMode, RxModeStatus};
use crate::layout::Value;
use crate::mlx5::backend::Backend;
use crate::mlx5::backend::Object;
use crate::mlx5::layout::port::{LIST_MULTICAST, LIST_UNICAST};
use crate::mlx5::layout::steering::Headers;
use crate::mlx5::{l2_table, vport};

/// Places in the group of addresses. While the port's own changes it has two.
const UNICAST: Range<u32> = 0..Filters::MAX_UNICAST as u32 + 2;
const MULTICAST: Range<u32> = UNICAST.end..UNICAST.end + Filters::MAX_MULTICAST as u32 + 1;
const VLANS: u32 = Filters::MAX_VLAN as u32 + 1;
const GROUP_BIT: [u8; 6] = [1, 0, 0, 0, 0, 0];

/// What one entry lets through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    Everything,
    AnyVlan,
    Untagged,
    Vlan(u16),
    Address(MacAddress),
    AllMulticast,
}

struct Opening {
    /// The entry, and for a unicast address the claim on it.
    objects: Vec<Object>,
    /// Its place in its group.
    nth: u32,
}

pub(super) struct Gate {
    open: BTreeMap<Pass, Opening>,
    /// What the vport was last told.
    lists: BTreeMap<u8, Vec<MacAddress>>,
    modes: Option<(bool, bool)>,
    tagged: Option<Group>,
    exact: Group,
    vlans: Table,
    addresses: Table,
    next: Table,
    backend: Arc<dyn Backend>,
}

fn to(dmac: [u8; 6]) -> Headers {
    Headers {
        dmac,
        ..Headers::ZERO
    }
}

fn tagged(first_vid: u16) -> Headers {
    Headers {
        cvlan_tag: true,
        first_vid,
        ..Headers::ZERO
    }
}

fn passes(rx_mode: &RxMode) -> BTreeSet<Pass> {
    let filters = &rx_mode.filters;
    let addresses = rx_mode.unicast().into_iter().chain(rx_mode.multicast());
    let mut passes: BTreeSet<_> = addresses.map(Pass::Address).collect();
    passes.extend(rx_mode.promiscuous.then_some(Pass::Everything));
    passes.extend(filters.all_multicast.then_some(Pass::AllMulticast));
    if filters.vlan_filter {
        passes.insert(Pass::Untagged);
        passes.extend(filters.vlans.iter().copied().map(Pass::Vlan));
    } else {
        passes.insert(Pass::AnyVlan);
    }
    passes
}

impl Gate {
    /// A gate before `next` that lets nothing through yet.
    pub fn create(backend: &Arc<dyn Backend>, next: Table) -> Result<Gate> {
        let addresses = Table::create(backend, Level::Addresses, MULTICAST.end + 1)?;
        Ok(Gate {
            open: BTreeMap::new(),
            lists: BTreeMap::new(),
            modes: None,
            tagged: None,
            exact: addresses.group(0..MULTICAST.end, to([0xff; 6]))?,
            vlans: Table::create(backend, Level::Vlans, 3 + VLANS)?,
            addresses,
            next,
            backend: backend.clone(),
        })
    }

    pub fn connect(&self) -> Result<()> {
        self.vlans.make_root()
    }

    /// Sends the commands that are still needed, so it also repairs what a failed call left.
    pub fn enforce(&mut self, rx_mode: &RxMode) -> Result<()> {
        let wanted = passes(rx_mode);
        for &pass in &wanted {
            if !self.open.contains_key(&pass) {
                let opening = self.opening(pass)?;
                self.open.insert(pass, opening);
            }
        }
        self.tell_vport(rx_mode)?;
        let open = self.open.keys().copied();
        let unwanted: Vec<_> = open.filter(|pass| !wanted.contains(pass)).collect();
        unwanted.into_iter().try_for_each(|pass| self.close(pass))
    }

    fn opening(&mut self, pass: Pass) -> Result<Opening> {
        let (next, addresses) = (Target::Table(&self.next), Target::Table(&self.addresses));
        let any = Headers::ZERO;
        let entry = match pass {
            Pass::Everything => self.vlans.lone_entry(0, any, any, next),
            Pass::AnyVlan => self.vlans.lone_entry(1, any, any, addresses),
            Pass::Untagged => {
                let tags = Headers {
                    svlan_tag: true,
                    ..tagged(0)
                };
                self.vlans.lone_entry(2, tags, any, addresses)
            }
            Pass::Vlan(id) => {
                let group = match &mut self.tagged {
                    Some(group) => group,
                    none => none.insert(self.vlans.group(3..3 + VLANS, tagged(!0))?),
                };
                group.entry(id.into(), tagged(id), addresses)
            }
            Pass::AllMulticast => {
                let bit = to(GROUP_BIT);
                self.addresses.lone_entry(MULTICAST.end, bit, bit, next)
            }
            Pass::Address(address) => return self.open_address(address),
        };
        let objects = vec![entry?];
        Ok(Opening { objects, nth: 0 })
    }

    fn open_address(&self, address: MacAddress) -> Result<Opening> {
        let taken = self
            .open
            .iter()
            .filter_map(|(pass, opening)| matches!(pass, Pass::Address(_)).then_some(opening.nth));
        let taken: BTreeSet<_> = taken.collect();
        let unicast = address.is_unicast();
        let mut places = if unicast { UNICAST } else { MULTICAST };
        let Some(nth) = places.find(|nth| !taken.contains(nth)) else {
            let what = "the table of addresses is full";
            let resource = if unicast {
                Resource::UnicastAddresses
            } else {
                Resource::MulticastAddresses
            };
            return Err(self.backend.exhausted(resource, what));
        };
        let next = Target::Table(&self.next);
        let mut objects = vec![self.exact.entry(nth, to(address.0), next)?];
        if unicast {
            objects.extend(l2_table::add_entry(&self.backend, nth, address)?);
        }
        Ok(Opening { objects, nth })
    }

    fn close(&mut self, pass: Pass) -> Result<()> {
        let Some(opening) = self.open.get_mut(&pass) else {
            return Ok(());
        };
        opening.objects[0].destroy()?;
        // Without its entry it is closed, whatever becomes of the claim.
        let mut closed = self
            .open
            .remove(&pass)
            .into_iter()
            .flat_map(|open| open.objects);
        closed.try_for_each(|mut object| object.destroy())
    }

    fn tell_vport(&mut self, rx_mode: &RxMode) -> Result<()> {
        for (list, addresses) in [
            (LIST_UNICAST, rx_mode.unicast()),
            (LIST_MULTICAST, rx_mode.multicast()),
        ] {
            if self.lists.get(&list) != Some(&addresses) {
                vport::set_addresses(&self.backend, list, &addresses)?;
                self.lists.insert(list, addresses);
            }
        }
        let modes = (rx_mode.promiscuous, rx_mode.filters.all_multicast);
        if self.modes != Some(modes) {
            vport::set_promiscuous(&self.backend, modes.0, modes.1)?;
            let before = self.modes.replace(modes).unwrap_or_default();
            self.warn_if_unconfirmed("promiscuous", modes.0 && !before.0);
            self.warn_if_unconfirmed("all-multicast", modes.1 && !before.1);
        }
        Ok(())
    }

    fn warn_if_unconfirmed(&self, mode: &str, turned_on: bool) {
        let virtual_function = !self.backend.caps().general.vport_group_manager;
        let status = RxModeStatus::new(turned_on, virtual_function);
        if status == RxModeStatus::Unconfirmed {
            let name = self.backend.name();
            log_warn!("{name}: {mode} mode is {status}");
        }
    }
}
