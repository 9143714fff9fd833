//! The hash functions of receive-side scaling (RSS).

use crate::layout::be32;

/// The longest input: two IPv6 addresses and two ports.
pub const MAX_INPUT: usize = 36;

/// A Toeplitz hash. It is precomputed as a table of each byte value's contribution at each
/// position.
pub struct Toeplitz(Vec<[u32; 256]>);

impl Toeplitz {
    /// Builds the table for a key of 40 bytes.
    pub fn new(key: &[u8]) -> Toeplitz {
        let table = (0..MAX_INPUT).map(|position| {
            let window = u64::from(be32(key, position)) << 8 | u64::from(key[position + 4]);
            let mut row = [0; 256];
            for value in 1..256_usize {
                let lowest = value.trailing_zeros();
                row[value] = row[value & (value - 1)] ^ (window >> (lowest + 1)) as u32;
            }
            row
        });
        Toeplitz(table.collect())
    }

    #[inline]
    pub fn hash(&self, input: &[u8]) -> u32 {
        self.0
            .iter()
            .zip(input)
            .fold(0, |hash, (row, &byte)| hash ^ row[usize::from(byte)])
    }
}

/// Returns the XOR of all bytes, with its bits in reverse order.
pub fn inverted_xor8(input: &[u8]) -> u32 {
    u32::from(
        input
            .iter()
            .fold(0, |hash, byte| hash ^ byte)
            .reverse_bits(),
    )
}

/// Replaces a source and a destination with their OR and their XOR, so that both directions of a
/// flow hash alike.
pub fn make_symmetric(pair: &mut [u8]) {
    let (source, destination) = pair.split_at_mut(pair.len() / 2);
    for (a, b) in source.iter_mut().zip(destination) {
        (*a, *b) = (*a | *b, *a ^ *b);
    }
}
