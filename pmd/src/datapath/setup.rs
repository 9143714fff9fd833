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
