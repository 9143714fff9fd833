//! Which frames a port takes besides those for its own address.

use std::collections::BTreeSet;

use super::MacAddress;

/// What the application has asked for. It outlives a stop.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filters {
    pub unicast: BTreeSet<MacAddress>,
    pub multicast: BTreeSet<MacAddress>,
    pub all_multicast: bool,
    pub vlan_filter: bool,
    pub vlans: BTreeSet<u16>,
}
