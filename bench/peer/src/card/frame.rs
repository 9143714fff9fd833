//! The frames that the card delivers, and expects to get back.

pub const FRAME_LEN: usize = 64;
pub type Frame = [u8; FRAME_LEN];

/// Every word differs from the others, and from those of every other frame.
pub fn frame(number: u64) -> Frame {
    let mut frame = [0; FRAME_LEN];
    for (nth, word) in (0..).zip(frame.as_chunks_mut().0) {
        *word = (number << 8 | nth).to_be_bytes();
    }
    frame
}
