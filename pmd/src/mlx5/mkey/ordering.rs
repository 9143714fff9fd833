//! Which mkeys have relaxed ordering.
//!
//! Usually a registration asks for it. Firmware with `mkc_order_write_after_write_ro_only` has
//! nothing else, and fails CREATE_MKEY for a strict mkey. There every mkey gets what DPDK's
//! `mlx5_devx_mkey_attr_set_ordering` gives it.

use crate::error::Result;
use crate::mlx5::backend::Backend;
use crate::mlx5::layout::mkey::{ACCESS_MODE_SW_ICM, MkeyContext, READ_AFTER_WRITE_RELAXED};
use crate::reg::RelaxedOrdering;

/// The relaxed ordering that an mkey can have on this card and host.
pub(super) fn supported(backend: &dyn Backend) -> Result<RelaxedOrdering> {
    let general = &backend.caps().general;
    Ok(RelaxedOrdering {
        reads: general.relaxed_ordering_read
            || general.relaxed_ordering_read_pci_enabled && backend.may_relax_ordering()?,
        writes: general.relaxed_ordering_write,
    })
}

pub(super) fn is_always_relaxed(backend: &dyn Backend) -> bool {
    backend.caps().general.mkc_order_write_after_write_ro_only
}

/// Adds the ordering that firmware demands of every new mkey, if it demands any.
pub(super) fn with_required(
    backend: &dyn Backend,
    mut context: MkeyContext,
) -> Result<MkeyContext> {
    if is_always_relaxed(backend) {
        let RelaxedOrdering { reads, writes } = supported(backend)?;
        context.relaxed_ordering_read |= reads;
        context.relaxed_ordering_write |= writes;
        // Software steering takes a read of ICM as proof that the write before it has arrived.
        let is_icm = context.access_mode_4_2 << 2 | context.access_mode_1_0 == ACCESS_MODE_SW_ICM;
        if backend.caps().general.mkc_order_read_after_write && !is_icm {
            context.order_read_after_write = READ_AFTER_WRITE_RELAXED;
        }
    }
    Ok(context)
}
