//! The port's trust state, which says whether a frame's priority comes from its VLAN tag (PCP) or
//! from its IP header (DSCP).
//!
//! The model has no priorities. The state matters only to the headers that a send WQE must carry
//! inline.

use crate::mlx5::command::{CommandResult, ensure, not_modelled};
use crate::mlx5::layout::{qpdpm, qpts};

/// The values of `trust_state` in QPTS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Pcp = 1,
    Dscp = 2,
}

impl Trust {
    pub fn access_qpts(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
        if let Some(state) = written.map(|register| qpts::trust_state.get(register)) {
            let dscp = state == Trust::Dscp as u32;
            ensure!(
                dscp || state == Trust::Pcp as u32,
                BadParameter,
                "trust_state {state} is neither PCP nor DSCP"
            );
            *self = if dscp { Trust::Dscp } else { Trust::Pcp };
        }
        qpts::trust_state.set(reply, *self as u32);
        Ok(())
    }
}

/// Reads QPDPM, which Linux does whenever it reads QPTS. A priority is the top three bits of its
/// DSCP.
pub fn access_qpdpm(written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
    if written.is_some() {
        return Err(not_modelled("a write of QPDPM".into()));
    }
    for (dscp, entry) in (0u16..).zip(qpdpm::dscp.bytes_mut(reply).chunks_exact_mut(2)) {
        entry.copy_from_slice(&(dscp >> 3).to_be_bytes());
    }
    Ok(())
}
