//! testpmd's names for the packet types that RSS hashes.

use mlx_pmd::RssFields;

/// The values of `<type>` in a command. The first six are single packet types, and the rest are
/// groups.
pub const TYPES: [(&str, RssFields); 12] = [
    ("ipv4", RssFields::IPV4),
    ("ipv4-tcp", RssFields::IPV4_TCP),
    ("ipv4-udp", RssFields::IPV4_UDP),
    ("ipv6", RssFields::IPV6),
    ("ipv6-tcp", RssFields::IPV6_TCP),
    ("ipv6-udp", RssFields::IPV6_UDP),
    ("ip", RssFields::IP),
    ("tcp", RssFields::TCP),
    ("udp", RssFields::UDP),
    ("all", RssFields::ALL),
    ("default", RssFields::ALL),
    ("none", RssFields::NONE),
];

pub fn type_names(fields: RssFields) -> String {
    let kinds = TYPES[..6].iter().filter(|(_, kind)| fields.contains(*kind));
    kinds.map(|(name, _)| format!("  {name}")).collect()
}
