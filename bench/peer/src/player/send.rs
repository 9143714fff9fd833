//! The card's side of a send queue: NOPs, single and multi-packet sends, with pointers or inline.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::completions::{Completions, completion};
use super::{FRAME_LEN, Layout, be32, frame};

const BLOCK: usize = 64;
const SEGMENT: usize = 16;
/// A request's count of segments has six bits.
const MOST_BLOCKS: usize = 16;
const NOP: u8 = 0x00;
const SEND: u8 = 0x0a;
const MULTI_PACKET: u8 = 0x29;
const SIGNALLED: u32 = 0x08;
const SENT: u8 = 0;
/// The word of the Ethernet segment that holds the size of the inline headers, and their start.
const INLINE_SIZE: usize = 0x1c;
const INLINE_HEADERS: usize = 0x1e;
/// In a data segment's count: the bytes follow in the request.
const INLINE: u32 = 1 << 31;

pub struct Sender {
    completions: Completions,
    /// The next block, and the end of the last request that had a completion.
    next: u16,
    released: u16,
    pub frames: u64,
    /// The newest request. On the heap it could share a cache line with the driver's state.
    request: [[u8; BLOCK]; MOST_BLOCKS],
}

impl Sender {
    pub fn new(layout: &Layout) -> Sender {
        Sender {
            completions: Completions::new(layout.send.completions),
            next: 0,
            released: 0,
            frames: 0,
            request: [[0; _]; _],
        }
    }

    /// Executes the requests up to the record's counter, if the doorbell has rung.
    pub fn serve(&mut self, layout: &Layout) -> Result<()> {
        let ring = &layout.send.requests;
        let head = ring.counters()[1] as u16;
        let Some(doorbell) = layout.take_doorbell() else {
            ensure!(head == self.next, "requests were posted without a doorbell");
            return Ok(());
        };
        ensure!(
            u32::from(head.wrapping_sub(self.released)) <= ring.entries,
            "the send queue overran"
        );
        while self.next != head {
            let index = self.next;
            self.execute(layout, head.wrapping_sub(index))
                .map_err(|error| anyhow!("send request {index}: {error}"))?;
        }
        ensure!(
            self.request[0].starts_with(&doorbell),
            "the doorbell does not name the last request"
        );
        Ok(())
    }

    fn execute(&mut self, layout: &Layout, posted: u16) -> Result<()> {
        let (queue, index) = (&layout.send, self.next);
        let block = |nth: usize| queue.requests.read::<BLOCK>(u32::from(index) + nth as u32);
        let control = block(0);
        let (opcode, len) = (control[3], usize::from(control[7] & 0x3f) * SEGMENT);
        let blocks = len.div_ceil(BLOCK);
        ensure!(
            be32(&control, 0) >> 8 == u32::from(index) && be32(&control, 4) >> 8 == queue.number,
            "it has the wrong index or queue number"
        );
        ensure!(
            (1..=posted.into()).contains(&blocks),
            "it takes {blocks} blocks of the {posted} that are posted"
        );
        (0..blocks).for_each(|nth| self.request[nth] = block(nth));
        match opcode {
            NOP => {}
            SEND | MULTI_PACKET => self.transmit(layout, len, opcode == MULTI_PACKET)?,
            _ => bail!("the player lacks opcode {opcode:#x}"),
        }
        self.next = index.wrapping_add(blocks as u16);
        if be32(&control, 8) & SIGNALLED != 0 {
            self.released = self.next;
            let source = u32::from(opcode) << 24 | queue.number;
            self.completions.push(completion(SENT, source, index))?;
        }
        Ok(())
    }

    /// Each data segment of a multi-packet request is a frame. Those of another make one together.
    fn transmit(&mut self, layout: &Layout, len: usize, multi_packet: bool) -> Result<()> {
        let request = &self.request.as_flattened()[..len];
        let inline = |start: usize, len: u32| {
            let bytes = request.get(start..start + len as usize);
            let bytes = bytes.context("its inline bytes do not fit its segments")?;
            anyhow::Ok((bytes, (start + bytes.len()).next_multiple_of(SEGMENT)))
        };
        ensure!(request.len() > 2 * SEGMENT, "it has no frame");
        let (headers, mut at) = inline(INLINE_HEADERS, be32(request, INLINE_SIZE) >> 16)?;
        ensure!(
            headers.is_empty() || !multi_packet,
            "a multi-packet request has no inline headers"
        );
        let (mut bytes, mut matched) = (headers, 0);
        loop {
            let number = self.frames;
            let changed = || anyhow!("frame {number} did not leave as it arrived");
            ensure!(frame(number)[matched..].starts_with(bytes), changed());
            matched += bytes.len();
            if at == len || (multi_packet && at > 2 * SEGMENT) {
                ensure!(matched == FRAME_LEN, changed());
                (self.frames, matched) = (number + 1, 0);
            }
            if at == len {
                return Ok(());
            }
            (bytes, at) = match be32(request, at) {
                count if count & INLINE != 0 => inline(at + 4, count & !INLINE)?,
                _ => (layout.gather(&request[at..])?, at + SEGMENT),
            };
        }
    }
}
