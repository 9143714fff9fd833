//! Turns one access into PCIe packets (TLPs), as the model of Neugebauer and others does in
//! "Understanding PCIe performance for end host networking".

use std::ops::AddAssign;

/// The header and framing of a write or a read request with a 64-bit address, without ECRC.
const REQUEST_OVERHEAD: u64 = 24;
/// The same for an address under 4 GiB.
const SHORT_REQUEST_OVERHEAD: u64 = 20;
const COMPLETION_OVERHEAD: u64 = 20;
/// No request may cross a multiple of this.
const BOUNDARY: u64 = 4096;
/// Payloads are whole words of this size.
const WORD: u64 = 4;

/// The settings of a PCIe link that decide how an access is cut into TLPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct BusParameters {
    mps: u64,
    mrrs: u64,
    rcb: Option<u64>,
}

impl Default for BusParameters {
    fn default() -> BusParameters {
        BusParameters {
            mps: 256,
            mrrs: 512,
            rcb: None,
        }
    }
}

/// TLPs, and their bytes with headers and framing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfers {
    /// The card's writes and read requests.
    pub tlps_to_host: u64,
    /// The completions of its reads, and the host's writes.
    pub tlps_to_card: u64,
    /// The bytes of the `tlps_to_host`.
    pub bytes_to_host: u64,
    /// The bytes of the `tlps_to_card`.
    pub bytes_to_card: u64,
    /// Those of the `tlps_to_host` that are read requests.
    pub dma_reads: u64,
    /// Those of the `tlps_to_host` whose address is under 4 GiB, which saves four bytes.
    pub tlps_under_4_gib: u64,
}

impl AddAssign for Transfers {
    fn add_assign(&mut self, other: Transfers) {
        self.tlps_to_host += other.tlps_to_host;
        self.tlps_to_card += other.tlps_to_card;
        self.bytes_to_host += other.bytes_to_host;
        self.bytes_to_card += other.bytes_to_card;
        self.dma_reads += other.dma_reads;
        self.tlps_under_4_gib += other.tlps_under_4_gib;
    }
}

impl Transfers {
    /// One write by the host to a BAR, which is taken to lie above 4 GiB.
    pub(super) fn register_write(len: usize) -> Transfers {
        Transfers {
            tlps_to_card: 1,
            bytes_to_card: REQUEST_OVERHEAD + len as u64,
            ..Transfers::default()
        }
    }

    fn add_requests(&mut self, iova: u64, count: u64) {
        self.tlps_to_host += count;
        if iova >> 32 == 0 {
            self.tlps_under_4_gib += count;
            self.bytes_to_host += count * SHORT_REQUEST_OVERHEAD;
        } else {
            self.bytes_to_host += count * REQUEST_OVERHEAD;
        }
    }
}

/// Cuts an access at 4 KiB boundaries. Returns the address of each piece, and its length rounded
/// out to whole words.
pub(super) fn split_at_4_kib(mut iova: u64, len: usize) -> impl Iterator<Item = (u64, u64)> {
    let mut left = len as u64;
    std::iter::from_fn(move || {
        let (start, len) = (iova, left.min(BOUNDARY - iova % BOUNDARY));
        (iova, left) = (iova.wrapping_add(len), left - len);
        (len != 0).then(|| (start, (start % WORD + len).next_multiple_of(WORD)))
    })
}

impl BusParameters {
    /// Takes the largest payload (MPS) and the largest read request (MRRS) in bytes. `rcb` is the
    /// read completion boundary of a host that splits its completions at every one. The defaults
    /// are 256, 512 and `None`.
    ///
    /// # Errors
    ///
    /// If PCIe does not have one of these sizes.
    pub fn new(mps: u64, mrrs: u64, rcb: Option<u64>) -> Result<BusParameters, &'static str> {
        let exists = |size: u64| size.is_power_of_two() && (128..=4096).contains(&size);
        if !exists(mps) || !exists(mrrs) {
            return Err("MPS and MRRS are powers of two from 128 to 4096 bytes");
        }
        if !matches!(rcb, None | Some(64 | 128)) {
            return Err("the RCB is 64 or 128 bytes");
        }
        Ok(BusParameters { mps, mrrs, rcb })
    }

    pub(super) fn write(self, iova: u64, len: usize) -> Transfers {
        let mut transfers = Transfers::default();
        for (start, len) in split_at_4_kib(iova, len) {
            transfers.add_requests(start, len.div_ceil(self.mps));
            transfers.bytes_to_host += len;
        }
        transfers
    }

    pub(super) fn read(self, iova: u64, len: usize) -> Transfers {
        // A completion answers only one request, so a small MRRS limits it too.
        let largest_completion = self.rcb.unwrap_or(self.mps.min(self.mrrs));
        let mut transfers = Transfers::default();
        for (start, len) in split_at_4_kib(iova, len) {
            let (requests, completions) =
                (len.div_ceil(self.mrrs), len.div_ceil(largest_completion));
            transfers.add_requests(start, requests);
            transfers.dma_reads += requests;
            transfers.tlps_to_card += completions;
            transfers.bytes_to_card += len + completions * COMPLETION_OVERHEAD;
        }
        transfers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HIGH: u64 = 1 << 32;

    fn tlps_and_bytes(transfers: Transfers) -> [(u64, u64); 2] {
        [
            (transfers.tlps_to_host, transfers.bytes_to_host),
            (transfers.tlps_to_card, transfers.bytes_to_card),
        ]
    }

    #[test]
    fn a_write_is_cut_at_4_kib_and_at_mps_and_rounded_out_to_words() {
        for (iova, len, tlps, bytes) in [
            (HIGH, 0, 0, 0),
            (HIGH, 256, 1, 256 + 24),
            (HIGH, 257, 2, 260 + 48),
            (HIGH + 3, 2, 1, 8 + 24),
            (HIGH + 4094, 60, 2, 4 + 60 + 48),
            (HIGH - 64, 128, 2, 128 + 20 + 24),
            (u64::MAX - 3, 4, 1, 4 + 24),
        ] {
            let transfers = BusParameters::default().write(iova, len);
            assert_eq!(tlps_and_bytes(transfers), [(tlps, bytes), (0, 0)]);
        }
    }

    #[test]
    fn a_read_is_cut_by_mrrs_and_its_completions_by_mps_or_rcb() {
        for (mps, mrrs, rcb, requests, completions) in [
            (256, 512, None, 3, 6),
            (512, 4096, None, 1, 3),
            (512, 128, None, 12, 12),
            (256, 512, Some(64), 3, 24),
        ] {
            let transfers = BusParameters::new(mps, mrrs, rcb).unwrap().read(HIGH, 1496);
            let expected = [
                (requests, requests * 24),
                (completions, 1496 + completions * 20),
            ];
            assert_eq!(tlps_and_bytes(transfers), expected);
            assert_eq!(transfers.dma_reads, requests);
        }
    }
}
