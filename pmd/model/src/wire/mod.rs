//! The wires that a modelled port can be plugged into: a cable, a loopback plug, capture files or a
//! TAP device.

mod cable;
mod capture;
mod file;
mod shape;
mod tap;

use std::io;
use std::time::Instant;

pub use cable::{CABLE_FRAMES, Cable, Loopback, SHAPED_FRAMES, cable, shaped_cable};
pub use capture::{Capture, CaptureError, CaptureInput, CaptureOutput};
pub use file::{OutputFile, OutputPath};
pub use shape::{BUFFER_TIME, Shape, Stall};
pub use tap::Tap;

/// The far side of a port. Frames carry no frame check sequence.
///
/// The card, not the wire, pads short frames to 60 bytes, in both directions.
pub trait Wire: Send {
    /// Returns the next arriving frame. It stays in place until [`consume`](Wire::consume).
    fn peek(&mut self) -> io::Result<Option<&[u8]>>;

    /// Discards the frame that [`peek`](Wire::peek) last returned.
    fn consume(&mut self);

    /// Whether arriving frames wait for the port and for buffers, instead of being dropped.
    fn waits(&self) -> bool;

    /// Whether the wire has to be told the time.
    fn is_timed(&self) -> bool {
        false
    }

    /// Tells a timed wire the time of the step that begins.
    fn set_time(&mut self, _now: Instant) {}

    /// When the frame that [`peek`](Wire::peek) last returned reached the port, if the wire knows.
    fn arrived(&self) -> Option<Instant> {
        None
    }

    /// Whether the input was finite and its last frame has been consumed.
    fn exhausted(&self) -> bool {
        false
    }

    /// Whether [`send`](Wire::send) can take a frame now. If not, the card holds its send queues.
    fn has_room(&self) -> bool {
        true
    }

    /// Takes a frame that leaves the port.
    fn send(&mut self, frame: &[u8]) -> io::Result<()>;

    /// Writes out whatever [`send`](Wire::send) has buffered.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
