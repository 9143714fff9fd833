//! Opens a card in internal loopback for one check, and sends frames through it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::cli::Interrupt;
use crate::devices::{SelectedCard, model_failures};
use anyhow::{Result, anyhow, bail, ensure};
use etherparse::PacketBuilder;
use mlx_pmd::*;

use crate::testpmd::mode::GENERATED_HEADERS;

pub const RING: usize = 256;
const LINK_WAIT: Duration = Duration::from_secs(30);
/// How long nothing may happen before a frame counts as lost.
const LOSS_TIMEOUT: Duration = Duration::from_secs(3);

/// The port of a card that is being tested.
#[derive(Clone, Copy)]
pub struct PortUnderTest<'a> {
    pub target: &'a SelectedCard,
    pub index: usize,
    pub interrupt: Interrupt,
}

/// What is known of a card before the checks.
pub struct CardState {
    pub info: CardInfo,
    pub capabilities: Capabilities,
    pub link_up: bool,
}

pub fn read_card_state(under_test: PortUnderTest) -> Result<CardState> {
    let loopback = LoopbackPort::open(
        under_test,
        &under_test.target.options,
        PortConfig::default(),
    )?;
    let state = CardState {
        info: loopback.card.info().clone(),
        capabilities: loopback.card.capabilities(),
        link_up: loopback.wait_for_link()?,
    };
    loopback.close().map(|()| state)
}

pub struct LoopbackPort<'a> {
    pub queues: Queues,
    pub port: Port,
    card: Card,
    pool: Pool,
    config: PortConfig,
    target: &'a SelectedCard,
    interrupt: Interrupt,
}

impl<'a> LoopbackPort<'a> {
    pub fn open(
        PortUnderTest {
            target,
            index,
            interrupt,
        }: PortUnderTest<'a>,
        options: &CardOptions,
        mut config: PortConfig,
    ) -> Result<Self> {
        (config.rx_ring, config.tx_ring, config.loopback) = (RING, RING, true);
        let (domain, device) = target.attach()?;
        let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
        let card = Card::open(device, options)?;
        let mut port = card.port(index)?;
        Ok(LoopbackPort {
            queues: port.start(&config, &pool)?,
            port,
            card,
            pool,
            config,
            target,
            interrupt,
        })
    }

    pub fn wait_for_link(&self) -> Result<bool> {
        let deadline = Instant::now() + LINK_WAIT;
        while !self.port.link()?.up {
            ensure!(!self.interrupt.arrived(), "the self-test was interrupted");
            if Instant::now() > deadline {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(true)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.port.stop()?;
        self.queues.rx.clear();
        self.queues.tx.clear();
        self.queues = self.port.start(&self.config, &self.pool)?;
        Ok(())
    }

    /// Sends a distinct frame of each length, each of another flow, in bursts of `burst`. Returns
    /// how many came back on each receive queue, once all have, unchanged.
    pub fn exchange(&mut self, lengths: &[usize], burst: usize) -> Result<Vec<usize>> {
        let mac = self.port.mac();
        let frames = lengths
            .iter()
            .enumerate()
            .map(|(n, &len)| frame(mac, n, len));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let mut per_queue = vec![0; self.queues.rx.len()];
        for (round, frames) in frames.chunks(burst).enumerate() {
            let mut out = Burst::new(burst)?;
            for frame in frames {
                let packet = self.pool.alloc_unzeroed(frame.len());
                let mut packet = packet.ok_or_else(|| anyhow!("buffers do not come back"))?;
                packet.copy_from_slice(frame);
                out.push(packet).expect("a chunk fits its burst");
            }
            let queue = round % self.queues.tx.len();
            self.send_and_check(queue, &mut out, frames, &mut per_queue)?;
        }
        Ok(per_queue)
    }

    fn send_and_check(
        &mut self,
        queue: usize,
        out: &mut Burst,
        frames: &[Vec<u8>],
        per_queue: &mut [usize],
    ) -> Result<()> {
        let mut awaited: HashMap<&[u8], usize> = frames.iter().map(|f| &f[..]).zip(0..).collect();
        let (mut back, mut deadline) = (Burst::new(32)?, Instant::now() + LOSS_TIMEOUT);
        let mac = self.port.mac();
        loop {
            let late = Instant::now() > deadline;
            let tx = &mut self.queues.tx[queue];
            tx.send(out)?;
            let unsent = tx.flush()?;
            if let Some(model) = &self.target.model {
                model.settle();
                model.take_sent();
            }
            for (rx, count) in self.queues.rx.iter_mut().zip(&mut *per_queue) {
                rx.receive(&mut back)?;
                // Other stations may be sending to the port meanwhile.
                for packet in back.drain().filter(|packet| packet[6..12] == mac.0) {
                    if awaited.remove(&packet[..]).is_none() {
                        bail!(describe_difference(&packet, frames));
                    }
                    *count += 1;
                    deadline = Instant::now() + LOSS_TIMEOUT;
                }
            }
            if awaited.is_empty() && unsent == 0 {
                return Ok(());
            }
            if late && Instant::now() > deadline {
                self.card.poll()?;
                let (lost, all) = (awaited.len(), frames.len());
                let link = if self.port.link()?.up { "up" } else { "down" };
                bail!(
                    "{lost} of {all} frames did not come back; {unsent} sends are open, and the link is {link}"
                );
            }
        }
    }

    /// Closes the card. Fails if that does, if a buffer leaked, or if the model found something
    /// wrong.
    pub fn close(self) -> Result<()> {
        drop((self.queues, self.port));
        self.card.close()?;
        let leaked = self.pool.capacity() - self.pool.available();
        ensure!(leaked == 0, "{leaked} buffers did not come back");
        let failure = self.target.model.iter().flat_map(model_failures).next();
        failure.map_or(Ok(()), Err)
    }
}

/// A frame from the port to itself, which the card loops back internally.
fn frame(mac: MacAddress, number: usize, len: usize) -> Result<Vec<u8>> {
    let payload: Vec<u8> = (0..len - GENERATED_HEADERS)
        .map(|offset| (((number + 1) * 0x9e37 * (offset + 1)) >> 7) as u8)
        .collect();
    let mut frame = Vec::with_capacity(len);
    PacketBuilder::ethernet2(mac.0, mac.0)
        .ipv4(
            [198, 18, (number >> 8) as u8, number as u8],
            [198, 19, 0, 1],
            64,
        )
        .udp(9, 9)
        .write(&mut frame, &payload)?;
    Ok(frame)
}

/// Says how a frame differs from the most similar one that was sent.
fn describe_difference(got: &[u8], sent: &[Vec<u8>]) -> String {
    let common = |frame: &[u8]| frame.iter().zip(got).take_while(|(a, b)| a == b).count();
    let nearest = sent.iter().max_by_key(|frame| common(frame));
    let nearest = nearest.expect("a burst is not empty");
    let (at, len) = (common(nearest), nearest.len());
    match (nearest.get(at), got.get(at)) {
        (Some(was), Some(is)) => {
            format!("byte {at} of a {len}-byte frame came back as {is:#04x}, not {was:#04x}")
        }
        (None, None) => format!("a {len}-byte frame came back twice"),
        _ => format!("a {len}-byte frame came back with {} bytes", got.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_damage_is_told_apart() {
        let sent = [vec![1, 2, 3], vec![1, 5, 6, 7]];
        let told = |got: &[u8]| describe_difference(got, &sent);
        assert_eq!(
            told(&[1, 5, 6, 8]),
            "byte 3 of a 4-byte frame came back as 0x08, not 0x07"
        );
        assert_eq!(told(&[1, 5, 6]), "a 4-byte frame came back with 3 bytes");
        assert_eq!(told(&[1, 2, 3]), "a 3-byte frame came back twice");
    }
}
