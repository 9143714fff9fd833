//! How memory is to be registered.

use std::fmt;

use super::Access;

/// A way for page addresses to reach a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// The driver stores them in the card's table itself.
    Direct,
    /// Firmware commands carry them.
    Command,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Method::Direct => "direct",
            Method::Command => "command",
        })
    }
}

/// The settings that [`Card::register`](crate::Card::register) takes. An [`Access`] converts to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionConfig {
    /// What the card may do.
    pub access: Access,
    /// A power of two from 4 KiB to 2 GiB. By default the largest that fits the memory, up to the
    /// first that holds all of it.
    pub page_size: Option<usize>,
    /// By default the cheapest that the card has.
    pub method: Option<Method>,
}

impl From<Access> for RegionConfig {
    fn from(access: Access) -> RegionConfig {
        RegionConfig {
            access,
            ..RegionConfig::default()
        }
    }
}
