//! The card's side of a send queue: NOPs, single and multi-packet sends, with pointers or inline.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::cq::{Cq, new_cqe};
use super::frame::{FRAME_LEN, frame};
use super::memory::{Layout, be32};

const WQEBB: usize = 64;
const SEGMENT: usize = 16;
/// A WQE's count of segments has six bits, which allows this many WQEBBs.
const MAX_WQEBBS: usize = 16;
const NOP: u8 = 0x00;
const SEND: u8 = 0x0a;
const ENHANCED_MPSW: u8 = 0x29;
const CQ_UPDATE: u32 = 0x08;
const CQE_REQ: u8 = 0;
/// The word of the Ethernet segment that holds the size of the inline headers, and their start.
const INLINE_SIZE: usize = 0x1c;
const INLINE_HEADERS: usize = 0x1e;
/// Set in a data segment's byte count if the bytes follow inline.
const INLINE: u32 = 1 << 31;

pub struct Sq {
    cq: Cq,
    /// Whether frames must be inline, or else by pointer.
    inline: bool,
    /// The next WQEBB to execute, and the end of the last signalled WQE.
    next: u16,
    released: u16,
    pub frames: u64,
    /// A copy of the newest WQE. On the heap it could share a cache line with the driver's state.
    wqe: [[u8; WQEBB]; MAX_WQEBBS],
}

impl Sq {
    pub fn new(layout: &Layout, inline: bool) -> Sq {
        Sq {
            cq: Cq::new(layout.send.cq),
            inline,
            next: 0,
            released: 0,
            frames: 0,
            wqe: [[0; _]; _],
        }
    }

    /// Executes the WQEs up to the doorbell record's counter, if the doorbell has rung.
    pub fn serve(&mut self, layout: &Layout) -> Result<()> {
        let ring = &layout.send.wq;
        let head = ring.counters()[1] as u16;
        let Some(doorbell) = layout.take_doorbell() else {
            ensure!(head == self.next, "WQEs were posted without a doorbell");
            return Ok(());
        };
        ensure!(
            u32::from(head.wrapping_sub(self.released)) <= ring.entries,
            "the send queue overran"
        );
        while self.next != head {
            let index = self.next;
            self.execute(layout, head.wrapping_sub(index))
                .map_err(|error| anyhow!("send WQE {index}: {error}"))?;
        }
        ensure!(
            self.wqe[0].starts_with(&doorbell),
            "the doorbell does not name the last WQE"
        );
        Ok(())
    }

    fn execute(&mut self, layout: &Layout, posted: u16) -> Result<()> {
        let (queue, index) = (&layout.send, self.next);
        let wqebb = |nth: usize| queue.wq.read::<WQEBB>(u32::from(index) + nth as u32);
        let control = wqebb(0);
        let (opcode, len) = (control[3], usize::from(control[7] & 0x3f) * SEGMENT);
        let wqebbs = len.div_ceil(WQEBB);
        ensure!(
            be32(&control, 0) >> 8 == u32::from(index) && be32(&control, 4) >> 8 == queue.number,
            "it has the wrong index or queue number"
        );
        ensure!(
            (1..=posted.into()).contains(&wqebbs),
            "it takes {wqebbs} WQEBBs of the {posted} that are posted"
        );
        (0..wqebbs).for_each(|nth| self.wqe[nth] = wqebb(nth));
        match opcode {
            NOP => {}
            SEND | ENHANCED_MPSW => self.transmit(layout, len, opcode == ENHANCED_MPSW)?,
            _ => bail!("the emulated card lacks opcode {opcode:#x}"),
        }
        self.next = index.wrapping_add(wqebbs as u16);
        if be32(&control, 8) & CQ_UPDATE != 0 {
            self.released = self.next;
            let source = u32::from(opcode) << 24 | queue.number;
            self.cq.push(new_cqe(CQE_REQ, source, index))?;
        }
        Ok(())
    }

    /// Checks the frames of a WQE. In a multi-packet WQE each data segment is a frame, and in any
    /// other they make one frame together.
    fn transmit(&mut self, layout: &Layout, len: usize, multi_packet: bool) -> Result<()> {
        let wqe = &self.wqe.as_flattened()[..len];
        let inline = |start: usize, len: u32| {
            let bytes = wqe.get(start..start + len as usize);
            let bytes = bytes.context("its inline bytes do not fit its segments")?;
            anyhow::Ok((bytes, (start + bytes.len()).next_multiple_of(SEGMENT)))
        };
        ensure!(wqe.len() > 2 * SEGMENT, "it has no frame");
        let (headers, mut at) = inline(INLINE_HEADERS, be32(wqe, INLINE_SIZE) >> 16)?;
        ensure!(
            headers.is_empty() || !multi_packet,
            "a multi-packet WQE has no inline headers"
        );
        let (mut bytes, mut matched, mut is_inline) = (headers, 0, true);
        loop {
            let number = self.frames;
            let changed = || anyhow!("frame {number} did not leave as it arrived");
            ensure!(frame(number)[matched..].starts_with(bytes), changed());
            ensure!(
                bytes.is_empty() || is_inline == self.inline,
                "frame {number} was not sent {}",
                if self.inline { "inline" } else { "by pointer" }
            );
            matched += bytes.len();
            if at == len || (multi_packet && at > 2 * SEGMENT) {
                ensure!(matched == FRAME_LEN, changed());
                (self.frames, matched) = (number + 1, 0);
            }
            if at == len {
                return Ok(());
            }
            let count = be32(wqe, at);
            is_inline = count & INLINE != 0;
            (bytes, at) = if is_inline {
                inline(at + 4, count & !INLINE)?
            } else {
                (layout.send.mkey.gather(&wqe[at..])?, at + SEGMENT)
            };
        }
    }
}
