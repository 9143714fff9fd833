//! The card, reduced to one receive and one send queue, for either driver.
//!
//! It touches only what a card would: the rings, the records, the doorbell and the frames. It runs
//! while the driver does not, so the order of its stores does not matter.

mod completions;
mod memory;
mod receive;
mod send;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};

pub use memory::{Layout, Queue, Ring};
use receive::Receiver;
use send::Sender;

pub const FRAME_LEN: usize = 64;
type Frame = [u8; FRAME_LEN];

/// Every word differs from the others, and from those of every other frame.
fn frame(number: u64) -> Frame {
    let mut frame = [0; FRAME_LEN];
    for (nth, word) in (0..).zip(frame.as_chunks_mut().0) {
        *word = (number << 8 | nth).to_be_bytes();
    }
    frame
}

fn be32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|nth| bytes[offset + nth]))
}

/// Aligned, so that a player on another core shares no cache line with the driver's state.
#[repr(align(128))]
pub struct Player {
    layout: Layout,
    receiver: Receiver,
    sender: Sender,
}

impl Player {
    /// # Safety
    ///
    /// `layout` must describe unused queues, and addresses that are this process's own. All of it
    /// must be valid whenever the player is called, and the driver must not run during a call.
    #[allow(unsafe_code)]
    pub unsafe fn new(layout: Layout, compressed: bool) -> Player {
        Player {
            receiver: Receiver::new(&layout, compressed),
            sender: Sender::new(&layout),
            layout,
        }
    }

    /// Receives the next `count` frames.
    pub fn deliver(&mut self, count: usize) -> Result<()> {
        self.receiver.deliver(&self.layout, count)
    }

    /// Sends what the driver has posted, which must be every frame so far, unchanged and in order.
    pub fn collect(&mut self) -> Result<()> {
        self.sender.serve(&self.layout)?;
        let (arrived, left) = (self.receiver.frames, self.sender.frames);
        ensure!(arrived == left, "{arrived} frames arrived, but {left} left");
        Ok(())
    }
}
