//! Ethernet addresses.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use crate::error::Error;

/// An Ethernet address, written `02:00:00:00:00:01`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// The address of every station.
    pub const BROADCAST: MacAddress = MacAddress([0xff; 6]);

    /// Whether a port can have this address: it is neither a group address nor all zeroes.
    pub fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self.0 != [0; 6]
    }

    /// Whether this is the address of a group, which the broadcast address is too.
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }

    /// A locally administered address, for a virtual function that was given none.
    pub(crate) fn random() -> MacAddress {
        let [a, b, c, d, e, ..] = RandomState::new().hash_one(()).to_le_bytes();
        MacAddress([0x02, a, b, c, d, e])
    }
}

impl FromStr for MacAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let octets = text.trim().split([':', '-']);
        let octets: Option<Vec<u8>> = octets.map(|hex| u8::from_str_radix(hex, 16).ok()).collect();
        let address = octets.and_then(|octets| octets.try_into().ok());
        address.map(MacAddress).ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not an Ethernet address; one looks like 02:00:00:00:00:01"
            ))
        })
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02X}:{b:02X}:{c:02X}:{d:02X}:{e:02X}:{f:02X}")
    }
}
