//! User access regions (UARs): the pages of BAR 0 that hold the doorbells of SQs.
//!
//! A virtual function's BAR may have 256 pages, of which firmware keeps some, so not every SQ can
//! have its own. A doorbell is one uncached store that names its SQ, so threads can share a UAR
//! without a lock, as they do in Linux and DPDK.

use std::sync::{Arc, Mutex, Weak};

use super::backend::{Backend, Object, alloc_uar};
use super::refusal::tolerate;
use crate::error::Result;
use crate::sync::lock;

/// Up to this many SQs have a UAR each.
const MAX_UARS: usize = 64;

/// The UARs of a function's SQs. Each is freed with the last SQ that uses it.
#[derive(Default)]
pub(super) struct SqUars(Mutex<Vec<Weak<Object>>>);

impl SqUars {
    /// A new UAR if there is one to be had, and otherwise the one that the fewest SQs use.
    pub fn take(&self, backend: &Arc<dyn Backend>) -> Result<Arc<Object>> {
        let mut uars = lock(&self.0);
        uars.retain(|uar| uar.strong_count() > 0);
        let in_use = uars.iter().filter_map(Weak::upgrade);
        let new = match in_use.min_by_key(Arc::strong_count) {
            None => alloc_uar(backend)?,
            Some(shared) if uars.len() >= MAX_UARS => return Ok(shared),
            Some(shared) => match tolerate(alloc_uar(backend), "send queues share a doorbell")? {
                Some(new) => new,
                None => return Ok(shared),
            },
        };
        uars.push(Arc::downgrade(&new));
        Ok(new)
    }
}
