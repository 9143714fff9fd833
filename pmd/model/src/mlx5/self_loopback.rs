//! Which SQs a TIR's self-loopback block covers.
//!
//! Firmware without `tis_tir_td_order` applies the block only to the SQs that exist when the TIR is
//! created, or when MODIFY_TIR selects `self_lb_en`. Linux's `mlx5e_refresh_tirs` therefore sends
//! that command after it has created SQs.

use std::collections::BTreeSet;

use super::caps::Caps;
use super::layout::general;

/// The SQ that sent a looped-back frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sender {
    pub sqn: u32,
    pub transport_domain: Option<u32>,
}

/// The numbers of the SQs that were created since a TIR's block was last applied. An SQ is newer
/// than its TIS, so this also covers the TISes that were created since.
#[derive(Default)]
pub struct LaterSqs(BTreeSet<u32>);

impl LaterSqs {
    pub fn add(&mut self, sqn: u32, caps: &Caps) {
        if !caps.has(general::tis_tir_td_order) {
            self.0.insert(sqn);
        }
    }

    #[inline]
    pub fn contains(&self, sender: Sender) -> bool {
        self.0.contains(&sender.sqn)
    }
}
