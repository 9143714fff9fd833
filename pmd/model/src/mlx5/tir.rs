//! Choosing a receive queue: TIRs and their tables.

use super::Mlx5;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{
    create_rqt_in, create_tir_in, ethernet, general, modify_rqt_in, modify_tir_in, rqtc, tirc,
};
use super::objects::{Kind, Object, Slab};
use super::software::address::Target;
use crate::ether::frame::{Cast, Headers, TCP, UDP};
use crate::ether::hash::{self, Toeplitz};
use crate::ether::tunnel::Tunnel;
use crate::layout::be32;

/// Bits of `selected_fields`.
const SOURCE_IP: u32 = 1;
const DESTINATION_IP: u32 = 2;
const SOURCE_PORT: u32 = 4;
const DESTINATION_PORT: u32 = 8;
const SECURITY_INDEX: u32 = 16;
/// Encapsulating security payload and authentication header.
const ESP: u8 = 50;
const AH: u8 = 51;

/// Bits of `self_lb_block`. Despite its name, a set bit lets the function's own frames in: Linux
/// sets the first for its loopback test, and clears both for normal traffic.
const LOOP_UNICAST: u32 = 1;
const LOOP_MULTICAST: u32 = 2;

pub struct Rqt {
    max_size: u32,
    queues: Vec<u32>,
}

enum Function {
    None,
    InvertedXor8,
    Toeplitz(Toeplitz),
}

struct Hashing {
    function: Function,
    symmetric: bool,
    /// Whether the selected fields are those inside a tunnel.
    inner: bool,
    v6: bool,
    protocol: u8,
    fields: u32,
}

pub struct Tir {
    /// An RQ or an RQT.
    target: Object,
    hashing: Hashing,
    transport_domain: u32,
    loops: u32,
}

/// The queue for a frame, and the hash as its completion reports it.
#[derive(Clone, Copy, Default)]
pub struct Pick {
    pub rqn: u32,
    pub hash: u32,
    pub ip_type: u32,
    pub l4_type: u32,
}

impl Hashing {
    fn read(context: &[u8]) -> Outcome<Hashing> {
        // The selector of inner fields follows that of the outer ones.
        let inner = tirc::rx_hash_field_selector_inner.is_set(context);
        if inner && tirc::selected_fields.is_set(context) {
            return Err(not_modelled(
                "hashing outer and inner fields at once".into(),
            ));
        }
        let selector = &context[if inner { 4 } else { 0 }..];
        let (code, fields) = (
            tirc::rx_hash_fn.get(context),
            tirc::selected_fields.get(selector),
        );
        ensure!(code <= 2, BadParameter, "there is no hash function {code}");
        ensure!(
            fields < 2 * SECURITY_INDEX,
            BadParameter,
            "there are no hash fields {fields:#x}"
        );
        Ok(Hashing {
            function: match code {
                0 => Function::None,
                1 => Function::InvertedXor8,
                _ => Function::Toeplitz(Toeplitz::new(tirc::rx_hash_toeplitz_key.bytes(context))),
            },
            symmetric: tirc::rx_hash_symmetric.is_set(context),
            inner,
            v6: tirc::l3_prot_type.is_set(selector),
            protocol: if tirc::l4_prot_type.is_set(selector) {
                UDP
            } else {
                TCP
            },
            fields,
        })
    }

    /// Hashes those selected fields that the frame has.
    #[inline]
    fn apply(&self, frame: &[u8], headers: &Headers) -> Pick {
        let mut pick = Pick::default();
        let ip = headers
            .ip
            .as_ref()
            .filter(|ip| ip.v6 == self.v6 && self.fields != 0);
        let Some(ip) = ip.filter(|_| !matches!(self.function, Function::None)) else {
            return pick;
        };
        let (mut input, mut len) = ([0; hash::MAX_INPUT], 0);
        let mut add = |pair: &[u8], first: u32, second: u32| {
            let half = pair.len() / 2;
            let start = if self.fields & first != 0 { 0 } else { half };
            let chosen = &pair[start..if self.fields & second != 0 {
                pair.len()
            } else {
                half
            }];
            let room = &mut input[len..len + chosen.len()];
            room.copy_from_slice(chosen);
            if self.symmetric && first != second && chosen.len() == pair.len() {
                hash::make_symmetric(room);
            }
            len += chosen.len();
            !chosen.is_empty()
        };
        if add(&frame[ip.addresses()], SOURCE_IP, DESTINATION_IP) {
            pick.ip_type = if ip.v6 { 2 } else { 1 };
        }
        let payload = &frame[ip.payload..ip.end];
        if ip.has_ports
            && ip.protocol == self.protocol
            && add(&payload[..4], SOURCE_PORT, DESTINATION_PORT)
        {
            pick.l4_type = if ip.protocol == TCP { 1 } else { 2 };
        } else if matches!(ip.protocol, ESP | AH) && !ip.fragment && payload.len() >= 8 {
            let index = if ip.protocol == ESP {
                &payload[..4]
            } else {
                &payload[4..8]
            };
            pick.l4_type = if add(index, SECURITY_INDEX, SECURITY_INDEX) {
                3
            } else {
                0
            };
        }
        pick.hash = match &self.function {
            Function::Toeplitz(toeplitz) => toeplitz.hash(&input[..len]),
            _ => hash::inverted_xor8(&input[..len]),
        };
        pick
    }
}

impl Tir {
    #[inline]
    pub fn pick(
        &self,
        rqts: &Slab<Rqt>,
        frame: &[u8],
        headers: &Headers,
        vxlan_ports: &[u16],
    ) -> Option<Pick> {
        let pick = if self.hashing.inner {
            let inner = headers
                .ip
                .and_then(|ip| Tunnel::find(frame, &ip, vxlan_ports)?.inner(frame));
            inner.map_or_else(Pick::default, |inner| {
                self.hashing.apply(inner.bytes, &inner.headers)
            })
        } else {
            self.hashing.apply(frame, headers)
        };
        let rqn = match self.target {
            (Kind::Rq, rqn) => rqn,
            (_, rqtn) => rqts
                .get(rqtn)
                .map(|rqt| rqt.queues[pick.hash as usize & (rqt.queues.len() - 1)])?,
        };
        Some(Pick { rqn, ..pick })
    }

    /// Whether it refuses the function's own frame. Only its own transport domain can be blocked.
    pub fn blocks(&self, sender: Option<u32>, cast: Cast) -> bool {
        let bit = if cast == Cast::Unicast {
            LOOP_UNICAST
        } else {
            LOOP_MULTICAST
        };
        sender == Some(self.transport_domain) && self.loops & bit == 0
    }

    pub fn may_echo(&self, sender: Option<u32>) -> bool {
        !self.blocks(sender, Cast::Unicast) || !self.blocks(sender, Cast::Multicast)
    }
}

/// Reads the queue list of CREATE_RQT or MODIFY_RQT.
fn read_queues(call: &Call, max_size: u32) -> Outcome<(Vec<u32>, Vec<Object>)> {
    let size = rqtc::rqt_actual_size.at(create_rqt_in::ctx).get(call.input);
    ensure!(
        size.is_power_of_two() && size <= max_size,
        BadParameter,
        "the size is {size}, not a power of two up to {max_size}"
    );
    let queues: Vec<u32> = call
        .list(create_rqt_in::SIZE, size as usize, 4)?
        .map(|entry| be32(entry, 0))
        .collect();
    let uses = queues.iter().map(|&rqn| (Kind::Rq, rqn)).collect();
    Ok((queues, uses))
}

impl Mlx5 {
    pub(super) fn create_rqt(&mut self, call: &mut Call) -> Outcome {
        let max_size = rqtc::rqt_max_size.at(create_rqt_in::ctx).get(call.input);
        let limit = 1u32 << self.caps.general(general::log_max_rqt_size);
        ensure!(
            max_size <= limit,
            BadParameter,
            "the table has room for {max_size} queues, and this card for {limit}"
        );
        let (queues, uses) = read_queues(call, max_size)?;
        let rqtn = self.create(call, Kind::Rqt, &uses)?;
        self.live.rqts.insert(rqtn, Rqt { max_size, queues });
        Ok(())
    }

    pub(super) fn modify_rqt(&mut self, call: &mut Call) -> Outcome {
        let rqtn = modify_rqt_in::rqtn.get(call.input);
        let rqt = self.live.rqts.named(Kind::Rqt, rqtn)?;
        if modify_rqt_in::rqn_list.is_set(call.input) {
            let (queues, uses) = read_queues(call, rqt.max_size)?;
            self.live.registry.relink((Kind::Rqt, rqtn), &uses)?;
            rqt.queues = queues;
        }
        Ok(())
    }

    pub(super) fn create_tir(&mut self, call: &mut Call) -> Outcome {
        let context = &call.input[create_tir_in::ctx..];
        let dispatch = tirc::disp_type.get(context);
        ensure!(
            dispatch <= 1,
            BadParameter,
            "there is no dispatch type {dispatch}"
        );
        let tir = Tir {
            target: match dispatch {
                0 => (Kind::Rq, tirc::inline_rqn.get(context)),
                _ => (Kind::Rqt, tirc::indirect_table.get(context)),
            },
            hashing: Hashing::read(context)?,
            transport_domain: tirc::transport_domain.get(context),
            loops: tirc::self_lb_block.get(context),
        };
        let tirn = self.create(
            call,
            Kind::Tir,
            &[tir.target, (Kind::Td, tir.transport_domain)],
        )?;
        self.live.tirs.insert(tirn, tir);
        self.report_icm_address(call, Target::Tir(tirn));
        Ok(())
    }

    pub(super) fn modify_tir(&mut self, call: &mut Call) -> Outcome {
        let tir = self
            .live
            .tirs
            .named(Kind::Tir, modify_tir_in::tirn.get(call.input))?;
        let context = &call.input[modify_tir_in::ctx..];
        // Linux asks whatever the capability says, and cannot open the port if that fails. It
        // only warns that loopback is not prevented, so such a card ignores the request.
        let loopback = modify_tir_in::self_lb_en.is_set(call.input)
            && self.caps.ethernet(ethernet::self_lb_en_modifiable) != 0;
        if modify_tir_in::hash.is_set(call.input) {
            tir.hashing = Hashing::read(context)?;
        }
        if loopback {
            tir.loops = tirc::self_lb_block.get(context);
        }
        Ok(())
    }
}
