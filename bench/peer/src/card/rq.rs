//! The card's side of a cyclic receive queue.

use anyhow::{Result, ensure};

use super::cq::{BYTE_COUNT, Cq, new_cqe, set};
use super::frame::{FRAME_LEN, frame};
use super::memory::Layout;

const CQE_RESP_SEND: u8 = 2;
/// The byte of a CQE with the checksum status bits. A frame that is not IP has only `L2_OK`.
const HDS_IP_EXT: usize = 0x1c;
const L2_OK: u8 = 1;

pub struct Rq {
    cq: Cq,
    compressed: bool,
    pub frames: u64,
}

impl Rq {
    pub fn new(layout: &Layout, compressed: bool) -> Rq {
        Rq {
            cq: Cq::new(layout.receive.cq),
            compressed,
            frames: 0,
        }
    }

    pub fn deliver(&mut self, layout: &Layout, count: usize) -> Result<()> {
        let (queue, first) = (&layout.receive, self.frames);
        let [head, _] = queue.wq.counters();
        let posted = (head as u16).wrapping_sub(first as u16);
        ensure!(
            (count..=queue.wq.entries as usize).contains(&posted.into()),
            "{count} frames arrive, and the record says that {posted} buffers are posted"
        );
        self.frames += count as u64;
        for number in first..self.frames {
            layout.scatter(&queue.wq.read::<16>(number as u32), frame(number))?;
        }
        let received = |number: u64| {
            let mut cqe = new_cqe(CQE_RESP_SEND, queue.number, number as u16);
            set(&mut cqe, BYTE_COUNT, FRAME_LEN as u32);
            cqe[HDS_IP_EXT] = L2_OK;
            cqe
        };
        let cq = &mut self.cq;
        if self.compressed && count > 1 {
            cq.push_session(received(first), count as u32, FRAME_LEN as u32)
        } else {
            (first..self.frames).try_for_each(|number| cq.push(received(number)))
        }
    }
}
