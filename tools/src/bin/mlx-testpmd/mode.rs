//! The forwarding modes, and the frame that `txonly` and `--tx-first` send.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use etherparse::PacketBuilder;
use mlx_pmd::MacAddress;

/// Ethernet, IPv4 and UDP.
pub const GENERATED_HEADERS: usize = 14 + 20 + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    // Forward frames untouched.
    Io,
    // Address them from the sending port to its peer.
    Mac,
    // Swap their two addresses.
    Macswap,
    // Receive and discard.
    Rxonly,
    // Send generated frames.
    Txonly,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}

/// The destination and source address that start a frame.
pub type Addresses = [u8; 12];

pub fn addresses(destination: MacAddress, source: MacAddress) -> Addresses {
    let mut both = [0; 12];
    both[..6].copy_from_slice(&destination.0);
    both[6..].copy_from_slice(&source.0);
    both
}

pub fn set_addresses(frame: &mut [u8], addresses: &Addresses) {
    if let Some(start) = frame.first_chunk_mut() {
        *start = *addresses;
    }
}

pub fn swap_addresses(frame: &mut [u8]) {
    if let Some(start) = frame.first_chunk_mut::<12>() {
        let (destination, source) = start.split_at_mut(6);
        destination.swap_with_slice(source);
    }
}

/// A frame of `len` bytes, to the discard port between two addresses reserved for benchmarks.
pub fn generated_frame(destination: MacAddress, source: MacAddress, len: usize) -> Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(len);
    PacketBuilder::ethernet2(source.0, destination.0)
        .ipv4([198, 18, 0, 1], [198, 18, 0, 2], 64)
        .udp(9, 9)
        .write(&mut frame, &vec![0; len - GENERATED_HEADERS])?;
    Ok(frame)
}
