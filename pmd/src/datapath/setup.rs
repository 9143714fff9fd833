//! What every queue of one start of a port is built from.

use super::PoolKey;
use crate::ether::{CardOptions, PortConfig};

#[derive(Clone)]
pub(crate) struct QueueSetup {
    pub pool_key: PoolKey,
    /// The most free buffers that a queue may keep to itself.
    pub cache_size: usize,
    pub config: PortConfig,
    pub options: CardOptions,
}

/// After how many packets a ring of this size is refilled, or asks for a send completion. Each of
/// those costs a write over PCIe, so it is shared by up to 32 packets, as in DPDK.
pub(super) fn batch_size(ring: usize) -> usize {
    (ring / 4).min(32)
}
