//! One trial: the timed loop of a polling thread. Nothing in it allocates, and it enters the kernel
//! only if another polling thread keeps the pool's lock.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use anyhow::Result;
use mlx_pmd::{Burst, Packet, Pool, RxQueue, TxQueue};
use mlx_pmd_tools::recovery;

use crate::traffic::probe::Probes;
use crate::traffic::{SECOND, Surroundings, WAIT_AFTER_STOP};

/// How far a sender may be behind and still catch up. Beyond that its schedule slips, because
/// a burst to catch up would lose frames at a rate that the path can carry.
const SLACK: u64 = 50_000;
/// A trial whose wires wait for the sender ends after so many times its length.
const LONGEST_STRETCH: u64 = 10;

/// Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Frames per second. Without it, as many as the card takes.
    pub rate: Option<f64>,
    pub duration: u64,
    pub burst: usize,
    /// How long to wait for the last frames.
    pub timeout: u64,
    /// Whether the wires are models that follow the schedule's time. They then see an even rate,
    /// however often this thread loses its core.
    pub wires_wait: bool,
}

/// What the threads of a trial share. RSS gives each the frames that others sent.
pub struct Trial<'a> {
    plan: Plan,
    probes: Probes,
    pool: &'a Pool,
    threads: usize,
    sending: AtomicUsize,
    /// Frames sent less frames received, as far as the threads have told.
    missing: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub sent: u64,
    pub received: u64,
    pub foreign: u64,
    /// The frames that had been received when the sending ended.
    timely: u64,
    /// The numbers sent less the numbers received, so that a duplicate cannot hide a loss.
    balance: u64,
    /// How long the sending took.
    elapsed: u64,
    /// How much of that the wires did not see.
    hidden: u64,
}

impl Counts {
    pub fn merge(self, other: Counts) -> Counts {
        Counts {
            sent: self.sent + other.sent,
            received: self.received + other.received,
            foreign: self.foreign + other.foreign,
            timely: self.timely + other.timely,
            balance: self.balance.wrapping_add(other.balance),
            elapsed: self.elapsed.max(other.elapsed),
            hidden: self.hidden.max(other.hidden),
        }
    }

    pub fn lost(&self) -> u64 {
        self.sent.saturating_sub(self.received)
    }

    /// Whether every frame came back once.
    pub fn intact(&self) -> bool {
        self.sent == self.received && self.balance == 0
    }

    pub fn send_rate(&self) -> f64 {
        self.per_second(self.sent)
    }

    /// Frames that came after the sending ended are left out, as their time is.
    pub fn receive_rate(&self) -> f64 {
        self.per_second(self.timely)
    }

    fn per_second(&self, frames: u64) -> f64 {
        frames as f64 * SECOND as f64 / self.elapsed.max(1) as f64
    }

    /// Whether the wire was really offered `rate`, to within 1%.
    pub fn reached(&self, rate: f64) -> bool {
        let seconds = (self.elapsed - self.hidden) as f64 / SECOND as f64;
        (self.sent + 1) as f64 >= 0.99 * rate * seconds
    }
}

/// A queue pair, and the frames that its send ring has not taken yet.
struct Lane<'a> {
    rx: &'a mut RxQueue,
    tx: &'a mut TxQueue,
    outgoing: Burst,
}

/// One thread's part, allocated before the trial starts.
pub struct Worker<'a> {
    trial: &'a Trial<'a>,
    lanes: Vec<Lane<'a>>,
    blank: Burst,
    incoming: Burst,
    issued: u64,
    counts: Counts,
}

impl<'a> Trial<'a> {
    pub fn new(plan: Plan, probes: Probes, pool: &'a Pool, threads: usize) -> Self {
        Trial {
            plan,
            probes,
            pool,
            threads,
            sending: AtomicUsize::new(threads),
            missing: AtomicU64::new(0),
        }
    }

    pub fn worker(&'a self, queues: &'a mut [(RxQueue, TxQueue)]) -> mlx_pmd::Result<Worker<'a>> {
        let burst = || Burst::new(self.plan.burst);
        let lanes =
            (queues.iter_mut()).map(|(rx, tx)| burst().map(|outgoing| Lane { rx, tx, outgoing }));
        Ok(Worker {
            trial: self,
            lanes: lanes.collect::<Result<_, _>>()?,
            blank: burst()?,
            incoming: burst()?,
            issued: 0,
            counts: Counts::default(),
        })
    }
}

impl Worker<'_> {
    /// Offers up to `due` new frames on one lane, after those that it still holds.
    fn send(&mut self, lane: usize, due: u64) -> Result<()> {
        let Trial { probes, pool, .. } = self.trial;
        let Lane { tx, outgoing, .. } = &mut self.lanes[lane];
        for _ in 0..due.min((outgoing.capacity() - outgoing.len()) as u64) {
            if self.blank.is_empty() {
                pool.fill(&mut self.blank, probes.frame_len());
            }
            let Some(mut packet) = self.blank.pop() else {
                break;
            };
            self.issued += 1;
            probes.write_spread(&mut packet, self.issued);
            self.counts.balance = self.counts.balance.wrapping_add(self.issued);
            drop(outgoing.push(packet));
        }
        if !outgoing.is_empty() {
            self.counts.sent += recovery::send(tx, outgoing)? as u64;
        }
        Ok(())
    }

    /// Returns how many of the trial's frames came.
    fn receive(&mut self, lane: usize) -> Result<u64> {
        let (before, counts) = (self.counts.received, &mut self.counts);
        recovery::receive(self.lanes[lane].rx, &mut self.incoming)?;
        for packet in &self.incoming {
            match self.trial.probes.number(packet) {
                Some(number) => {
                    counts.received += 1;
                    counts.balance = counts.balance.wrapping_sub(number);
                }
                None => counts.foreign += 1,
            }
        }
        // Sending these again spares two turns at the pool's lock, which the threads share, and
        // zeroing them. A foreign frame is never reused, since its payload would leave again.
        let fits = |packet: &Packet| self.trial.probes.number(packet).is_some();
        while self.blank.len() < self.blank.capacity() && self.incoming.last().is_some_and(fits) {
            drop(self.incoming.pop().map(|packet| self.blank.push(packet)));
        }
        self.incoming.clear();
        Ok(counts.received - before)
    }

    pub fn run(mut self, world: &impl Surroundings) -> Result<Counts> {
        let offered = self.offer(world);
        self.counts.timely = self.counts.received;
        // Frames that no ring took were never sent.
        for lane in &mut self.lanes {
            let numbers = lane
                .outgoing
                .iter()
                .filter_map(|packet| self.trial.probes.number(packet));
            self.counts.balance = numbers.fold(self.counts.balance, u64::wrapping_sub);
        }
        let missing = self.counts.sent.wrapping_sub(self.counts.received);
        self.trial.missing.fetch_add(missing, SeqCst);
        self.trial.sending.fetch_sub(1, SeqCst);
        offered
            .and_then(|()| self.drain(world))
            .map(|()| self.counts)
    }

    fn offer(&mut self, world: &impl Surroundings) -> Result<()> {
        let plan = self.trial.plan;
        let period = plan
            .rate
            .map(|rate| self.trial.threads as f64 * SECOND as f64 / rate);
        let (start, mut slipped, mut sender) = (world.now(), 0, 0);
        for lane in (0..self.lanes.len()).cycle() {
            let elapsed = world.now() - start;
            let due = period.map_or(u64::MAX, |period| {
                let next = (self.issued as f64 * period) as u64;
                slipped = elapsed.saturating_sub(next + SLACK).max(slipped);
                (((elapsed - slipped) as f64 / period) as u64 + 1).saturating_sub(self.issued)
            });
            let hidden = if plan.wires_wait { slipped } else { 0 };
            if elapsed - hidden >= plan.duration || world.stopped() {
                (self.counts.elapsed, self.counts.hidden) = (elapsed, hidden);
                break;
            }
            if elapsed >= LONGEST_STRETCH * plan.duration {
                self.counts.elapsed = elapsed;
                break;
            }
            if due != 0 {
                self.send(sender, due)?;
                sender = (sender + 1) % self.lanes.len();
            }
            world.step(Some(start + elapsed - hidden));
            self.receive(lane)?;
        }
        Ok(())
    }

    /// Receives until every thread's frames are back, or none has come for the timeout.
    fn drain(&mut self, world: &impl Surroundings) -> Result<()> {
        let Trial {
            plan,
            sending,
            missing,
            ..
        } = self.trial;
        let mut heard = world.now();
        loop {
            let (now, all_sent) = (world.now(), sending.load(SeqCst) == 0);
            world.step(Some(now));
            let received = (0..self.lanes.len())
                .map(|lane| self.receive(lane))
                .sum::<Result<u64, _>>()?;
            if received != 0 {
                missing.fetch_sub(received, SeqCst);
            }
            if all_sent && missing.load(SeqCst) as i64 <= 0 {
                return Ok(());
            } else if received != 0 || !(all_sent || world.stopped()) {
                heard = now;
            } else if now - heard > plan.timeout || world.stopped() && now - heard > WAIT_AFTER_STOP
            {
                return Ok(());
            }
        }
    }
}
