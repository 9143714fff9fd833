//! Allocates the IOVAs of a domain, first fit.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::bus::Iova;

/// Nothing is mapped below 4 GiB. The windows of PCI bridges lie there, and a switch may route DMA
/// to such an address to a peer and not to the IOMMU. Linux avoids them for its own drivers
/// (`iova_reserve_pci_windows`), but VFIO's ranges include them. It also makes a null or truncated
/// address fault.
const FIRST_IOVA: u64 = 1 << 32;

/// The address ranges in use, by start, with their ends.
#[derive(Default)]
pub(super) struct IovaSpace {
    used: BTreeMap<u64, u64>,
}

impl IovaSpace {
    /// Allocates the lowest free range within one of `allowed` whose start equals `virtual_address`
    /// modulo `align`, a power of two.
    pub fn allocate(
        &mut self,
        allowed: &[RangeInclusive<u64>],
        len: u64,
        align: u64,
        virtual_address: u64,
    ) -> Option<Iova> {
        let start = allowed
            .iter()
            .find_map(|range| self.first_fit(range, len, align, virtual_address))?;
        self.used.insert(start, start + len);
        Some(Iova(start))
    }

    fn first_fit(
        &self,
        range: &RangeInclusive<u64>,
        len: u64,
        align: u64,
        virtual_address: u64,
    ) -> Option<u64> {
        let next_congruent =
            |lowest: u64| lowest.checked_add(virtual_address.wrapping_sub(lowest) & (align - 1));
        let mut start = next_congruent(FIRST_IOVA.max(*range.start()))?;
        for (&used_start, &used_end) in &self.used {
            if start.checked_add(len)? <= used_start {
                break;
            }
            start = start.max(next_congruent(used_end)?);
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
        while let Some(Iova(start)) = space.allocate(&allowed, GIB, GIB, 0) {
            let inside = |range: &RangeInclusive<u64>| {
                range.contains(&start) && range.contains(&(start + GIB - 1))
            };
            assert!(allowed.iter().any(inside), "{start:#x}");
            assert!(start >= 4 * GIB, "{start:#x} may be in a bridge's window");
            assert!(!taken.contains(&start));
            taken.push(start);
        }
        assert_eq!(taken.len(), (0xfd - 1) * 4 + 4);
    }

    #[test]
    fn addresses_fit_a_39_bit_iommu_wherever_the_process_has_its_memory() {
        let (allowed, mut space) = ([0..=(1 << 39) - 1], IovaSpace::default());
        let virtual_address = 0x7fff_c020_0000;
        let taken = Vec::from_iter(std::iter::from_fn(|| {
            space.allocate(&allowed, GIB, GIB, virtual_address)
        }));
        assert_eq!(taken.len(), 507);
        let fits =
            |&Iova(start): &Iova| start + GIB <= 1 << 39 && start % GIB == virtual_address % GIB;
        assert!(taken.iter().all(fits));
    }

    #[test]
    fn freed_addresses_are_used_again() {
        let allowed = [0..=u64::MAX];
        let mut space = IovaSpace::default();
        let first = space.allocate(&allowed, 4096, 4096, 0).unwrap();
        let second = space.allocate(&allowed, 4096, 4096, 0).unwrap();
        space.free(first);
        assert_eq!(space.allocate(&allowed, 8192, 4096, 0), Some(second + 4096));
        assert_eq!(space.allocate(&allowed, 4096, 4096, 0), Some(first));
    }
}
