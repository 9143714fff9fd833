//! A doorbell record: host memory from which the card reads a queue's producer or consumer index.

use crate::error::Result;
use crate::layout::Field;
use crate::mem::{DmaRegion, Domain, Ring};

/// It has a cache line to itself, so that the card's reads disturb nothing else.
pub(crate) struct DoorbellRecord(Ring<64>);

impl DoorbellRecord {
    pub fn new(domain: &Domain) -> Result<DoorbellRecord> {
        Ring::in_cache_lines(domain, 1).map(DoorbellRecord)
    }

    /// Its bus address.
    pub fn address(&self) -> u64 {
        self.0.iova(0).0
    }

    pub fn memory(&self) -> DmaRegion {
        self.0.memory()
    }

    /// Stores an index. The caller puts the barrier that its ring needs before this.
    #[inline(always)]
    pub fn write(&self, field: Field, index: u32) {
        (self.0.at(0)).store(field.offset, field.with(index).to_be());
    }
}
