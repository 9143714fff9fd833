//! Receive-side scaling (RSS). On ConnectX-3, an RSS QP distributes frames over a range of other
//! QPs.

use super::layout::qp_context as context;
use crate::ether::frame::{Headers, TCP};
use crate::ether::hash::{MAX_INPUT, Toeplitz};

pub const LOG_MAX_RANGE: u32 = 8;
const XOR: u32 = 0;
const TOEPLITZ: u32 = 1;

/// The header fields that are hashed for one IP version.
#[derive(Clone, Copy)]
struct Fields {
    addresses: bool,
    tcp: bool,
    udp: bool,
}

pub struct Rss {
    base: u32,
    udp_base: u32,
    /// The QP for frames that have none of the hashed fields.
    default: u32,
    mask: u32,
    /// The fields for IPv4, then those for IPv6.
    fields: [Fields; 2],
    toeplitz: Option<Toeplitz>,
}

impl Rss {
    pub fn new(qp: &[u8]) -> Result<Rss, String> {
        let log_size = context::log_rss_size.get(qp);
        if log_size > LOG_MAX_RANGE {
            return Err(format!("an RSS range of 2^{log_size} QPs is too large"));
        }
        let rss = Rss {
            base: context::rss_base.get(qp),
            udp_base: context::rss_udp_base.get(qp),
            default: context::rss_default.get(qp),
            mask: (1 << log_size) - 1,
            fields: [
                [
                    context::rss_ipv4,
                    context::rss_tcp_ipv4,
                    context::rss_udp_ipv4,
                ],
                [
                    context::rss_ipv6,
                    context::rss_tcp_ipv6,
                    context::rss_udp_ipv6,
                ],
            ]
            .map(|[addresses, tcp, udp]| Fields {
                addresses: addresses.is_set(qp),
                tcp: tcp.is_set(qp),
                udp: udp.is_set(qp),
            }),
            toeplitz: match context::rss_function.get(qp) {
                XOR => None,
                TOEPLITZ => Some(Toeplitz::new(context::rss_key.bytes(qp))),
                other => return Err(format!("there is no hash function {other}")),
            },
        };
        if (rss.base | rss.udp_base) & rss.mask != 0 {
            return Err("its RSS range does not start at a multiple of its size".to_owned());
        }
        if rss.udp_base == 0 && rss.fields.iter().any(|fields| fields.udp) {
            return Err("it hashes UDP, but names no first QP for it".to_owned());
        }
        Ok(rss)
    }

    /// Returns the QPN that receives a frame, and the frame's hash.
    #[inline]
    pub fn select_qp(&self, frame: &[u8], headers: &Headers) -> (u32, u32) {
        let Some(ip) = &headers.ip else {
            return (self.default, 0);
        };
        let fields = self.fields[usize::from(ip.v6)];
        let (mut input, mut len, mut base) = ([0; MAX_INPUT], 0, self.base);
        if fields.addresses {
            len = ip.addresses().len();
            input[..len].copy_from_slice(&frame[ip.addresses()]);
        }
        let tcp = ip.protocol == TCP;
        if ip.has_ports && if tcp { fields.tcp } else { fields.udp } {
            input[len..len + 4].copy_from_slice(&frame[ip.payload..ip.payload + 4]);
            len += 4;
            if !tcp {
                base = self.udp_base;
            }
        }
        if len == 0 {
            return (self.default, 0);
        }
        let hash = match &self.toeplitz {
            Some(toeplitz) => toeplitz.hash(&input[..len]),
            // No driver shows how a card computes its XOR hash, so this is an assumption.
            None => input.iter().fold(0, |hash, byte| hash ^ byte).into(),
        };
        (base + (hash & self.mask), hash)
    }
}
