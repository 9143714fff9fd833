//! A send ring: which requests the card owns, and what its prefetcher would have met.
//!
//! A card reads up to 2 KiB ahead, in blocks of 64 bytes and at any time. So a driver keeps that
//! much of the ring free, and *stamps* the first word of each free block to mark it as stale.

use std::collections::VecDeque;
use std::sync::Arc;

use super::layout::control_segment;
use super::ring::{Ring, Shape};
use crate::device::Host;
use crate::icm::table::ObjectTable;
use crate::iommu::dma::{Dma, Unmapped};

pub const SEGMENT: usize = 16;
pub const BLOCK: usize = 64;
const PREFETCH: u32 = 2048 / BLOCK as u32;
const OWNER: u32 = 1 << 31;
/// The opcode that a stamp seems to have.
pub const STAMP_OPCODE: u32 = 0x1f;

/// What is known of the first word of a block.
#[derive(Clone, Copy, Default)]
struct Block {
    /// Its value in the last request that covered it.
    last: u32,
    /// Whether it still had that value, and no stamp, when it came within the prefetcher's reach.
    stale: bool,
}

/// A request that the card owns. Positions count blocks from the ring's first use.
#[derive(Clone, Copy)]
pub struct Request {
    start: u32,
    end: u32,
    pub len: usize,
}

pub struct Sq {
    qpn: u32,
    ring: Arc<Ring>,
    /// The ring as blocks, whatever its stride.
    shape: Shape,
    /// In blocks. Requests start at its multiples, and completions count in it.
    stride: u32,
    prefetches: bool,
    blocks: Vec<Block>,
    pub pending: VecDeque<Request>,
    /// The end of the last request that was fetched.
    fetched: u32,
    /// The end of the last request that a completion covers.
    reported: u32,
    /// The end of the blocks that the prefetcher has looked at.
    prefetched: u32,
    /// After a breach of these rules, further ones are not reported.
    blamed: bool,
    pub bytes: Vec<u8>,
}

/// The SQs of the QPs that have one, by QPN.
pub type SqTable = ObjectTable<Sq>;

impl Sq {
    pub fn new(qpn: u32, ring: Arc<Ring>, shape: Shape, prefetches: bool) -> Sq {
        let log_stride = shape.log_stride - BLOCK.ilog2();
        let shape = Shape {
            offset: shape.offset,
            log_size: shape.log_size + log_stride,
            log_stride: BLOCK.ilog2(),
        };
        Sq {
            qpn,
            ring,
            shape,
            stride: 1 << log_stride,
            prefetches,
            blocks: vec![Block::default(); shape.size() as usize],
            pending: VecDeque::new(),
            fetched: 0,
            reported: 0,
            prefetched: 0,
            blamed: false,
            bytes: Vec::new(),
        }
    }

    #[inline]
    fn address(&self, position: u32) -> u64 {
        self.ring.address(self.shape.place(position))
    }

    #[inline]
    fn block(&mut self, position: u32) -> &mut Block {
        &mut self.blocks[(position & (self.shape.size() - 1)) as usize]
    }

    #[cold]
    fn blame(&mut self, host: &mut Host, text: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.blamed, true) {
            let text = format_args!("QP {:#x}: {text}", self.qpn);
            host.report.violation(text);
        }
    }

    /// Takes over every request that the driver has given up. A doorbell does this.
    pub fn fetch(&mut self, host: &mut Host) {
        if let Err(error) = self.try_fetch(host) {
            self.blame(host, error);
        }
    }

    fn try_fetch(&mut self, host: &mut Host) -> Result<(), Unmapped> {
        let size = self.shape.size();
        while self.pending.len() < size as usize {
            let (start, address) = (self.fetched, self.address(self.fetched));
            let first = host.dma.acquire(address)?;
            if (first & OWNER != 0) != (start & size != 0) {
                break;
            }
            let second = u64::from(host.dma.acquire(address + 4)?).to_be_bytes();
            let len = (control_segment::segments.get(&second) as usize).max(1) * SEGMENT;
            let blocks = len.div_ceil(BLOCK) as u32;
            self.block(start).last = first;
            for position in (1..blocks).map(|block| start.wrapping_add(block)) {
                let word = host.dma.acquire(self.address(position))?;
                let block = std::mem::replace(
                    self.block(position),
                    Block {
                        last: word,
                        stale: false,
                    },
                );
                // With the same value, the driver may just have been ahead of the prefetcher.
                if block.stale && block.last != word {
                    let text = format_args!("block {} was not stamped", position & (size - 1));
                    self.blame(host, text);
                }
            }
            self.block(start).stale = false;
            let end = start.wrapping_add(blocks.next_multiple_of(self.stride));
            // No completion is written meanwhile, so the driver knew of none beyond `reported`.
            let headroom = u32::from(self.prefetches) * (PREFETCH + self.stride);
            if end.wrapping_sub(self.reported) + headroom > size {
                let text = format_args!(
                    "{} of its {size} blocks hold requests that no completion covers; \
                     {headroom} must stay free for the prefetcher",
                    end.wrapping_sub(self.reported)
                );
                self.blame(host, text);
            }
            self.pending.push_back(Request { start, end, len });
            self.fetched = end;
        }
        match self.prefetches {
            true => self.prefetch(host.dma),
            false => Ok(()),
        }
    }

    fn prefetch(&mut self, dma: Dma) -> Result<(), Unmapped> {
        let seen = self.prefetched.wrapping_sub(self.fetched);
        for ahead in if seen <= PREFETCH { seen } else { 0 }..PREFETCH {
            let position = self.fetched.wrapping_add(ahead);
            let word = dma.acquire(self.address(position))?;
            let block = self.block(position);
            block.stale = word == block.last && word | OWNER != u32::MAX;
        }
        self.prefetched = self.fetched.wrapping_add(PREFETCH);
        Ok(())
    }

    /// Copies a request, which may wrap around the ring, into `bytes`.
    #[inline]
    pub fn load(&mut self, dma: Dma, request: Request) -> Result<(), Unmapped> {
        self.bytes.resize(request.len, 0);
        for (block, piece) in (0..).zip(self.bytes.chunks_mut(BLOCK)) {
            let place = self.shape.place(request.start.wrapping_add(block));
            dma.read(self.ring.address(place), piece)?;
        }
        Ok(())
    }

    pub fn index(&self, request: Request) -> u32 {
        request.start / self.stride
    }

    pub fn note_completion(&mut self, request: Request) {
        self.reported = request.end;
    }
}
