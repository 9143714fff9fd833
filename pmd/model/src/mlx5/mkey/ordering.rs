//! The PCIe ordering that an mkey may ask for.

use crate::mlx5::caps::Caps;
use crate::mlx5::command::{Command, CommandResult, ensure, not_modelled};
use crate::mlx5::layout::{general, mkc};

/// Values of `order_read_after_write`.
const STRICT_ORDER: u32 = 0;
const RELAXED_ORDER: u32 = 2;

pub const RELAXED_ONLY: &str = "this card has mkc_order_write_after_write_ro_only, \
                                so every key needs relaxed_ordering_write";

/// Whether the card can order writes as this mkey context asks. Some cards have no strict ordering,
/// and DPDK then relaxes every key that it creates, indirect ones included.
pub fn has_allowed_write_order(context: &[u8], caps: &Caps) -> bool {
    mkc::relaxed_ordering_write.is_set(context)
        || !caps.has(general::mkc_order_write_after_write_ro_only)
}

/// Fails a CREATE_MKEY whose ordering the card does not offer.
pub fn check_ordering(cmd: &Command, context: &[u8], caps: &Caps) -> CommandResult {
    ensure!(
        !mkc::relaxed_ordering_write.is_set(context) || caps.has(general::relaxed_ordering_write),
        BadParameter,
        "this card has no relaxed ordering for writes"
    );
    if mkc::relaxed_ordering_read.is_set(context) && !caps.has(general::relaxed_ordering_read) {
        ensure!(
            caps.has(general::relaxed_ordering_read_pci_enabled),
            BadParameter,
            "this card has no relaxed ordering for reads"
        );
        ensure!(
            cmd.relaxed_ordering,
            BadParameter,
            "relaxed ordering for reads needs its bit in the PCIe device control register"
        );
    }
    ensure!(
        has_allowed_write_order(context, caps),
        BadParameter,
        "{RELAXED_ONLY}"
    );
    match mkc::order_read_after_write.get(context) {
        STRICT_ORDER => {}
        RELAXED_ORDER => ensure!(
            caps.has(general::mkc_order_read_after_write),
            BadParameter,
            "this card has no relaxed ordering for reads after writes"
        ),
        other => return Err(not_modelled(format!("order_read_after_write {other}"))),
    }
    Ok(())
}
