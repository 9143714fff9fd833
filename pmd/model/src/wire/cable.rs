//! Wires that stay in the process: a cable between two ports, and a loopback plug.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::Wire;
use super::shape::{Shape, Shaper};

/// How many frames a cable holds in each direction, and a loopback plug in all.
///
/// A full wire holds its sender back, so a forwarding loop keeps moving for as long as no more
/// than this many frames per wire circulate in it.
pub const CABLE_FRAMES: usize = 1024;

/// How many frames one direction holds if it has a [`Shape`]. Frames spend time on such a wire, so
/// it needs more room.
pub const SHAPED_FRAMES: usize = 32_768;

#[derive(Debug)]
struct Frame {
    bytes: Vec<u8>,
    /// When it reaches the far end, or `None` if the lane has no shape.
    arrival: Option<Instant>,
}

/// One direction of a cable.
#[derive(Debug)]
struct Lane {
    frames: VecDeque<Frame>,
    shaper: Option<Shaper>,
    /// Buffers of frames that have arrived, kept for the next ones.
    spare: Vec<Vec<u8>>,
}

fn lane(shape: Shape) -> Arc<Mutex<Lane>> {
    Arc::new(Mutex::new(Lane {
        frames: VecDeque::new(),
        shaper: Shaper::new(shape),
        spare: Vec::new(),
    }))
}

fn lock(lane: &Mutex<Lane>) -> MutexGuard<'_, Lane> {
    lane.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One end of a [`cable`]. Only a rate limit loses frames: arrivals wait, and the sender waits
/// for room.
#[derive(Debug)]
pub struct Cable {
    incoming: Arc<Mutex<Lane>>,
    outgoing: Arc<Mutex<Lane>>,
    /// The oldest frame, moved out of the lane so that it can be lent without the lock.
    head: Option<Frame>,
    timed: bool,
    now: Instant,
}

/// Makes a cable and returns its two ends.
pub fn cable() -> (Cable, Cable) {
    shaped_cable(Shape::default(), Shape::default())
}

/// Makes a [`cable`] with a shape for what the first end sends, and one for what the second sends.
pub fn shaped_cable(there: Shape, back: Shape) -> (Cable, Cable) {
    let (there, back) = (lane(there), lane(back));
    (Cable::end(&back, &there), Cable::end(&there, &back))
}

impl Cable {
    fn end(incoming: &Arc<Mutex<Lane>>, outgoing: &Arc<Mutex<Lane>>) -> Self {
        Self {
            incoming: Arc::clone(incoming),
            outgoing: Arc::clone(outgoing),
            head: None,
            timed: [incoming, outgoing]
                .iter()
                .any(|lane| lock(lane).shaper.is_some()),
            now: Instant::now(),
        }
    }
}

impl Wire for Cable {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        if self.head.is_none() {
            self.head = lock(&self.incoming).frames.pop_front();
        }
        let head = self
            .head
            .as_ref()
            .filter(|head| head.arrival <= Some(self.now));
        Ok(head.map(|head| &head.bytes[..]))
    }

    fn consume(&mut self) {
        if let Some(frame) = self.head.take() {
            lock(&self.incoming).spare.push(frame.bytes);
        }
    }

    fn waits(&self) -> bool {
        true
    }

    fn is_timed(&self) -> bool {
        self.timed
    }

    fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    fn arrived(&self) -> Option<Instant> {
        self.head.as_ref()?.arrival
    }

    fn has_room(&self) -> bool {
        let lane = lock(&self.outgoing);
        lane.frames.len() < lane.shaper.as_ref().map_or(CABLE_FRAMES, |_| SHAPED_FRAMES)
    }

    // A card asks for room once for each WQE, which may hold several frames. So the lane takes them
    // all, and exceeds its limit by at most one WQE.
    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        let mut lane = lock(&self.outgoing);
        let shaper = lane.shaper.as_mut();
        let arrival = match shaper.map(|shaper| shaper.arrival(self.now, frame.len())) {
            Some(None) => return Ok(()),
            shaped => shaped.flatten(),
        };
        let mut bytes = lane.spare.pop().unwrap_or_default();
        bytes.clear();
        bytes.extend_from_slice(frame);
        lane.frames.push_back(Frame { bytes, arrival });
        Ok(())
    }
}

/// A loopback plug: what the port sends comes back to it, in order.
#[derive(Debug)]
pub struct Loopback(Cable);

impl Loopback {
    /// Makes a plug with no frame in it.
    pub fn new() -> Self {
        Self::shaped(Shape::default())
    }

    /// Makes an empty plug that delays, stalls or limits its frames as `shape` says.
    pub fn shaped(shape: Shape) -> Self {
        let lane = lane(shape);
        Self(Cable::end(&lane, &lane))
    }
}

impl Default for Loopback {
    fn default() -> Self {
        Self::new()
    }
}

impl Wire for Loopback {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        self.0.peek()
    }

    fn consume(&mut self) {
        self.0.consume();
    }

    fn waits(&self) -> bool {
        self.0.waits()
    }

    fn is_timed(&self) -> bool {
        self.0.is_timed()
    }

    fn set_time(&mut self, now: Instant) {
        self.0.set_time(now);
    }

    fn arrived(&self) -> Option<Instant> {
        self.0.arrived()
    }

    fn has_room(&self) -> bool {
        self.0.has_room()
    }

    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.send(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cable_carries_each_direction_apart() {
        let (mut a, mut b) = cable();
        a.send(b"to b").unwrap();
        assert_eq!(a.peek().unwrap(), None);
        b.send(b"to a").unwrap();
        assert_eq!(a.peek().unwrap(), Some(&b"to a"[..]));
        assert_eq!(b.peek().unwrap(), Some(&b"to b"[..]));
        assert_eq!(b.peek().unwrap(), Some(&b"to b"[..]));
        b.consume();
        assert_eq!(b.peek().unwrap(), None);
    }

    #[test]
    fn a_full_plug_holds_the_sender_back_and_keeps_the_order() {
        let mut plug = Loopback::new();
        for number in 0..CABLE_FRAMES {
            assert!(plug.has_room());
            plug.send(&number.to_be_bytes()).unwrap();
        }
        assert!(!plug.has_room());
        for number in 0..CABLE_FRAMES {
            assert_eq!(plug.peek().unwrap(), Some(&number.to_be_bytes()[..]));
            plug.consume();
            assert!(plug.has_room());
        }
    }

    #[test]
    fn a_delayed_frame_shows_when_it_is_due_and_keeps_that_time() {
        let delay = std::time::Duration::from_micros(50);
        let there = Shape {
            delay,
            ..Shape::default()
        };
        let ((mut a, mut b), start) = (shaped_cable(there, Shape::default()), Instant::now());
        a.set_time(start);
        a.send(b"slow").unwrap();
        b.send(b"quick").unwrap();
        assert_eq!(a.peek().unwrap(), Some(&b"quick"[..]));
        b.set_time(start + delay / 2);
        assert_eq!(b.peek().unwrap(), None);
        b.set_time(start + 3 * delay);
        assert_eq!(b.peek().unwrap(), Some(&b"slow"[..]));
        assert_eq!(b.arrived(), Some(start + delay));
    }

    #[test]
    fn buffers_are_used_again() {
        let mut plug = Loopback::new();
        for _ in 0..10 {
            plug.send(&[0; 64]).unwrap();
            plug.peek().unwrap();
            plug.consume();
            assert_eq!(lock(&plug.0.incoming).spare.len(), 1);
        }
    }
}
