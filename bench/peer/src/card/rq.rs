//! The card's side of a cyclic receive queue, with a frame to a WQE or with strides.

use anyhow::{Result, ensure};

use super::cq::{BYTE_COUNT, Cq, MiniCqe, new_cqe, set};
use super::frame::{FRAME_LEN, frame};
use super::memory::Layout;

const CQE_RESP_SEND: u8 = 2;
/// The word of a CQE whose low half names the WQE of a striding RQ.
const WQE_ID: usize = 0x00;
/// The byte of a CQE with the checksum status bits. A frame that is not IP has only `L2_OK`.
const HDS_IP_EXT: usize = 0x1c;
const L2_OK: u8 = 1;
/// In a striding RQ the count of strides stands above the length. No stride is too small for one of
/// our frames, so each takes one, and no filler CQE is ever due.
const ONE_STRIDE: u32 = 1 << 16;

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
        let per_wqe = u64::from(layout.strides.count.max(1));
        let (ring, end) = (&layout.receive.wq, self.frames + count as u64);
        let (oldest, [head, _]) = (self.frames / per_wqe, ring.counters());
        let posted = u64::from((head as u16).wrapping_sub(oldest as u16));
        ensure!(
            posted <= ring.entries.into() && end <= (oldest + posted) * per_wqe,
            "{count} frames arrive, and the record says that {posted} buffers are posted"
        );
        while self.frames < end {
            if layout.strides.count == 0 {
                self.fill_wqes(layout, end)?;
            } else {
                self.fill_strides(layout, end)?;
            }
        }
        Ok(())
    }

    /// Receives the frames before number `end`, each into a WQE of its own.
    fn fill_wqes(&mut self, layout: &Layout, end: u64) -> Result<()> {
        let (queue, first) = (&layout.receive, self.frames);
        for number in first..end {
            let segment = queue.wq.read::<16>(number as u32);
            queue.mkey.scatter(&segment, 0, frame(number))?;
        }
        self.frames = end;
        self.complete(layout, 0, first as u16, (end - first) as u16)
    }

    /// Receives as many of the frames before number `end` as the current WQE has strides for. A
    /// compressed session ends with its WQE, because the title names that.
    fn fill_strides(&mut self, layout: &Layout, end: u64) -> Result<()> {
        let (queue, strides) = (&layout.receive, layout.strides);
        let per_wqe = u64::from(strides.count);
        let (wqe, first) = (self.frames / per_wqe, self.frames % per_wqe);
        let count = (end - self.frames).min(per_wqe - first);
        // The data segment follows a link, which a cyclic queue does not use.
        let segment = &queue.wq.read::<32>(wqe as u32)[16..];
        for stride in first..first + count {
            let offset = stride as usize * strides.size as usize;
            queue.mkey.scatter(segment, offset, frame(self.frames))?;
            self.frames += 1;
        }
        self.complete(layout, wqe as u16, first as u16, count as u16)
    }

    /// Completes `count` frames in a row. `first` is the index of the first one's WQE, or of its
    /// stride in WQE `wqe_id`.
    fn complete(&mut self, layout: &Layout, wqe_id: u16, first: u16, count: u16) -> Result<()> {
        let byte_count = match layout.strides.count {
            0 => FRAME_LEN as u32,
            _ => FRAME_LEN as u32 | ONE_STRIDE,
        };
        let mut indices = (0..count).map(|nth| first.wrapping_add(nth));
        let cqe = |index| {
            let mut cqe = new_cqe(CQE_RESP_SEND, layout.receive.number, index);
            set(&mut cqe, WQE_ID, wqe_id.into());
            set(&mut cqe, BYTE_COUNT, byte_count);
            cqe[HDS_IP_EXT] = L2_OK;
            cqe
        };
        if !self.compressed || count == 1 {
            return indices.try_for_each(|index| self.cq.push(cqe(index)));
        }
        let mini_cqe = |index: u16| {
            let mut mini: MiniCqe = [0; _];
            if layout.strides.index_in_mini_cqe {
                set(&mut mini, 0, index.into());
            }
            set(&mut mini, 4, byte_count);
            mini
        };
        self.cq.push_session(cqe(first), indices.map(mini_cqe))
    }
}
