//! A pattern, reduced to the bits that a card's parser finds in a frame.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::item::{Field, FieldValue, Header, Item, Mask, Test};
use crate::error::{Error, Result};

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
const CUSTOMER_TAG: u16 = 0x8100;
const SERVICE_TAG: u16 = 0x88a8;
const VXLAN_PORT: u16 = 4789;

/// The frame itself, or the one in its tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Outer,
    Inner,
}

/// Something that a parser finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    SourceMac,
    DestinationMac,
    /// Whether the first tag is one of 802.1Q, or one of 802.1ad.
    CustomerTag,
    ServiceTag,
    Tci,
    /// The type after the tags.
    EtherType,
    /// An IPv4 address takes the low bits.
    SourceIp,
    DestinationIp,
    TrafficClass,
    HopLimit,
    Protocol,
    Fragment,
    TcpSource,
    TcpDestination,
    TcpFlags,
    UdpSource,
    UdpDestination,
    Vni,
}

/// The value has no bit outside the mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bits {
    pub value: u128,
    pub mask: u128,
}

fn ones(width: u32) -> u128 {
    u128::MAX.checked_shr(128 - width).unwrap_or(0)
}

impl Bits {
    fn whole(value: impl Into<u128>, width: u32) -> Bits {
        let (value, mask) = (value.into(), ones(width));
        Bits { value, mask }
    }

    fn agrees_with(self, other: Bits) -> bool {
        (self.value ^ other.value) & self.mask & other.mask == 0
    }
}

/// The part that holds a field, the field's width, and its lowest bit there.
fn locate(header: Header, field: Field) -> Option<(Part, u32, u32)> {
    use Header::*;
    Some(match (header, field) {
        (Ethernet, Field::Source) => (Part::SourceMac, 48, 0),
        (Ethernet, Field::Destination) => (Part::DestinationMac, 48, 0),
        (Ethernet | Vlan, Field::EtherType) => (Part::EtherType, 16, 0),
        (Vlan, Field::VlanTci) => (Part::Tci, 16, 0),
        (Vlan, Field::VlanPriority) => (Part::Tci, 3, 13),
        (Vlan, Field::VlanId) => (Part::Tci, 12, 0),
        (Ipv4, Field::Source) => (Part::SourceIp, 32, 0),
        (Ipv4, Field::Destination) => (Part::DestinationIp, 32, 0),
        (Ipv6, Field::Source) => (Part::SourceIp, 128, 0),
        (Ipv6, Field::Destination) => (Part::DestinationIp, 128, 0),
        (Ipv4 | Ipv6, Field::TrafficClass) => (Part::TrafficClass, 8, 0),
        (Ipv4 | Ipv6, Field::Protocol) => (Part::Protocol, 8, 0),
        (Ipv4 | Ipv6, Field::HopLimit) => (Part::HopLimit, 8, 0),
        (Tcp, Field::Source) => (Part::TcpSource, 16, 0),
        (Tcp, Field::Destination) => (Part::TcpDestination, 16, 0),
        (Tcp, Field::TcpFlags) => (Part::TcpFlags, 8, 0),
        (Udp, Field::Source) => (Part::UdpSource, 16, 0),
        (Udp, Field::Destination) => (Part::UdpDestination, 16, 0),
        (Vxlan, Field::Vni) => (Part::Vni, 24, 0),
        _ => return None,
    })
}

#[inline(always)]
fn resolve(header: Header, test: Test) -> Result<(Part, Bits)> {
    let (field, value, mask) = test;
    let Some((part, width, shift)) = locate(header, field) else {
        return Err(invalid(format_args!(
            "the {header} item has no {field} field"
        )));
    };
    let (all, is_address) = (
        ones(width),
        matches!(field, Field::Source | Field::Destination),
    );
    let fits = |one: FieldValue| {
        let FieldValue { bits, address_of } = one;
        bits <= all && address_of.is_none_or(|of| of == header && is_address)
    };
    let mask = match mask {
        Mask::Whole => all,
        Mask::Bits(mask) if fits(mask) => mask.bits,
        Mask::Bits(mask) => return Err(misfit(header, field, width, mask)),
        Mask::Prefix(len) if len <= width => all & !ones(width - len),
        Mask::Prefix(len) => {
            return Err(invalid(format_args!(
                "the {header} {field} has {width} bits, too few for a prefix of {len}"
            )));
        }
    };
    if !fits(value) {
        return Err(misfit(header, field, width, value));
    }
    let (value, mask) = ((value.bits & mask) << shift, mask << shift);
    Ok((part, Bits { value, mask }))
}

#[cold]
fn invalid(what: fmt::Arguments) -> Error {
    Error::invalid(what.to_string())
}

#[cold]
fn misfit(header: Header, field: Field, width: u32, value: FieldValue) -> Error {
    let FieldValue { bits, address_of } = value;
    Error::invalid(match address_of {
        Some(other) => format!("the {header} {field} cannot be an {other} address"),
        None => format!("the {header} {field} has {width} bits, too few for {bits:#x}"),
    })
}

/// Only the Ethernet and VLAN items may be left out.
fn check_order(previous: Option<Header>, header: Header) -> Result<()> {
    use Header::*;
    let (fits, place) = match header {
        Ethernet => (
            matches!(previous, None | Some(Vxlan)),
            "first, or after VXLAN",
        ),
        Vlan => (
            matches!(previous, None | Some(Vxlan | Ethernet)),
            "after Ethernet, and only once",
        ),
        Ipv4 | Ipv6 => (
            matches!(previous, None | Some(Vxlan | Ethernet | Vlan)),
            "after Ethernet or VLAN",
        ),
        Tcp | Udp => (matches!(previous, Some(Ipv4 | Ipv6)), "after IPv4 or IPv6"),
        Vxlan => (previous == Some(Udp), "after UDP"),
    };
    fits.then_some(())
        .ok_or_else(|| Error::invalid(format!("the {header} item must come {place}")))
}

#[cold]
fn contradiction(header: Header, part: Part) -> Error {
    Error::invalid(match (header, part) {
        (Header::Vxlan, Part::UdpDestination) => {
            format!("VXLAN is recognised only on UDP port {VXLAN_PORT}")
        }
        _ => format!("the {header} item contradicts the pattern, so nothing can match"),
    })
}

/// What a frame must hold. No mask in it is zero.
#[derive(Clone, Debug)]
pub(crate) struct Match {
    compared: Vec<(Depth, Part, Bits)>,
    /// Where each part is in that list. Past its end, for one that is not compared.
    places: [[u8; Part::Vni as usize + 1]; 2],
}

impl Match {
    pub fn of(pattern: &[Item]) -> Result<Match> {
        let mut matches = Match {
            compared: Vec::with_capacity(8),
            places: [[u8::MAX; _]; 2],
        };
        let (mut depth, mut previous) = (Depth::Outer, None);
        for item in pattern {
            let header = item.header();
            check_order(previous.replace(header), header)?;
            matches.add(depth, item)?;
            if header == Header::Vxlan {
                depth = Depth::Inner;
            }
        }
        Ok(matches)
    }

    fn add(&mut self, depth: Depth, item: &Item) -> Result<()> {
        let header = item.header();
        let service_tag = self.get(depth, Part::ServiceTag).value != 0;
        let mut need = |part, bits| self.require(depth, header, part, bits);
        // What shows that a frame has the header.
        match header {
            Header::Ethernet => {}
            Header::Vlan if service_tag => {}
            Header::Vlan => need(Part::CustomerTag, Bits::whole(true, 1))?,
            Header::Ipv4 => need(Part::EtherType, Bits::whole(IPV4, 16))?,
            Header::Ipv6 => need(Part::EtherType, Bits::whole(IPV6, 16))?,
            Header::Tcp => need(Part::Protocol, Bits::whole(TCP, 8))?,
            Header::Udp => need(Part::Protocol, Bits::whole(UDP, 8))?,
            Header::Vxlan if depth == Depth::Inner => {
                let what = "a pattern can have only one VXLAN item";
                return Err(Error::invalid(what));
            }
            Header::Vxlan => {
                need(Part::UdpDestination, Bits::whole(VXLAN_PORT, 16))?;
                need(Part::Fragment, Bits::whole(false, 1))?;
            }
        }
        for test in item.tests() {
            let (part, bits) = resolve(header, test)?;
            if bits.mask == 0 {
                continue;
            }
            let is = |tag| part == Part::EtherType && bits == Bits::whole(tag, 16);
            let (customer, service) = (is(CUSTOMER_TAG), is(SERVICE_TAG));
            match (header, part) {
                (Header::Vlan, _) if customer || service => {
                    let what = "a pattern cannot ask for a second VLAN tag";
                    return Err(Error::invalid(what));
                }
                // A parser skips tags, but this field means the type right after the addresses.
                (Header::Ethernet, Part::EtherType) => {
                    need(Part::CustomerTag, Bits::whole(customer, 1))?;
                    need(Part::ServiceTag, Bits::whole(service, 1))?;
                }
                // A fragment shows no ports, and must not pass for one whose ports are zero.
                (Header::Tcp | Header::Udp, _) => need(Part::Fragment, Bits::whole(false, 1))?,
                _ => {}
            }
            if !(customer || service) {
                need(part, bits)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn require(&mut self, depth: Depth, header: Header, part: Part, bits: Bits) -> Result<()> {
        let place = &mut self.places[depth as usize][part as usize];
        match self.compared.get_mut(usize::from(*place)) {
            None => {
                *place = self.compared.len() as u8;
                self.compared.push((depth, part, bits));
            }
            Some((_, _, known)) if known.agrees_with(bits) => {
                known.value |= bits.value;
                known.mask |= bits.mask;
            }
            Some(_) => return Err(contradiction(header, part)),
        }
        Ok(())
    }

    /// All zeroes for a part that is not compared.
    #[inline(always)]
    pub fn get(&self, depth: Depth, part: Part) -> Bits {
        let place = self.places[depth as usize][part as usize];
        let known = self.compared.get(usize::from(place));
        known.map_or_else(Bits::default, |known| known.2)
    }

    /// How many parts are compared.
    pub fn parts(&self) -> usize {
        self.compared.len()
    }

    pub fn mask(&self) -> MatchMask {
        let parts = self.compared.iter();
        let mut parts = Vec::from_iter(parts.map(|&(depth, part, bits)| (depth, part, bits.mask)));
        parts.sort_unstable();
        MatchMask(parts.into())
    }

    /// False only if no frame can match both.
    pub fn overlaps(&self, other: &Match) -> bool {
        let mut parts = self.compared.iter();
        parts.all(|&(depth, part, bits)| bits.agrees_with(other.get(depth, part)))
    }
}

/// The bits that a [`Match`] compares, without their values. The parts are sorted and none has a
/// mask of zero, so equal masks compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MatchMask(Arc<[(Depth, Part, u128)]>);

impl MatchMask {
    /// Those of its bits that `other` compares too.
    pub fn compared_by(&self, other: &Match) -> MatchMask {
        let common = (self.0.iter())
            .map(|&(depth, part, mask)| (depth, part, mask & other.get(depth, part).mask));
        MatchMask(common.filter(|&(_, _, mask)| mask != 0).collect())
    }

    /// A hash of the values that `matches` requires of these bits.
    pub fn hash_of(&self, matches: &Match) -> u64 {
        let mut hasher = DefaultHasher::new();
        for &(depth, part, mask) in self.0.iter() {
            hasher.write_u128(matches.get(depth, part).value & mask);
        }
        hasher.finish()
    }
}
