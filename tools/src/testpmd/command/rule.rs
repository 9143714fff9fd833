//! Parses flow rules in testpmd's syntax: `ingress pattern eth / ipv4 / udp dst is 4789 / end
//! actions queue index 1 / end`.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Result, bail};
use mlx_pmd::{Action, Field, FieldValue, Header, Item, MacAddress, Rss, RssFields, Rule};

use super::cursor::Cursor;
use super::literals::{hex, number, rss_type};

type Fields = &'static [(&'static str, Field)];

const SOURCE: (&str, Field) = ("src", Field::Source);
const DESTINATION: (&str, Field) = ("dst", Field::Destination);
const PROTOCOL: (&str, Field) = ("proto", Field::Protocol);

#[rustfmt::skip]
const ITEMS: [(&str, Header, Fields); 7] = [
    ("eth", Header::Ethernet, &[SOURCE, DESTINATION, ("type", Field::EtherType)]),
    ("vlan", Header::Vlan, &[("tci", Field::VlanTci), ("pcp", Field::VlanPriority), ("vid", Field::VlanId), ("inner_type", Field::EtherType)]),
    ("ipv4", Header::Ipv4, &[SOURCE, DESTINATION, PROTOCOL, ("tos", Field::TrafficClass), ("ttl", Field::HopLimit)]),
    ("ipv6", Header::Ipv6, &[SOURCE, DESTINATION, PROTOCOL, ("tc", Field::TrafficClass), ("hop", Field::HopLimit)]),
    ("tcp", Header::Tcp, &[SOURCE, DESTINATION, ("flags", Field::TcpFlags)]),
    ("udp", Header::Udp, &[SOURCE, DESTINATION]),
    ("vxlan", Header::Vxlan, &[("vni", Field::Vni)]),
];

/// A rule as it was typed.
#[derive(Clone, Debug, Default)]
pub struct ParsedRule {
    rule: Rule,
    /// Its items and actions, as `flow list` shows them.
    pub description: String,
    /// Whether an `rss` action names its `types`. If not, it takes the port's.
    has_types: bool,
    /// A part of the rule that testpmd's grammar allows but the driver does not support.
    unsupported: Option<&'static str>,
}

impl ParsedRule {
    pub fn rule(&self, port_types: RssFields) -> Result<Rule> {
        if let Some(what) = self.unsupported {
            bail!("{what} is not supported");
        }
        let mut rule = self.rule.clone();
        for action in rule.actions.iter_mut().filter(|_| !self.has_types) {
            if let Action::Rss(rss) = action {
                rss.fields = port_types;
            }
        }
        Ok(rule)
    }
}

pub fn help() -> String {
    let item = |(name, _, fields): (&str, _, Fields)| {
        let fields: Vec<&str> = fields.iter().map(|(name, _)| *name).collect();
        format!("      {name}: {}\n", fields.join(" "))
    };
    format!(
        "\n  <rule> is: [priority N] ingress pattern ITEM / ... / end actions ACTION / ... / end\n  \
         An item is a header, and any of its fields with `is V`, `spec V`, `mask V` or `prefix N`:\n\
         {}  An action is one of:\n      queue index N\n      \
         rss [queues N ... end] [types TYPE ... end] [key HEX] [func symmetric_toeplitz]\n      \
         drop\n      mark id N\n      count",
        ITEMS.map(item).concat()
    )
}

pub fn read(cursor: &mut Cursor) -> Option<ParsedRule> {
    let mut parsed_rule = ParsedRule::default();
    loop {
        match cursor.one_of([
            "ingress", "priority", "group", "egress", "transfer", "pattern",
        ])? {
            "ingress" => {}
            "priority" => parsed_rule.rule.priority = integer(cursor)?,
            "group" if integer::<u32>(cursor)? == 0 => {}
            "group" => parsed_rule.unsupported = Some("a group other than 0"),
            "pattern" => break,
            other => parsed_rule.unsupported = Some(other),
        }
    }
    let mut description = Vec::new();
    while cursor.keyword("end").is_none() {
        let named = |(name, ..): &(&'static str, _, _)| cursor.keyword(name).is_some();
        let (name, header, fields) = ITEMS.into_iter().find(named)?;
        parsed_rule.rule.pattern.push(item(cursor, header, fields)?);
        description.push(name);
    }
    cursor.keyword("actions")?;
    description.push("=>");
    while cursor.keyword("end").is_none() {
        let name = cursor.one_of(["queue", "rss", "drop", "mark", "count"])?;
        let action = match name {
            "queue" => Action::Queue(cursor.keyword("index").and_then(|_| integer(cursor))?),
            "mark" => Action::Mark(cursor.keyword("id").and_then(|_| integer(cursor))?),
            "rss" => Action::Rss(rss(cursor, &mut parsed_rule)?),
            "drop" => Action::Drop,
            _ => Action::Count,
        };
        cursor.keyword("/")?;
        parsed_rule.rule.actions.push(action);
        description.push(name);
    }
    parsed_rule.description = description.join(" ").to_uppercase();
    Some(parsed_rule)
}

fn integer<T: TryFrom<u32>>(cursor: &mut Cursor) -> Option<T> {
    cursor.take("<a number up to 4294967295>", |word| {
        number::<u32>(word)?.try_into().ok()
    })
}

/// What an item says of one field. A later word replaces an earlier one.
#[derive(Clone, Copy, Default)]
struct FieldMatch {
    value: Option<FieldValue>,
    mask: Option<FieldValue>,
    prefix: Option<u32>,
}

/// Reads up to and including the `/`.
fn item(cursor: &mut Cursor, header: Header, fields: Fields) -> Option<Item> {
    let mut matches_by_field = vec![None; fields.len()];
    while cursor.keyword("/").is_none() {
        let index = (fields.iter()).position(|(name, _)| cursor.keyword(name).is_some())?;
        let (field_match, field): (&mut FieldMatch, _) = (
            matches_by_field[index].get_or_insert_default(),
            fields[index].1,
        );
        match cursor.one_of(["is", "spec", "mask", "prefix"])? {
            "is" => {
                *field_match = FieldMatch::default();
                field_match.value = Some(value(cursor, header, field)?);
            }
            "spec" => field_match.value = Some(value(cursor, header, field)?),
            "mask" => {
                (field_match.mask, field_match.prefix) = (Some(value(cursor, header, field)?), None)
            }
            _ => field_match.prefix = Some(integer(cursor)?),
        }
    }
    let mut item = Item::new(header);
    for (&(_, field), field_match) in fields.iter().zip(matches_by_field) {
        let Some(field_match) = field_match else {
            continue;
        };
        let value = field_match.value.unwrap_or(0.into());
        item = match (field_match.prefix, field_match.mask) {
            (Some(len), _) => item.prefix(field, value, len),
            (None, Some(mask)) => item.masked(field, value, mask),
            (None, None) => item.is(field, value),
        };
    }
    Some(item)
}

fn value(cursor: &mut Cursor, header: Header, field: Field) -> Option<FieldValue> {
    fn parsed<T: std::str::FromStr + Into<FieldValue>>(word: &str) -> Option<FieldValue> {
        word.parse::<T>().ok().map(T::into)
    }
    let is_address = matches!(field, Field::Source | Field::Destination);
    match Some(header).filter(|_| is_address) {
        Some(Header::Ethernet) => cursor.take("<an Ethernet address>", parsed::<MacAddress>),
        Some(Header::Ipv4) => cursor.take("<an IPv4 address>", parsed::<Ipv4Addr>),
        Some(Header::Ipv6) => cursor.take("<an IPv6 address>", parsed::<Ipv6Addr>),
        _ => (cursor.take("<a number>", number::<u128>)).map(FieldValue::from),
    }
}

fn rss(cursor: &mut Cursor, parsed_rule: &mut ParsedRule) -> Option<Rss> {
    let mut rss = Rss::from(RssFields::NONE);
    while let Some(part) = cursor.one_of(["queues", "types", "key", "func", "level"]) {
        match part {
            "queues" => {
                while cursor.keyword("end").is_none() {
                    rss.table.push(integer(cursor)?);
                }
            }
            "types" => {
                while cursor.keyword("end").is_none() {
                    rss.fields |= rss_type(cursor)?;
                    parsed_rule.has_types = true;
                }
            }
            "key" => {
                let key = |word| hex(word)?.try_into().ok();
                rss.key = cursor.take("<a key of 80 hexadecimal digits>", key)?;
            }
            "func" => {
                let name = cursor.one_of(["default", "toeplitz", "symmetric_toeplitz"])?;
                rss.symmetric = name == "symmetric_toeplitz";
            }
            _ if integer::<u32>(cursor)? < 2 => {}
            _ => parsed_rule.unsupported = Some("RSS by inner headers"),
        }
    }
    Some(rss)
}
