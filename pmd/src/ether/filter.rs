//! The receive mode of a port: which destination addresses and VLANs it accepts.

use std::collections::BTreeSet;
use std::fmt;

use super::{MacAddress, PortConfig};

/// Whether promiscuous or all-multicast mode is in effect.
///
/// It displays as `disabled` or `enabled`, or as a sentence with the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RxModeStatus {
    /// The mode was not asked for.
    Off,
    /// The mode was asked for, and the card applies it.
    On,
    /// The mode was asked for on a virtual function, where it has no effect unless the host has run
    /// `ip link set DEV vf N trust on`.
    ///
    /// A trusted function reports this too, because it cannot tell. The host's driver keeps the
    /// trust to itself, and the card accepts the request and reads it back either way.
    Unconfirmed,
    /// Firmware refused the mode when the port started, as it may if someone else owns the port.
    Refused,
}

impl RxModeStatus {
    pub(crate) fn new(on: bool, virtual_function: bool) -> RxModeStatus {
        match (on, virtual_function) {
            (false, _) => RxModeStatus::Off,
            (true, false) => RxModeStatus::On,
            (true, true) => RxModeStatus::Unconfirmed,
        }
    }
}

impl fmt::Display for RxModeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            RxModeStatus::Off => "disabled",
            RxModeStatus::On => "enabled",
            RxModeStatus::Refused => "refused by firmware; ask the owner of the port to allow it",
            RxModeStatus::Unconfirmed => {
                "enabled but unconfirmed: on a virtual function it has no effect unless the host \
                 has run `ip link set DEV vf N trust on`"
            }
        })
    }
}

/// What a port accepts besides broadcasts and frames for its own address. It is kept over a stop.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filters {
    pub unicast: BTreeSet<MacAddress>,
    pub multicast: BTreeSet<MacAddress>,
    pub all_multicast: bool,
    pub vlan_filter: bool,
    pub vlans: BTreeSet<u16>,
}

impl Filters {
    pub const MAX_UNICAST: usize = 127;
    pub const MAX_MULTICAST: usize = 1024;
    pub const MAX_VLAN: u16 = 4095;
}

/// Everything that decides whether a running port accepts a frame. It is what Linux hands a driver
/// in `ndo_set_rx_mode`.
#[derive(Clone)]
pub(crate) struct RxMode {
    pub address: MacAddress,
    pub promiscuous: bool,
    pub filters: Filters,
}

impl RxMode {
    pub fn new(config: &PortConfig, address: MacAddress, filters: &Filters) -> RxMode {
        RxMode {
            address,
            promiscuous: config.promiscuous,
            filters: filters.clone(),
        }
    }

    /// The unicast addresses, starting with the port's own.
    pub fn unicast(&self) -> Vec<MacAddress> {
        starting_with(self.address, &self.filters.unicast)
    }

    /// The multicast addresses, starting with the broadcast address.
    pub fn multicast(&self) -> Vec<MacAddress> {
        starting_with(MacAddress::BROADCAST, &self.filters.multicast)
    }

    /// Edits a copy of the mode and has `apply` program the card with it. On success the copy
    /// replaces this mode. On failure the card is programmed with this mode again.
    pub fn change<E>(
        &mut self,
        edit: impl FnOnce(&mut RxMode),
        mut apply: impl FnMut(&RxMode) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut edited = self.clone();
        edit(&mut edited);
        match apply(&edited) {
            Ok(()) => *self = edited,
            Err(error) => return apply(self).and(Err(error)),
        }
        Ok(())
    }
}

fn starting_with(first: MacAddress, others: &BTreeSet<MacAddress>) -> Vec<MacAddress> {
    let others = others.iter().copied().filter(|&other| other != first);
    std::iter::once(first).chain(others).collect()
}
