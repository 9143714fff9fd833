//! A minimal emulated mlx5 card, with one RQ and one SQ, that serves either driver.
//!
//! It touches only what a card would: the rings, the doorbell records, the doorbell and the frames.
//! It runs while the driver does not, so the order of its stores does not matter.

mod cq;
mod frame;
mod memory;
mod rq;
mod sq;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};

pub use frame::FRAME_LEN;
pub use memory::{Layout, Mkey, Queue, Ring, Strides};
use rq::Rq;
use sq::Sq;

/// How frames pass between driver and card. The card refuses a driver that does otherwise, so two
/// drivers in one mode do like work.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// Frames that arrive together get one compressed session.
    pub compressed: bool,
    /// The RQ is striding.
    pub striding: bool,
    /// Frames are sent wholly inline. Otherwise they are sent wholly by pointer.
    pub inline: bool,
}

/// The card. It is aligned so that on another core it shares no cache line with the driver's state.
#[repr(align(128))]
pub struct EmulatedCard {
    layout: Layout,
    rq: Rq,
    sq: Sq,
}

// SAFETY: like a real card, it may reach the memory from any thread while the driver is not running.
#[allow(unsafe_code)]
unsafe impl Send for EmulatedCard {}

impl EmulatedCard {
    /// # Safety
    ///
    /// `layout` must describe unused queues, and addresses that are this process's own. All of it
    /// must be valid whenever the card is called, and the driver must not run during a call.
    #[allow(unsafe_code)]
    pub unsafe fn new(layout: Layout, mode: Mode) -> Result<EmulatedCard> {
        ensure!(
            (layout.strides.count != 0) == mode.striding,
            "the receive queue did not take the setting for strides"
        );
        Ok(EmulatedCard {
            rq: Rq::new(&layout, mode.compressed),
            sq: Sq::new(&layout, mode.inline),
            layout,
        })
    }

    /// Receives the next `count` frames.
    pub fn deliver(&mut self, count: usize) -> Result<()> {
        self.rq.deliver(&self.layout, count)
    }

    /// Sends what the driver has posted, which must be every frame so far, unchanged and in order.
    pub fn collect(&mut self) -> Result<()> {
        self.sq.serve(&self.layout)?;
        let (arrived, left) = (self.rq.frames, self.sq.frames);
        ensure!(arrived == left, "{arrived} frames arrived, but {left} left");
        Ok(())
    }
}
