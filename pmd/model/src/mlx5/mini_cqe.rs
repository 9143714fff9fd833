//! The formats of a mini CQE, the eight bytes that describe one frame of a compressed session.
//!
//! ```text
//! byte            0        1        2       3       4         5    6    7
//! hash            RSS hash                        | byte count
//! checksum        checksum        | zero          | byte count
//! flow tag        tag 15:0        | stride index  | tag 23:16 | byte count
//! checksum and    checksum        | stride index  | byte count
//!   stride index
//! header types    types  | zero   | stride index  | byte count
//! ```

use super::caps::Caps;
use super::command::{CommandResult, Status, ensure, violation};
use super::layout::{cqc, cqe, general, mini_cqe};
use crate::layout::Field;
use crate::report::Counters;

pub type MiniCqe = [u8; mini_cqe::SIZE];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MiniFormat {
    Hash,
    Checksum,
    FlowTag,
    ChecksumAndStride,
    HeaderTypes,
}

impl MiniFormat {
    /// Reads the format from the context of a CQ that compresses.
    pub fn parse(context: &[u8], caps: &Caps) -> CommandResult<MiniFormat> {
        use MiniFormat::*;
        let code =
            cqc::mini_cqe_res_format_ext.get(context) << 2 | cqc::mini_cqe_res_format.get(context);
        let (format, capability, carried) = match code {
            0 => return Ok(Hash),
            1 => return Ok(Checksum),
            2 => (FlowTag, general::mini_cqe_resp_flow_tag, "flow tag"),
            3 => (
                ChecksumAndStride,
                general::mini_cqe_resp_stride_index,
                "stride index",
            ),
            4 => (
                HeaderTypes,
                general::mini_cqe_resp_l3_l4_tag,
                "header types",
            ),
            _ => {
                let text = format!("there is no mini CQE format {code}");
                return Err(violation(Status::BadParameter, text));
            }
        };
        ensure!(
            caps.has(capability),
            BadParameter,
            "this card's mini CQEs carry no {carried}"
        );
        Ok(format)
    }

    /// Returns the CQE fields in which the frames of one session may differ under this format only.
    #[inline]
    pub fn varying_fields(self) -> &'static [Field] {
        match self {
            MiniFormat::FlowTag => &[cqe::flow_tag],
            // The hash type follows from the header types.
            MiniFormat::HeaderTypes => &[cqe::hdr_type, cqe::rss_ip_type, cqe::rss_l4_type],
            _ => &[],
        }
    }

    #[inline]
    pub fn has_stride_index(self) -> bool {
        !matches!(self, MiniFormat::Hash | MiniFormat::Checksum)
    }

    /// Makes the mini CQE that stands for a frame's full CQE.
    #[inline]
    pub fn compress(self, entry: &[u8], striding: bool) -> MiniCqe {
        let mut bytes = [0; mini_cqe::SIZE];
        let mini = &mut bytes;
        let byte_count = cqe::byte_cnt.get(entry);
        mini_cqe::byte_cnt.set(mini, byte_count);
        match self {
            MiniFormat::Hash => mini_cqe::rx_hash_result.set(mini, cqe::rss_hash_result.get(entry)),
            MiniFormat::Checksum | MiniFormat::ChecksumAndStride => {
                mini_cqe::checksum.set(mini, cqe::check_sum.get(entry));
            }
            MiniFormat::FlowTag => {
                // The tag takes part of the stride count's place, so DPDK works the count out from
                // the length. The model leaves out all of it.
                if striding {
                    mini_cqe::byte_cnt.set(mini, byte_count & 0xffff);
                }
                let tag = cqe::flow_tag.get(entry);
                mini_cqe::flow_tag_15_0.set(mini, tag);
                mini_cqe::flow_tag_23_16.set(mini, tag >> 16);
            }
            MiniFormat::HeaderTypes => mini_cqe::hdr_type.set(mini, cqe::hdr_type.get(entry)),
        }
        if self.has_stride_index() {
            mini_cqe::stridx.set(mini, cqe::wqe_counter.get(entry));
        }
        bytes
    }

    /// Returns the counter of the mini CQEs that were written in this format.
    pub fn counter(self, counters: &mut Counters) -> &mut u64 {
        match self {
            MiniFormat::Hash => &mut counters.mini_cqes_with_hash,
            MiniFormat::Checksum | MiniFormat::ChecksumAndStride => {
                &mut counters.mini_cqes_with_checksum
            }
            MiniFormat::FlowTag => &mut counters.mini_cqes_with_flow_tag,
            MiniFormat::HeaderTypes => &mut counters.mini_cqes_with_header_types,
        }
    }
}
