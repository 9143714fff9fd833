//! Spreading packets over the receive queues. A TIR hashes one kind of packet, so a table sorts
//! the kinds first.

use std::sync::Arc;

use super::table::{Table, Target};
use crate::error::Result;
use crate::ether::{PortConfig, RSS_KEY, RssFields};
use crate::layout::{Layout, Value};
use crate::mlx5::Card;
use crate::mlx5::firmware::Command;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::steering::*;
use crate::mlx5::object::{Needs, Object};

const LEVEL: u8 = 1;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const TCP: u8 = 6;
const UDP: u8 = 17;

pub(in crate::mlx5) struct Spreader {
    _entries: Vec<Object>,
    pub(super) table: Table,
}

fn kind(ethertype: u16, ip_protocol: u8) -> Headers {
    Headers {
        ethertype,
        ip_protocol,
        ..Headers::ZERO
    }
}

impl Spreader {
    pub fn create(card: &Card, queues: &[Arc<Object>], config: &PortConfig) -> Result<Spreader> {
        let common = TirContext {
            transport_domain: card.transport_domain.number,
            self_lb_block: if config.loopback {
                TirContext::ADMIT_OWN_UNICAST
            } else {
                0
            },
            ..TirContext::ZERO
        };
        let rqt = indirection_table(card, queues)?;
        let table = Table::create(&card.firmware, LEVEL, 7)?;
        let mut entries = Vec::new();
        let mut hash = |first: u32, mask, kinds: &[Headers], selected_fields| -> Result<()> {
            let group = table.group(first..first + kinds.len() as u32, mask)?;
            for (nth, &kind) in (0..).zip(kinds) {
                let context = TirContext {
                    disp_type: DISPATCH_INDIRECT,
                    indirect_table: rqt.number,
                    rx_hash_fn: HASH_TOEPLITZ,
                    rx_hash_toeplitz_key: RSS_KEY,
                    hashed: HashFields {
                        ipv6: kind.ethertype == IPV6,
                        udp: kind.ip_protocol == UDP,
                        selected_fields,
                    },
                    ..common
                };
                entries.push(group.entry(nth, kind, Target::Tir(&tir(card, context, &rqt)?))?);
            }
            Ok(())
        };
        if config.rss == RssFields::IpAndPorts {
            let kinds = [
                kind(IPV4, TCP),
                kind(IPV4, UDP),
                kind(IPV6, TCP),
                kind(IPV6, UDP),
            ];
            hash(0, kind(!0, !0), &kinds, HashFields::ADDRESSES_AND_PORTS)?;
        }
        hash(
            4,
            kind(!0, 0),
            &[kind(IPV4, 0), kind(IPV6, 0)],
            HashFields::ADDRESSES,
        )?;

        let direct = TirContext {
            inline_rqn: queues[0].number,
            ..common
        };
        let rest = tir(card, direct, &queues[0])?;
        let group = table.group(6..7, Headers::ZERO)?;
        entries.push(group.entry(0, Headers::ZERO, Target::Tir(&rest))?);
        Ok(Spreader {
            _entries: entries,
            table,
        })
    }
}

fn indirection_table(card: &Card, queues: &[Arc<Object>]) -> Result<Arc<Object>> {
    let facts = &card.firmware.facts;
    let log_limit = facts
        .general
        .log_max_rqt_size
        .min(facts.ethernet.rss_ind_tbl_cap);
    let limit = 1usize << log_limit.min(9);
    if queues.len() > limit {
        return Err(card.firmware.function.unsupported(format!(
            "the card spreads packets over at most {limit} receive queues, not {}",
            queues.len()
        )));
    }
    // The size is a power of two, so other numbers of queues get even shares only from a big table.
    let size = if queues.len().is_power_of_two() {
        queues.len()
    } else {
        limit
    };
    let input = CreateRqtIn {
        max_size: size as u16,
        actual_size: size as u16,
    };
    let slots = queues.iter().cycle().take(size);
    let create = slots.fold(
        Command::new(opcode::CREATE_RQT, &input),
        |command, queue| {
            command.append(
                &RqtEntry {
                    rq_num: queue.number,
                }
                .to_bytes(),
            )
        },
    );
    let needs = Needs::objects(queues);
    Object::create(&card.firmware, &create, opcode::DESTROY_RQT, needs).map(Arc::new)
}

fn tir(card: &Card, ctx: TirContext, target: &Arc<Object>) -> Result<Arc<Object>> {
    let create = Command::new(opcode::CREATE_TIR, &CreateTirIn { ctx });
    let needs = Needs::objects([target, &card.transport_domain]);
    Object::create(&card.firmware, &create, opcode::DESTROY_TIR, needs).map(Arc::new)
}
