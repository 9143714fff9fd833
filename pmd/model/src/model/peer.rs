//! The calls with which a test inspects a card's memory keys, and uses them as a remote RDMA peer
//! would.

use std::ops::Range;

use super::Model;
use crate::device::{Device, Host};
use crate::iommu::dma::{DmaError, DmaPath};
use crate::key_info::{KeyInfo, ProtectionError};

/// Checks a whole remote access, and only then calls `copy` for each contiguous piece.
fn access(
    device: &dyn Device,
    host: &Host,
    (key, address, len): (u32, u64, usize),
    write: bool,
    mut copy: impl FnMut(DmaPath, u64, Range<usize>) -> Result<(), DmaError>,
) -> Result<(), ProtectionError> {
    let refuse = |text: &str| ProtectionError(text.to_owned());
    if host.faults.all_ones {
        return Err(refuse("the card is off the bus"));
    }
    let end = address.checked_add(len as u64);
    let end = end.ok_or_else(|| refuse("the access wraps around the address space"))?;
    let pieces = device.translate_remote(host.dma, key, address..end, write);
    let pieces = pieces.map_err(ProtectionError)?;
    let reachable = pieces
        .iter()
        .try_for_each(|(path, bus, piece)| host.dma.check_on(*path, *bus, piece.len(), write));
    reachable
        .and_then(|()| {
            pieces
                .into_iter()
                .try_for_each(|(path, bus, at)| copy(path, bus, at))
        })
        .map_err(|error| refuse(&error.to_string()))
}

impl Model {
    /// Returns the keys that the card holds now. On mlx5 that includes [free](KeyInfo::free) ones.
    pub fn keys(&self) -> Vec<KeyInfo> {
        self.0.lock().device.keys()
    }

    /// Reads host memory through a key, as a remote peer's RDMA read would.
    ///
    /// # Errors
    ///
    /// If the key is stale, lacks the remote right or does not lead to all of the bytes. Then
    /// `data` is untouched. It is no violation.
    pub fn peer_read(
        &self,
        key: u32,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), ProtectionError> {
        self.0.run(self.0.lock(), |device, host, _, _| {
            let request = (key, address, data.len());
            access(device, host, request, false, |path, bus, piece| {
                host.dma.read_on(path, bus, &mut data[piece])
            })
        })
    }

    /// Writes host memory through a key, as a remote peer's RDMA write would.
    ///
    /// # Errors
    ///
    /// As for [`peer_read`](Model::peer_read). Then no byte is written.
    pub fn peer_write(&self, key: u32, address: u64, data: &[u8]) -> Result<(), ProtectionError> {
        self.0.run(self.0.lock(), |device, host, _, _| {
            let request = (key, address, data.len());
            access(device, host, request, true, |path, bus, piece| {
                host.dma.write_on(path, bus, &data[piece])
            })
        })
    }
}
