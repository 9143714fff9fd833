//! The headers that a send WQE must carry inline, on a card that cannot fetch them in time to pick
//! the frame's priority and path.

use super::wqe::{WqeError, require};
use crate::ether::frame::Headers;
use crate::mlx5::caps::INLINE_BY_VPORT;
use crate::mlx5::cq::{LOCAL_LENGTH_ERR, LOCAL_QP_OP_ERR};
use crate::mlx5::layout::ethernet;
use crate::mlx5::port::qos::Trust;
use crate::mlx5::sq::Sq;
use crate::mlx5::state::Mlx5;

/// An Ethernet header with one tag.
const MIN_INLINE: usize = 18;
/// An Ethernet header and an IPv4 header. A shorter frame holds no IP packet.
const SHORTEST_IP_FRAME: usize = 34;
/// The value of `min_wqe_inline_mode` that stands for the L2 and IP headers.
const INLINE_MODE_IP: u32 = 2;
/// The vendor syndrome that a ConnectX-4 Lx gave for a send without its inline header (netdev list,
/// 2021-01-05, "Re: mlx5 error when the skb linear space is empty").
const MISSING_INLINE_HEADER: u8 = 0x68;

/// Returns the length of a frame's L2 and IP headers, if it has an IP header.
fn ip_headers_len(frame: &[u8]) -> Option<usize> {
    let parsable = frame.len() >= SHORTEST_IP_FRAME;
    Some(parsable.then(|| Headers::parse(frame))?.ip?.payload)
}

/// Fails a WQE that has too few of its frame's bytes inline.
///
/// While the port trusts DSCP, Linux raises the mode from L2 to IP. It then gives that mode to
/// CREATE_SQ, and inlines everything before the transport header.
#[inline]
pub fn check_inline_headers(
    dev: &Mlx5,
    sq: &Sq,
    frame: &[u8],
    inline: usize,
) -> Result<(), WqeError> {
    if !dev.caps.needs_inline_header() {
        return Ok(());
    }
    let (mut needed, mut reason) = (MIN_INLINE, "");
    if dev.port.trust == Trust::Dscp {
        // This is not checked by CREATE_SQ, because Linux creates its new SQs before it changes the
        // trust state.
        require!(
            sq.min_inline_mode >= INLINE_MODE_IP
                || dev.caps.ethernet(ethernet::wqe_inline_mode) != INLINE_BY_VPORT,
            LOCAL_QP_OP_ERR,
            "the SQ's min_wqe_inline_mode is L2, and a port that trusts DSCP needs IP"
        );
        if let Some(len) = ip_headers_len(frame) {
            (needed, reason) = (len, " while its port trusts DSCP");
        }
    }
    if inline < needed.min(frame.len()) {
        let text = format!("it has {inline} inline bytes, and this card needs {needed}{reason}");
        return Err(WqeError {
            vendor: MISSING_INLINE_HEADER,
            ..WqeError::new(LOCAL_LENGTH_ERR, text)
        });
    }
    Ok(())
}
