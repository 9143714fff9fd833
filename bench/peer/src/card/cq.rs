//! The card's side of a CQ, with CQEs laid out as Linux's `struct mlx5_cqe64`.

use anyhow::{Result, ensure};

use super::memory::Ring;

pub type Cqe = [u8; 64];
pub type MiniCqe = [u8; 8];

pub const BYTE_COUNT: usize = 0x2c;
const QUEUE_NUMBER: usize = 0x38;
const WQE_COUNTER: usize = 0x3c;
const OP_OWN: usize = 0x3f;
const COMPRESSED: u8 = 3 << 2;
/// The doorbell record has 24 bits, but DPDK counts in 16 on send queues and after a compressed
/// session.
const COUNTER_MASK: u32 = 0xffff;
const MINI_CQES_PER_ARRAY: u32 = 8;

pub fn set(cqe: &mut [u8], offset: usize, value: u32) {
    cqe[offset..][..4].copy_from_slice(&value.to_be_bytes());
}

/// Builds a CQE. `queue` is the queue's number, with the WQE's opcode in the top byte for a send
/// queue.
pub fn new_cqe(opcode: u8, queue: u32, counter: u16) -> Cqe {
    let mut cqe = [0; _];
    set(&mut cqe, QUEUE_NUMBER, queue);
    set(&mut cqe, WQE_COUNTER, u32::from(counter) << 16);
    cqe[OP_OWN] = opcode << 4;
    cqe
}

pub struct Cq {
    ring: Ring,
    next: u32,
}

impl Cq {
    pub fn new(ring: Ring) -> Cq {
        Cq { ring, next: 0 }
    }

    /// Writes a CQE that stands for `slots` completions, with the owner bit of this pass over the
    /// ring.
    fn post(&mut self, mut cqe: Cqe, slots: u32) -> Result<()> {
        let [consumed, _] = self.ring.counters();
        let unread = self.next.wrapping_sub(consumed) & COUNTER_MASK;
        ensure!(
            unread + slots <= self.ring.entries,
            "a completion queue overran"
        );
        cqe[OP_OWN] |= u8::from(self.next & self.ring.entries != 0);
        self.ring.write(self.next, cqe);
        self.next = self.next.wrapping_add(slots);
        Ok(())
    }

    pub fn push(&mut self, cqe: Cqe) -> Result<()> {
        self.post(cqe, 1)
    }

    /// Writes a compressed session in the basic layout: the title CQE, and arrays of mini CQEs in
    /// slots 1, 8, 16 and so on.
    pub fn push_session(
        &mut self,
        mut title: Cqe,
        mut minis: impl ExactSizeIterator<Item = MiniCqe>,
    ) -> Result<()> {
        let count = minis.len() as u32;
        for first in (0..count).step_by(MINI_CQES_PER_ARRAY as usize) {
            let mut array: Cqe = [0; _];
            for (slot, mini) in array.as_chunks_mut().0.iter_mut().zip(&mut minis) {
                *slot = mini;
            }
            self.ring.write(self.next.wrapping_add(first.max(1)), array);
        }
        set(&mut title, BYTE_COUNT, count);
        title[OP_OWN] |= COMPRESSED;
        self.post(title, count)
    }
}
