//! A stream moves packets from receive queues of one port to a send queue of another.

use anyhow::{Result, anyhow};
use mlx_pmd::{Burst, MacAddress, Pool, RxQueue, TxQueue};

use crate::config::{Config, Route};
use crate::mode::{self, Addresses, Mode};

pub struct Stream {
    pub route: Route,
    /// The number of the send queue, and of the first receive queue.
    pub queue: usize,
    mode: Mode,
    rx: Vec<RxQueue>,
    /// The receive queue whose turn it is.
    turn: usize,
    /// Only `rxonly` has streams without one.
    tx: Option<TxQueue>,
    /// Packets on their way to `tx`. No more are taken until all have gone, so a full send ring
    /// holds the receiver back and drops nothing.
    pending: Burst,
    discarded: Burst,
    /// Packets that were still pending when forwarding stopped.
    abandoned: u64,
    addresses: Addresses,
    generated: Vec<u8>,
    pool: Pool,
}

#[derive(Clone, Copy)]
pub struct StreamStats {
    pub route: Route,
    pub queue: usize,
    pub rx_packets: u64,
    pub tx_packets: u64,
    pub tx_errors: u64,
    pub abandoned: u64,
}

impl StreamStats {
    pub fn tx_dropped(&self) -> u64 {
        self.tx_errors + self.abandoned
    }
}

impl Stream {
    /// `source` is the address of the sending port.
    pub fn new(
        config: &Config,
        route: Route,
        queue: usize,
        (rx, tx): (Vec<RxQueue>, Option<TxQueue>),
        source: MacAddress,
        pool: &Pool,
    ) -> Result<Self> {
        Ok(Self {
            route,
            queue,
            mode: config.mode,
            rx,
            turn: 0,
            tx,
            pending: Burst::new(config.burst),
            discarded: Burst::new(config.burst),
            abandoned: 0,
            addresses: mode::addresses(route.peer, source),
            generated: mode::generated_frame(route.peer, source, config.generated_len)?,
            pool: pool.clone(),
        })
    }

    /// Makes a burst of frames for the next poll to send. Nothing may be pending.
    pub fn generate(&mut self) {
        if self.tx.is_some() {
            self.pool.fill(&mut self.pending, self.generated.len());
            for packet in self.pending.iter_mut() {
                packet.copy_from_slice(&self.generated);
            }
        }
    }

    /// Moves at most one burst. Returns whether any packet moved.
    pub fn poll(&mut self) -> Result<bool> {
        let mut moved = false;
        match self.mode {
            Mode::Rxonly => moved = self.discard()?,
            Mode::Txonly => {
                moved = self.discard()?;
                if self.pending.is_empty() {
                    self.generate();
                }
            }
            Mode::Io | Mode::Mac | Mode::Macswap if self.pending.is_empty() => {
                moved = receive(&mut self.rx, &mut self.turn, &mut self.pending, self.route)?;
                self.rewrite();
            }
            Mode::Io | Mode::Mac | Mode::Macswap => {}
        }
        moved |= self.send()?;
        if !moved {
            // Sent buffers go back to the pool, where a starved receive queue may wait for them.
            self.unsent()?;
        }
        Ok(moved)
    }

    /// Like [`poll`](Self::poll), but takes on no new packet to send.
    pub fn wind_down(&mut self) -> Result<()> {
        if matches!(self.mode, Mode::Rxonly | Mode::Txonly) {
            self.discard()?;
        }
        self.send().map(drop)
    }

    /// How many packets are pending, or with the card but not yet sent.
    pub fn unsent(&mut self) -> Result<usize> {
        let Some(tx) = &mut self.tx else {
            return Ok(0);
        };
        let in_flight = tx.flush().map_err(|error| self.tx_error(error))?;
        Ok(self.pending.len() + in_flight)
    }

    /// Drops and counts the pending packets.
    pub fn abandon(&mut self) {
        self.abandoned += self.pending.len() as u64;
        self.pending.clear();
    }

    pub fn stats(&self) -> StreamStats {
        let tx = self.tx.as_ref().map(TxQueue::stats);
        StreamStats {
            route: self.route,
            queue: self.queue,
            rx_packets: self.rx.iter().map(|rx| rx.stats().packets).sum(),
            tx_packets: tx.map_or(0, |tx| tx.packets),
            tx_errors: tx.map_or(0, |tx| tx.errors),
            abandoned: self.abandoned,
        }
    }

    fn rewrite(&mut self) {
        let packets = self.pending.iter_mut();
        match self.mode {
            Mode::Mac => packets.for_each(|packet| mode::set_addresses(packet, &self.addresses)),
            Mode::Macswap => packets.for_each(|packet| mode::swap_addresses(packet)),
            Mode::Io | Mode::Rxonly | Mode::Txonly => {}
        }
    }

    fn discard(&mut self) -> Result<bool> {
        let received = receive(
            &mut self.rx,
            &mut self.turn,
            &mut self.discarded,
            self.route,
        );
        self.discarded.clear();
        received
    }

    fn send(&mut self) -> Result<bool> {
        let waiting = self.pending.len();
        if waiting > 0
            && let Some(tx) = &mut self.tx
        {
            let sent = tx.send(&mut self.pending);
            sent.map_err(|error| self.tx_error(error))?;
        }
        Ok(self.pending.len() < waiting)
    }

    fn tx_error(&self, error: mlx_pmd::QueueError) -> anyhow::Error {
        anyhow!("port {}, send queue {}: {error}", self.route.to, self.queue)
    }
}

/// Takes a burst from the next queue that has one. Returns whether any had.
fn receive(
    queues: &mut [RxQueue],
    turn: &mut usize,
    burst: &mut Burst,
    route: Route,
) -> Result<bool> {
    for _ in 0..queues.len() {
        *turn = if *turn + 1 < queues.len() {
            *turn + 1
        } else {
            0
        };
        let received = queues[*turn].receive(burst);
        if received.map_err(|error| anyhow!("port {}, receiving: {error}", route.from))? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
