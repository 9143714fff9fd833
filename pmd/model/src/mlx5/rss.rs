//! TODO

use super::command::{Outcome, ensure, not_modelled};
use super::layout::tirc;
use crate::ether::frame::{Headers, TCP, UDP};
use crate::ether::hash::{self, Toeplitz};

/// Bits of `selected_fields`.
const SOURCE_IP: u32 = 1;
const DESTINATION_IP: u32 = 2;
const SOURCE_PORT: u32 = 4;
const DESTINATION_PORT: u32 = 8;
const SECURITY_INDEX: u32 = 16;
/// Encapsulating security payload and authentication header.
const ESP: u8 = 50;
const AH: u8 = 51;

enum Function {
    None,
    InvertedXor8,
    Toeplitz(Toeplitz),
}

pub struct Hashing {
    function: Function,
    symmetric: bool,
    /// Whether the selected fields are those inside a tunnel.
    pub inner: bool,
    v6: bool,
    protocol: u8,
    fields: u32,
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
    pub fn read(context: &[u8]) -> Outcome<Hashing> {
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
    pub fn apply(&self, frame: &[u8], headers: &Headers) -> Pick {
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
