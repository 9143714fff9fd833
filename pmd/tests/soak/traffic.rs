//! Forwarding as an application would, and following each frame from wire to wire.

use std::collections::VecDeque;

use mlx_pmd::*;

use crate::frames::{LONGEST, Ticket, sent_by, serial_of};
use crate::session::Session;
use crate::steering::Fate;

/// A queue that takes this many turns without getting anywhere is stuck.
const PATIENCE: usize = 100;

/// A queue, and the frames that have yet to come out of it, in order.
pub struct Lane<Queue> {
    pub queue: Option<Queue>,
    pub due: VecDeque<Ticket>,
}

impl<Queue> Lane<Queue> {
    pub fn new(queue: Queue) -> Lane<Queue> {
        Lane {
            queue: Some(queue),
            due: VecDeque::new(),
        }
    }

    /// The ticket of a frame that came out. Those before it are `missing`.
    fn redeem(&mut self, frame: &[u8], missing: &mut u64) -> Ticket {
        let serial = serial_of(frame);
        loop {
            match self.due.pop_front() {
                Some(ticket) if ticket.serial == serial => return ticket,
                Some(_) => *missing += 1,
                None => panic!("frame {serial} came twice, out of order or by the wrong queue"),
            }
        }
    }
}

impl Session<'_> {
    /// Lets the card work, and checks what it has sent.
    pub fn settle(&mut self) {
        self.model().settle();
        for frame in self.setup.models.iter().flat_map(|it| it.take_sent()) {
            let queue = usize::from(frame[5]);
            let ticket = self.tx[queue].redeem(&frame, &mut self.book.not_sent);
            self.soak.frames.check(ticket, sent_by(queue), &frame);
            self.book.left += 1;
        }
    }

    /// Frames arrive on one wire, and do not wait for a buffer.
    pub fn offer(&mut self, count: usize) {
        let (soak, book, mut frame) = (&mut *self.soak, &mut self.book, Vec::new());
        let wire = soak.dice.below(self.setup.models.len());
        for _ in 0..count {
            let mut ticket = soak.frames.next(&mut soak.dice);
            if soak.dice.one_in(1000) {
                ticket.len = LONGEST + 50;
            }
            match self.forecast.fates[ticket.flow] {
                _ if self.unplugged[wire] => book.unplugged += 1,
                _ if ticket.len > LONGEST => book.too_long += 1,
                Fate::Filtered => book.filtered += 1,
                Fate::Dropped => book.dropped += 1,
                Fate::Queue(queue) => self.rx[queue].due.push_back(ticket),
            }
            soak.frames.write(ticket, &mut frame);
            self.setup.models[wire].offer(&frame);
        }
        soak.offered += count as u64;
        book.offered += count as u64;
        self.settle();
    }

    /// Receives into the empty burst, and returns how many came. The application keeps a few.
    pub fn take(&mut self, queue: usize) -> Result<usize, QueueError> {
        let (lane, soak) = (&mut self.rx[queue], &mut *self.soak);
        let rx = lane.queue.as_mut();
        let count = rx.map_or(Ok(0), |rx| rx.receive(&mut self.burst))?;
        self.book.in_hand.clear();
        for packet in self.burst.iter() {
            let ticket = lane.redeem(packet, &mut self.book.not_received);
            let to = soak.frames.streams[ticket.flow].to;
            soak.frames.check(ticket, to.0, packet);
            self.book.in_hand.push_back(ticket);
        }
        self.book.received += count as u64;
        if count > 0 && soak.dice.one_in(16) {
            self.book.in_hand.pop_back();
            soak.hold(self.burst.pop().unwrap());
        }
        Ok(count)
    }

    pub fn send_once(&mut self, queue: usize) -> Result<usize, QueueError> {
        for packet in &mut self.burst {
            packet[..6].copy_from_slice(&sent_by(queue));
        }
        let lane = &mut self.tx[queue];
        let count = lane.queue.as_mut().unwrap().send(&mut self.burst)?;
        lane.due.extend(self.book.in_hand.drain(..count));
        self.book.taken += count as u64;
        Ok(count)
    }

    fn send(&mut self, queue: usize) {
        for _ in 0..PATIENCE {
            let outcome = self.send_once(queue);
            if outcome.is_ok() && self.burst.is_empty() {
                return;
            }
            self.settle();
            self.serve_card();
            self.flush(queue);
        }
        panic!("send queue {queue} is stuck");
    }

    /// Recovers the queue if it has failed. Tells whether it is empty.
    fn flush(&mut self, queue: usize) -> bool {
        let tx = self.tx[queue].queue.as_mut().unwrap();
        let pending = tx.flush();
        if pending.is_err() {
            tx.recover().unwrap();
            self.soak.note("send queue recovered from an error");
        }
        pending == Ok(0)
    }

    /// Hands all that has arrived to the send queues.
    pub fn forward(&mut self) {
        for queue in 0..self.rx.len() {
            loop {
                match self.take(queue) {
                    Ok(0) => break,
                    Ok(_) => {
                        let by = self.soak.dice.below(self.tx.len());
                        self.send(by);
                    }
                    Err(_) => {
                        self.rx[queue].queue.as_mut().unwrap().recover().unwrap();
                        self.soak.note("receive queue recovered from an error");
                    }
                }
            }
        }
    }

    /// Polls, and does what the events ask for.
    pub fn serve_card(&mut self) {
        let events = (self.cards.iter()).flat_map(|it| std::iter::from_fn(|| it.poll().unwrap()));
        let events: Vec<_> = events.collect();
        if events.contains(&Event::CompletionQueueFailed) {
            let (rx, tx) = (self.rx.iter_mut(), self.tx.iter_mut());
            (rx.flat_map(|it| &mut it.queue)).for_each(|it| it.recover().unwrap());
            (tx.flat_map(|it| &mut it.queue)).for_each(|it| it.recover().unwrap());
            self.soak.note("completion queue overran");
        }
    }

    /// Goes on until no frame is on the move.
    pub fn drain(&mut self) {
        self.serve_card();
        self.forward();
        for queue in 0..self.tx.len() {
            let emptied = (0..PATIENCE).any(|_| {
                self.settle();
                self.serve_card();
                self.flush(queue)
            });
            assert!(emptied, "send queue {queue} is stuck");
        }
        self.settle();
    }

    /// Frames that have not come out by now are missing.
    pub fn write_off(&mut self) {
        let count = |due: &mut VecDeque<Ticket>| due.drain(..).count() as u64;
        self.book.not_received += self.rx.iter_mut().map(|it| count(&mut it.due)).sum::<u64>();
        self.book.not_sent += self.tx.iter_mut().map(|it| count(&mut it.due)).sum::<u64>();
    }
}
