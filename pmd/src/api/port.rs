//! An Ethernet port.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::{RxQueue, TxQueue};
use crate::error::{Error, Result};
use crate::ether::{Drops, Link, MacAddress, PortConfig, PortStats, QueueCounters};
use crate::mem::{Domain, Pool};
use crate::mlx5;
use crate::sync::lock;

/// The queues of a started port. Move each to the thread that will use it.
#[derive(Debug)]
pub struct Queues {
    /// The receive queues, in the order in which RSS numbers them.
    pub rx: Vec<RxQueue>,
    /// The send queues.
    pub tx: Vec<TxQueue>,
}

/// An Ethernet port. It runs until it is stopped, or it and all its queues are dropped.
pub struct Port {
    state: Arc<Mutex<PortState>>,
    mac: MacAddress,
    domain: Domain,
}

pub(super) struct PortState {
    driver: mlx5::Port,
    rx: Vec<Arc<QueueCounters>>,
    tx: Vec<Arc<QueueCounters>>,
    drops: Drops,
    /// Last, so that the port can be taken again only once the driver has let go of it.
    _taken: Arc<()>,
}

impl PortState {
    fn update_drops(&mut self) -> Result<()> {
        self.drops = self.driver.drops()?.unwrap_or(self.drops);
        Ok(())
    }
}

impl Port {
    pub(super) fn new(driver: mlx5::Port, domain: Domain, taken: Arc<()>) -> Result<Port> {
        let mac = Some(driver.permanent_address()?).filter(|mac| mac.is_unicast());
        let state = PortState {
            driver,
            rx: Vec::new(),
            tx: Vec::new(),
            drops: Drops::default(),
            _taken: taken,
        };
        Ok(Port {
            state: Arc::new(Mutex::new(state)),
            mac: mac.unwrap_or_else(MacAddress::random),
            domain,
        })
    }

    /// Creates the queues, fills the receive rings from `pool` and brings the link up. A real link
    /// can take some seconds to follow.
    ///
    /// The send queues take packets of `pool` only. Give two ports one pool to forward between them.
    pub fn start(&mut self, config: &PortConfig, pool: &Pool) -> Result<Queues> {
        config.validate()?;
        config.check_pool(pool)?;
        if !pool.memory().domain().is_same(&self.domain) {
            let what = "the pool belongs to another DMA domain than the port's card";
            return Err(Error::Invalid(what.into()));
        }
        let mut state = lock(&self.state);
        if state.driver.is_running() {
            return Err(Error::Invalid("the port is already started".into()));
        }
        let (rx, tx) = state.driver.start(config, pool, self.mac)?;
        state.rx = rx.iter().map(|queue| queue.counters.clone()).collect();
        state.tx = tx.iter().map(|queue| queue.counters.clone()).collect();
        state.drops = Drops::default();
        let port = &self.state;
        Ok(Queues {
            rx: rx.into_iter().map(|rx| RxQueue::new(rx, port)).collect(),
            tx: tx.into_iter().map(|tx| TxQueue::new(tx, port)).collect(),
        })
    }

    /// Takes the link down and stops receiving. The queues keep their buffers until dropped.
    pub fn stop(&mut self) -> Result<()> {
        let mut state = lock(&self.state);
        let counted = state.update_drops();
        state.driver.stop().and(counted)
    }

    /// The address that the port receives for. A virtual function that was given none has a random one.
    pub fn mac(&self) -> MacAddress {
        self.mac
    }

    /// Receives for another address from now on. The card's own address is not rewritten.
    pub fn set_mac(&mut self, mac: MacAddress) -> Result<()> {
        if !mac.is_unicast() {
            return Err(Error::Invalid(format!("{mac} is not a unicast address")));
        }
        let driver = &mut lock(&self.state).driver;
        match driver.set_address(mac) {
            Ok(()) => self.mac = mac,
            Err(error) => return driver.set_address(self.mac).and(Err(error)),
        }
        Ok(())
    }

    /// Changes whether a started port receives frames for any address. On a virtual function this
    /// has an effect only if the host trusts it (`ip link set DEV vf N trust on`).
    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.driver.is_running() {
            let what = "the port is not started; set `promiscuous` in its configuration";
            return Err(Error::Invalid(what.into()));
        }
        state.driver.set_promiscuous(on)
    }

    /// Asks the card for the state of the link.
    pub fn link(&self) -> Result<Link> {
        lock(&self.state).driver.link()
    }

    /// The counters since the last start. This asks the firmware, so keep it off the packet path.
    ///
    /// The card counts missed frames in 32 bits: `rx_missed` is right if this is called at least
    /// once per four billion of them.
    pub fn stats(&self) -> Result<PortStats> {
        let mut state = lock(&self.state);
        state.update_drops()?;
        let mut stats = PortStats {
            rx_missed: state.drops.missed,
            rx_errors: state.drops.errors,
            ..PortStats::default()
        };
        for queue in state.rx.iter().map(|counters| counters.read()) {
            stats.rx_packets += queue.packets;
            stats.rx_bytes += queue.bytes;
            stats.rx_errors += queue.errors;
            stats.rx_no_buffer += queue.no_buffer;
        }
        for queue in state.tx.iter().map(|counters| counters.read()) {
            stats.tx_packets += queue.packets;
            stats.tx_bytes += queue.bytes;
            stats.tx_errors += queue.errors;
        }
        Ok(stats)
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Port").field(&self.mac).finish()
    }
}
