//! An Ethernet port.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::family::{Either, Family, either};
use super::{Clock, RxQueue, TxQueue};
use crate::error::{Error, Result};
use crate::ether::{
    CardOptions, Drops, Filters, Link, MacAddress, PauseFrames, PortConfig, PortStats,
    QueueCounters,
};
use crate::mem::Pool;
use crate::queue::Setup;
use crate::sync::lock;
use crate::{mlx4, mlx5};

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
    pub(super) state: Arc<Mutex<PortState>>,
    pub(super) mac: MacAddress,
    options: CardOptions,
    pub(super) card: Family,
}

pub(super) struct PortState {
    pub(super) driver: Either<mlx5::Port, mlx4::Port>,
    rx: Vec<Arc<QueueCounters>>,
    tx: Vec<Arc<QueueCounters>>,
    drops: Drops,
    pub(super) filters: Filters,
    /// Last, so that the port can be taken again only once the driver has let go of it.
    _taken: Arc<()>,
}

impl PortState {
    fn is_running(&self) -> bool {
        either!(&self.driver, port => port.is_running())
    }

    fn update_drops(&mut self) -> Result<()> {
        self.drops = either!(&mut self.driver, port => port.drops())?.unwrap_or(self.drops);
        Ok(())
    }
}

impl Port {
    pub(super) fn new(
        card: &Family,
        index: usize,
        options: &CardOptions,
        taken: Arc<()>,
    ) -> Result<Port> {
        let driver = match card {
            Family::Mlx5(card) => Either::Mlx5(mlx5::Port::new(card.clone())),
            Family::Mlx4(card) => Either::Mlx4(mlx4::Port::new(card.clone(), index)?),
            Family::Mthca(_) => unreachable!("InfiniHost has no port to take"),
        };
        let mac = Some(either!(&driver, port => port.permanent_address())?)
            .filter(|mac| mac.is_unicast());
        let state = PortState {
            driver,
            rx: Vec::new(),
            tx: Vec::new(),
            drops: Drops::default(),
            filters: Filters::default(),
            _taken: taken,
        };
        Ok(Port {
            state: Arc::new(Mutex::new(state)),
            mac: mac.unwrap_or_else(MacAddress::random),
            options: options.clone(),
            card: card.clone(),
        })
    }

    /// Creates the queues, fills the receive rings from `pool` and brings the link up. A real link
    /// can take some seconds to follow.
    ///
    /// The send queues take packets of `pool` only. Give two ports one pool to forward between them.
    pub fn start(&mut self, config: &PortConfig, pool: &Pool) -> Result<Queues> {
        config.validate()?;
        config.check_pool(pool)?;
        if config.rx_checksum && !self.card.capabilities().rx_checksum {
            return Err(self
                .card
                .function()
                .unsupported("checksums are not reported on this card"));
        }
        if let Some(format) = config.timestamps {
            Clock::new(&self.card, format)?;
        }
        let mut state = lock(&self.state);
        if state.is_running() {
            return Err(Error::Invalid("the port is already started".into()));
        }
        let setup = Setup {
            key: Arc::new(self.card.register_pool(pool, &self.options)?),
            pool: pool.clone(),
            config: config.clone(),
            options: self.options.clone(),
        };
        let filters = state.filters.clone();
        let port = &self.state;
        let queues = either!(&mut state.driver, driver => {
            let (rx, tx) = driver.start(&setup, self.mac, &filters)?;
            Queues {
                rx: rx.into_iter().map(|rx| RxQueue::new(rx.into(), port)).collect(),
                tx: tx.into_iter().map(|tx| TxQueue::new(tx.into(), port)).collect(),
            }
        });
        state.rx = queues
            .rx
            .iter()
            .map(|queue| queue.counters().clone())
            .collect();
        state.tx = queues
            .tx
            .iter()
            .map(|queue| queue.counters().clone())
            .collect();
        state.drops = Drops::default();
        Ok(queues)
    }

    /// Takes the link down and stops receiving. The queues keep their buffers until dropped.
    pub fn stop(&mut self) -> Result<()> {
        let mut state = lock(&self.state);
        let counted = state.update_drops();
        either!(&mut state.driver, port => port.stop()).and(counted)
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
        let mut set = |mac| either!(&mut *driver, port => port.set_address(mac));
        match set(mac) {
            Ok(()) => self.mac = mac,
            Err(error) => return set(self.mac).and(Err(error)),
        }
        Ok(())
    }

    /// Changes whether a started port receives frames for any address. On a virtual function this
    /// has an effect only if the host trusts it (`ip link set DEV vf N trust on`).
    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.is_running() {
            let what = "the port is not started; set `promiscuous` in its configuration";
            return Err(Error::Invalid(what.into()));
        }
        either!(&mut state.driver, port => port.set_promiscuous(on))
    }

    /// Asks the card for the state of the link.
    pub fn link(&self) -> Result<Link> {
        either!(&lock(&self.state).driver, port => port.link())
    }

    /// Asks the card for its count of pause frames. `None` on a virtual function and on ConnectX-3.
    pub fn pause_frames(&self) -> Result<Option<PauseFrames>> {
        match &lock(&self.state).driver {
            Either::Mlx5(port) => port.pause_frames(),
            Either::Mlx4(_) => Ok(None),
        }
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
