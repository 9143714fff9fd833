//! Wires that stay in the process: a cable between two ports, and a loopback plug.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Wire;

/// How many frames a cable holds in each direction, and a loopback plug in all.
///
/// A full wire holds its sender back, so a forwarding loop keeps moving for as long as no more
/// than this many frames per wire circulate in it.
pub const CABLE_FRAMES: usize = 1024;

/// One direction of a cable.
#[derive(Debug, Default)]
struct Lane {
    frames: VecDeque<Vec<u8>>,
    /// Buffers of frames that have arrived, kept for the next ones.
    spare: Vec<Vec<u8>>,
}

fn lock(lane: &Mutex<Lane>) -> MutexGuard<'_, Lane> {
    lane.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One end of a [`cable`]. It loses no frame: arrivals wait, and the sender waits for room.
#[derive(Debug)]
pub struct Cable {
    incoming: Arc<Mutex<Lane>>,
    outgoing: Arc<Mutex<Lane>>,
    /// The oldest frame, moved out of the lane so that it can be lent without the lock.
    head: Option<Vec<u8>>,
}

/// Makes a cable and returns its two ends.
pub fn cable() -> (Cable, Cable) {
    let (there, back) = (Arc::default(), Arc::default());
    (Cable::end(&back, &there), Cable::end(&there, &back))
}

impl Cable {
    fn end(incoming: &Arc<Mutex<Lane>>, outgoing: &Arc<Mutex<Lane>>) -> Self {
        Self {
            incoming: Arc::clone(incoming),
            outgoing: Arc::clone(outgoing),
            head: None,
        }
    }
}

impl Wire for Cable {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        if self.head.is_none() {
            self.head = lock(&self.incoming).frames.pop_front();
        }
        Ok(self.head.as_deref())
    }

    fn consume(&mut self) {
        if let Some(buffer) = self.head.take() {
            lock(&self.incoming).spare.push(buffer);
        }
    }

    fn waits(&self) -> bool {
        true
    }

    fn has_room(&self) -> bool {
        lock(&self.outgoing).frames.len() < CABLE_FRAMES
    }

    // A card asks for room once per work request, which may hold several frames. So the lane
    // takes them all, and overshoots by at most one request.
    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        let mut lane = lock(&self.outgoing);
        let mut buffer = lane.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(frame);
        lane.frames.push_back(buffer);
        Ok(())
    }
}

/// A loopback plug: what the port sends comes back to it, in order and without loss.
#[derive(Debug)]
pub struct Loopback(Cable);

impl Loopback {
    /// Makes a plug with no frame in it.
    pub fn new() -> Self {
        let lane = Arc::default();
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
