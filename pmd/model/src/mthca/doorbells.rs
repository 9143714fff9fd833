//! Writes to the UARs of BAR 2, and to the registers of BAR 0 that serve event queues.

use super::caps::{ARBEL_ARM, ARBEL_CONSUMERS, Mode};
use super::eq::EqTable;
use super::layout::tavor_eq_doorbell;
use crate::icm::PAGE;
use crate::layout::be32;
use crate::report::Report;

const EQS: u64 = 64;

/// Offsets in a UAR.
const SEND: u64 = 0x10;
const TAVOR_RECEIVE: u64 = 0x18;
const CQ: u64 = 0x20;
const TAVOR_EQ: u64 = 0x28;

/// Actions of Tavor's EQ doorbell.
const ARM: u32 = 2;
const SET_CONSUMER: u32 = 4;

/// Handles a write to one of Arbel's EQ registers in BAR 0.
pub fn write_register(
    offset: u64,
    data: &[u8],
    mode: Mode,
    eqs: &mut EqTable,
) -> Result<(), String> {
    let arbel = mode == Mode::Arbel && data.len() == 4;
    let consumer = offset.wrapping_sub(ARBEL_CONSUMERS);
    if arbel && (offset == ARBEL_ARM || offset == ARBEL_ARM + 4) {
        let first = if offset == ARBEL_ARM { 32 } else { 0 };
        for bit in (0..32).filter(|bit| be32(data, 0) >> bit & 1 != 0) {
            eqs.require(first + bit)?.armed = true;
        }
    } else if arbel && consumer < 8 * EQS && consumer.is_multiple_of(8) {
        eqs.require(consumer as u32 / 8)?.consumer = be32(data, 0);
    } else {
        return Err(format!(
            "no register takes {} bytes at {offset:#x}",
            data.len()
        ));
    }
    Ok(())
}

/// Handles a doorbell in a UAR.
pub fn write_uar(
    report: &mut Report,
    offset: u64,
    data: &[u8],
    mode: Mode,
    eqs: &mut EqTable,
) -> Result<(), String> {
    if data.len() != 8 {
        return Err(format!(
            "the doorbell at {offset:#x} takes one 64-bit store"
        ));
    }
    match (offset % PAGE, mode) {
        (SEND, _) => report.unknown_command("sending on InfiniBand".into()),
        // No packet ever arrives or completes, so receive and CQ doorbells have no effect.
        (TAVOR_RECEIVE, Mode::Tavor) | (CQ, _) => {}
        (TAVOR_EQ, Mode::Tavor) => {
            let eq = eqs.require(tavor_eq_doorbell::eq.get(data))?;
            match tavor_eq_doorbell::action.get(data) {
                ARM => eq.armed = true,
                SET_CONSUMER => eq.consumer = tavor_eq_doorbell::parameter.get(data),
                other => report.unknown_command(format!("EQ doorbell action {other}")),
            }
        }
        _ => return Err(format!("there is no doorbell at {offset:#x}")),
    }
    Ok(())
}
