//! Puts the capabilities of a [reported card](CardReport) into the replies of ConnectX-3 and
//! InfiniHost.

use super::command::{Command, CommandResult};
use crate::card_report::CardReport;
use crate::iommu::dma::Dma;

const QUERY_DEV_CAP: u16 = 0x3;
const QUERY_FW: u16 = 0x4;
const QUERY_PORT: u16 = 0x43;
const QUERY_FUNC: u16 = 0x56;

/// Which bits of the byte at an offset come from the report.
type ReportedBits = fn(usize) -> u8;

/// The report's name for a query, and what its reply takes from there.
fn reported_bits(opcode: u16) -> Option<(&'static str, ReportedBits)> {
    fn all_if(reported: bool) -> u8 {
        if reported { 0xff } else { 0 }
    }
    Some(match opcode {
        QUERY_DEV_CAP => ("QUERY_DEV_CAP", |_| 0xff),
        // This is the version. The rest says where the model has its registers and memory.
        QUERY_FW => ("QUERY_FW", |at| all_if((2..8).contains(&at))),
        QUERY_FUNC => ("QUERY_FUNC", |at| all_if((3..0x10).contains(&at))),
        // The link's state and speed, and the MAC address, stay the model's.
        QUERY_PORT => ("QUERY_PORT", |at| match at {
            0 => 0x7f,
            _ => all_if(at != 5 && at < 0x10),
        }),
        _ => return None,
    })
}

/// Writes the model's reply to a query into the output mailbox, with what `like` has in its place.
pub fn answer(like: Option<&CardReport>, command: &Command, dma: Dma, own: &[u8]) -> CommandResult {
    let mut reply = own.to_vec();
    if let Some((name, bits)) = reported_bits(command.opcode)
        && let Some(reported) = like.and_then(|like| like.reply(name, command.in_mod))
    {
        for (at, (byte, theirs)) in reply.iter_mut().zip(reported).enumerate() {
            *byte = *byte & !bits(at) | theirs & bits(at);
        }
    }
    command.output(dma, &reply)
}
