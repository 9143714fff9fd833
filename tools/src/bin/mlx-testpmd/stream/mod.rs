//! A stream moves packets from receive queues of one port to a send queue of another.

mod capture;
mod pacer;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use mlx_pmd::{Burst, MacAddress, Offloads, Packet, Pool, RxQueue, TxQueue};
use mlx_pmd_tools::cli::Console;
use mlx_pmd_tools::recovery;

pub use self::capture::{Recorder, Request};
pub use self::pacer::{Pacer, Rate};
use crate::config::{Config, Route, Sending};
use crate::mode::{self, Addresses, Generator, Mode, csum, echo};
use crate::text::verbose;

pub struct Stream {
    /// Whether the stream has nothing to do but pass `outgoing` from `rx` to `tx`.
    plain: bool,
    rx: Receivers,
    /// Only `rxonly` has streams without one.
    tx: Option<TxQueue>,
    /// Packets that are ready for `tx`. No more are taken until all have gone, so a full send ring
    /// holds the receiver back and drops nothing.
    outgoing: Burst,
    /// Packets before `outgoing`, which the rate limit may hold back.
    waiting: Burst,
    discarded: Burst,
    mode: Mode,
    sending: Sending,
    source: MacAddress,
    addresses: Addresses,
    generator: Generator,
    /// Bursts of `tx_first` that are yet to be made.
    first_bursts: usize,
    extras: Extras,
    /// The queues' counts are those from before the stream had them.
    stats: StreamStats,
}

struct Receivers {
    /// Each with its number.
    queues: Vec<(usize, RxQueue)>,
    /// The one that was read last.
    turn: usize,
    port: usize,
}

/// The queues of a stream.
pub type Ends = (Vec<(usize, RxQueue)>, Option<TxQueue>);

/// What a stream does besides its mode.
pub struct Extras {
    pub received: Observers,
    pub sent: Observers,
    pub pacer: Option<Arc<Pacer>>,
}

/// Who sees the packets of one direction.
pub struct Observers {
    pub verbose: Option<Console>,
    pub recorder: Option<Arc<Recorder>>,
}

impl Observers {
    fn is_empty(&self) -> bool {
        self.verbose.is_none() && self.recorder.is_none()
    }

    fn show(&self, packets: &[Packet], describe: impl FnOnce() -> String) -> Result<()> {
        if let Some(recorder) = &self.recorder {
            recorder.record(packets)?;
        }
        (self.verbose).map_or(Ok(()), |console| console.text(describe()))
    }
}

#[derive(Clone, Copy)]
pub struct StreamStats {
    pub route: Route,
    /// The number of the send queue, and of the first receive queue.
    pub queue: usize,
    pub rx_packets: u64,
    pub tx_packets: u64,
    pub tx_errors: u64,
    /// Packets that could not be sent when forwarding stopped.
    pub abandoned: u64,
    /// Wrong IPv4 checksums, and wrong TCP or UDP ones, that mode `csum` saw.
    pub bad_checksums: [u64; 2],
}

impl StreamStats {
    pub fn tx_dropped(&self) -> u64 {
        self.tx_errors + self.abandoned
    }

    /// Forgets what it received from a port, and what it sent to it.
    pub fn clear(&mut self, port: usize) {
        if self.route.from == port {
            self.rx_packets = 0;
        }
        if self.route.to == port {
            (self.tx_packets, self.tx_errors, self.abandoned) = (0, 0, 0);
        }
    }

    pub fn add_checksums_to(&self, sums: &mut [u64; 2]) {
        (sums.iter_mut().zip(self.bad_checksums)).for_each(|(sum, bad)| *sum += bad);
    }

    pub fn add_to(self, totals: &mut Vec<Self>) {
        let key = |stats: &Self| (stats.route.from, stats.route.to, stats.queue);
        match totals.iter_mut().find(|total| key(total) == key(&self)) {
            Some(total) => total.add(&self),
            None => totals.push(self),
        }
    }

    fn add(&mut self, other: &Self) {
        self.rx_packets += other.rx_packets;
        self.tx_packets += other.tx_packets;
        self.tx_errors += other.tx_errors;
        self.abandoned += other.abandoned;
    }
}

impl Stream {
    /// `source` is the address of the sending port.
    pub fn new(
        config: &Config,
        (route, queue): (Route, usize),
        (queues, tx): Ends,
        source: MacAddress,
        pool: &Pool,
        extras: Extras,
    ) -> Result<Self> {
        let mut stream = Self {
            plain: false,
            rx: Receivers {
                queues,
                turn: 0,
                port: route.from,
            },
            tx,
            outgoing: Burst::new(config.burst)?,
            waiting: Burst::new(config.burst)?,
            discarded: Burst::new(config.burst)?,
            mode: config.mode,
            sending: config.ports[&route.to].sending.clone(),
            source,
            addresses: mode::addresses(route.peer, source),
            generator: Generator::new(config, route.peer, source, pool)?,
            first_bursts: 0,
            extras,
            stats: StreamStats {
                route,
                queue,
                rx_packets: 0,
                tx_packets: 0,
                tx_errors: 0,
                abandoned: 0,
                bad_checksums: [0; 2],
            },
        };
        stream.stats = stream.counted();
        Ok(stream)
    }

    /// Has a new stream begin by sending generated bursts.
    pub fn send_first(&mut self, bursts: usize) {
        self.first_bursts = if self.tx.is_some() { bursts } else { 0 };
    }

    /// Moves at most one burst. Returns whether any packet moved.
    #[inline]
    pub fn poll(&mut self) -> Result<bool> {
        let mut moved = match self.plain {
            true => self.outgoing.is_empty() && self.rx.receive(&mut self.outgoing)?,
            false => self.work()?,
        };
        moved |= self.send()?;
        if !moved {
            // Sent buffers go back to the pool, where a starved receive queue may wait for them.
            self.unsent()?;
        }
        Ok(moved)
    }

    /// All that a stream that is not plain does before it sends. Returns whether it received.
    #[inline(never)]
    fn work(&mut self) -> Result<bool> {
        let mut received = self.discard()?;
        if self.outgoing.is_empty() {
            if self.waiting.is_empty() {
                received |= self.refill()?;
            }
            self.release(true)?;
        }
        Ok(received)
    }

    fn refill(&mut self) -> Result<bool> {
        if self.first_bursts > 0 || self.mode.generates() {
            self.generator.fill(&mut self.waiting);
            self.first_bursts = (self.first_bursts).saturating_sub(self.waiting.len().min(1));
            return Ok(false);
        }
        let extras = &self.extras;
        self.plain = self.mode == Mode::Io
            && self.sending.vlan.is_none()
            && extras.pacer.is_none()
            && extras.received.is_empty()
            && extras.sent.is_empty();
        if self.mode.discards() || !self.rx.receive_for(&extras.received, &mut self.waiting)? {
            return Ok(false);
        }
        self.rewrite();
        Ok(true)
    }

    fn rewrite(&mut self) {
        let (packets, addresses) = (self.waiting.iter_mut(), &self.addresses);
        match self.mode {
            Mode::Mac => packets.for_each(|packet| mode::set_addresses(packet, addresses)),
            Mode::Macswap => packets.for_each(|packet| mode::swap_addresses(packet)),
            Mode::Csum => packets.for_each(|packet| {
                let counts = self.stats.bad_checksums.iter_mut();
                (counts.zip(csum::faults(packet))).for_each(|(sum, bad)| *sum += u64::from(bad));
                if !self.sending.keep_addresses {
                    mode::set_addresses(packet, addresses);
                }
            }),
            Mode::Icmpecho => (self.waiting).retain(|packet| echo::answer(packet, self.source)),
            Mode::Io | Mode::Rxonly | Mode::Txonly | Mode::Flowgen => {}
        }
    }

    /// Makes waiting packets ready to send. `outgoing` has to be empty.
    fn release(&mut self, paced: bool) -> Result<()> {
        let count = match &self.extras.pacer {
            _ if self.waiting.is_empty() => 0,
            Some(pacer) if paced => pacer.admit(self.waiting.iter().map(|packet| packet.len())),
            _ => self.waiting.len(),
        };
        if count == 0 {
            return Ok(());
        }
        std::mem::swap(&mut self.waiting, &mut self.outgoing);
        while self.outgoing.len() > count
            && let Some(packet) = self.outgoing.pop()
        {
            // Both bursts have the same capacity.
            let _ = self.waiting.push(packet);
        }
        self.waiting.reverse();
        if self.mode == Mode::Csum || self.sending.vlan.is_some() {
            for packet in self.outgoing.iter_mut() {
                let mut offloads = match self.mode {
                    Mode::Csum => csum::renew(packet, &self.sending),
                    _ => Offloads::default(),
                };
                offloads.vlan = self.sending.vlan;
                packet.set_offloads(offloads);
            }
        }
        let (port, queue) = (self.stats.route.to, self.stats.queue);
        let describe = || verbose::sent(port, queue, &self.outgoing);
        self.extras.sent.show(&self.outgoing, describe)
    }

    /// Like [`poll`](Self::poll), but sends only what it has or owes, and heeds no rate limit.
    /// Under one, it makes no more first bursts.
    pub fn wind_down(&mut self) -> Result<()> {
        self.discard()?;
        if self.mode.generates() || self.extras.pacer.is_some() {
            self.first_bursts = 0;
        }
        if self.mode.generates() {
            self.waiting.clear();
        }
        if self.outgoing.is_empty() {
            if self.first_bursts > 0 && self.waiting.is_empty() {
                self.refill()?;
            }
            self.release(false)?;
        }
        self.send().map(drop)
    }

    /// How many packets the stream has or owes, or are with the card but not yet sent.
    pub fn unsent(&mut self) -> Result<usize> {
        let Some(tx) = &mut self.tx else {
            return Ok(0);
        };
        let in_flight = recovery::flush(tx).map_err(|error| self.tx_error(error))?;
        let owed = self.first_bursts * self.waiting.capacity();
        Ok(owed + self.waiting.len() + self.outgoing.len() + in_flight)
    }

    /// Drops and counts the packets that are left, and gives the queues back.
    pub fn dissolve(self) -> (StreamStats, Ends) {
        let mut stats = self.counted();
        stats.abandoned = (self.waiting.len() + self.outgoing.len()) as u64;
        (stats, (self.rx.queues, self.tx))
    }

    /// What the queues have counted beyond `self.stats`.
    pub fn counted(&self) -> StreamStats {
        let tx = self.tx.as_ref().map(TxQueue::stats).unwrap_or_default();
        let rx = self.rx.queues.iter().map(|(_, rx)| rx.stats().packets);
        StreamStats {
            rx_packets: rx.sum::<u64>() - self.stats.rx_packets,
            tx_packets: tx.packets.saturating_sub(self.stats.tx_packets),
            tx_errors: tx.errors - self.stats.tx_errors,
            ..self.stats
        }
    }

    fn discard(&mut self) -> Result<bool> {
        if !self.mode.discards() {
            return Ok(false);
        }
        let received = (self.rx).receive_for(&self.extras.received, &mut self.discarded);
        self.discarded.clear();
        received
    }

    #[inline]
    fn send(&mut self) -> Result<bool> {
        let ready = self.outgoing.len();
        if ready > 0
            && let Some(tx) = &mut self.tx
        {
            let sent = recovery::send(tx, &mut self.outgoing);
            sent.map_err(|error| self.tx_error(error))?;
        }
        Ok(self.outgoing.len() < ready)
    }

    fn tx_error(&self, error: anyhow::Error) -> anyhow::Error {
        let StreamStats { route, queue, .. } = self.stats;
        anyhow!("port {}, send queue {queue}: {error:#}", route.to)
    }
}

impl Receivers {
    /// Takes a burst from the next queue that has one. Returns whether any had.
    #[inline]
    fn receive(&mut self, burst: &mut Burst) -> Result<bool> {
        for _ in 0..self.queues.len() {
            let next = self.turn + 1;
            self.turn = if next < self.queues.len() { next } else { 0 };
            let received = recovery::receive(&mut self.queues[self.turn].1, burst);
            if received.map_err(|error| anyhow!("port {}, receiving: {error:#}", self.port))? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn receive_for(&mut self, observers: &Observers, burst: &mut Burst) -> Result<bool> {
        let received = self.receive(burst)?;
        if received {
            let queue = self.queues[self.turn].0;
            observers.show(burst, || verbose::received(self.port, queue, burst))?;
        }
        Ok(received)
    }
}
