//! The card's side of a cyclic receive queue.

use anyhow::{Result, ensure};

use super::completions::{BYTE_COUNT, Completions, completion, set};
use super::{FRAME_LEN, Layout, frame};

const RECEIVED: u8 = 2;
/// The byte of a completion with the checksum verdicts, and the one for a frame that is not IP.
const VERDICTS: usize = 0x1c;
const L2_OK: u8 = 1;

pub struct Receiver {
    completions: Completions,
    compressed: bool,
    pub frames: u64,
}

impl Receiver {
    pub fn new(layout: &Layout, compressed: bool) -> Receiver {
        Receiver {
            completions: Completions::new(layout.receive.completions),
            compressed,
            frames: 0,
        }
    }

    pub fn deliver(&mut self, layout: &Layout, count: usize) -> Result<()> {
        let (queue, first) = (&layout.receive, self.frames);
        let [head, _] = queue.requests.counters();
        let posted = (head as u16).wrapping_sub(first as u16);
        ensure!(
            (count..=queue.requests.entries as usize).contains(&posted.into()),
            "{count} frames arrive, and the record says that {posted} buffers are posted"
        );
        self.frames += count as u64;
        for number in first..self.frames {
            layout.scatter(&queue.requests.read::<16>(number as u32), frame(number))?;
        }
        let received = |number: u64| {
            let mut cqe = completion(RECEIVED, queue.number, number as u16);
            set(&mut cqe, BYTE_COUNT, FRAME_LEN as u32);
            cqe[VERDICTS] = L2_OK;
            cqe
        };
        let completions = &mut self.completions;
        if self.compressed && count > 1 {
            completions.push_session(received(first), count as u32, FRAME_LEN as u32)
        } else {
            (first..self.frames).try_for_each(|number| completions.push(received(number)))
        }
    }
}
