//! The check of a ring that EQs and CQs share. On InfiniHost a ring is reached through a memory
//! key.

use super::layout::{event, queue};
use crate::icm::command::{CommandResult, Status, ensure, not_modelled, violation};
use crate::icm::mpt_table::{Access, MptTable};
use crate::icm::mtt::Mtt;
use crate::range::range_at;

/// Checks that the card can write the whole ring of an EQ or CQ. EQEs and CQEs have the same size.
pub fn check_ring(mtt: Mtt, context: &[u8], pd: u32, keys: &MptTable) -> CommandResult {
    if !queue::translated.is_set(context) {
        return Err(not_modelled("rings without a key"));
    }
    let size = event::SIZE as u64;
    let start = queue::start.get64(context);
    ensure!(
        start.is_multiple_of(size),
        BadParameter,
        "the ring is misaligned"
    );
    let ring = range_at(start, size << queue::log_size.get(context));
    let (access, key) = (Access::LocalWrite { pd }, queue::key.get(context));
    keys.translate(mtt, access, key, ring, |_, _| ())
        .map_err(|text| violation(Status::BadParameter, text))
}
