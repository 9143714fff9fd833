//! Handing out card addresses.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::bus::Iova;

/// Nothing is mapped below this, so a null or small address from a zeroed descriptor faults.
const LOWEST: u64 = 1 << 21;

/// The address ranges in use, by start, with their ends.
#[derive(Default)]
pub(super) struct IovaSpace {
    used: BTreeMap<u64, u64>,
}

impl IovaSpace {
    /// Takes the lowest free, aligned range that lies within one of `allowed`.
    pub fn allocate(
        &mut self,
        allowed: &[RangeInclusive<u64>],
        len: u64,
        align: u64,
    ) -> Option<Iova> {
        let start = allowed
            .iter()
            .find_map(|range| self.fit(range, len, align))?;
        self.used.insert(start, start + len);
        Some(Iova(start))
    }

    fn fit(&self, range: &RangeInclusive<u64>, len: u64, align: u64) -> Option<u64> {
        let mut start = LOWEST.max(*range.start()).checked_next_multiple_of(align)?;
        for (&used_start, &used_end) in &self.used {
            if start.checked_add(len)? <= used_start {
                break;
            }
            start = start.max(used_end.checked_next_multiple_of(align)?);
        }
        range
            .contains(&(start.checked_add(len)? - 1))
            .then_some(start)
    }

    pub fn free(&mut self, iova: Iova) {
        self.used.remove(&iova.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn addresses_stay_inside_the_reported_ranges() {
        // x86's interrupt window, AMD's HyperTransport hole, and a 40-bit limit.
        let allowed = [
            0..=0xfedf_ffff,
            0xfef0_0000..=0xfc_ffff_ffff,
            0xff_0000_0000..=0xff_ffff_ffff,
        ];
        let mut space = IovaSpace::default();
        let mut taken = Vec::new();
        while let Some(Iova(start)) = space.allocate(&allowed, GIB, GIB) {
            let inside = |range: &RangeInclusive<u64>| {
                range.contains(&start) && range.contains(&(start + GIB - 1))
            };
            assert!(allowed.iter().any(inside), "{start:#x}");
            assert!(!taken.contains(&start));
            taken.push(start);
        }
        assert_eq!(taken.len(), 2 + (0xfd - 1) * 4 + 4);
    }

    #[test]
    fn freed_addresses_are_used_again() {
        let allowed = [0..=u64::MAX];
        let mut space = IovaSpace::default();
        let first = space.allocate(&allowed, 4096, 4096).unwrap();
        let second = space.allocate(&allowed, 4096, 4096).unwrap();
        space.free(first);
        assert_eq!(space.allocate(&allowed, 8192, 4096), Some(second + 4096));
        assert_eq!(space.allocate(&allowed, 4096, 4096), Some(first));
    }
}
