//! An Ethernet port.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::family::{Either, Family, either};
use super::{Clock, RxQueue, TxQueue};
use crate::datapath::{Setup, StopSignal};
use crate::error::{Error, Feature, Invalid, Result};
use crate::ether::{CardOptions, Filters, Limits, MacAddress, PortConfig, RxMode};
use crate::fork::ProcessLocal;
use crate::mem::Pool;
use crate::stats::Statistics;
use crate::sync::lock;
use crate::{mlx4, mlx5};

/// How long a stop, or the drop of a send queue, waits for frames to leave.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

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
    pub(super) state: SharedPortState,
    pub(super) mac: MacAddress,
    options: CardOptions,
    config: Option<PortConfig>,
    pub(super) card: Family,
    /// The second function of a bond.
    pub(super) second: Option<Arc<mlx5::Card>>,
}

/// The driver inside holds the card, so a forked child that leaks this also leaves the card open.
pub(super) type SharedPortState = Arc<ProcessLocal<Mutex<PortState>>>;

pub(super) struct PortState {
    pub(super) driver: Either<mlx5::Port, mlx4::Port>,
    pub(super) statistics: Statistics,
    pub(super) filters: Filters,
    /// How often the port has been stopped, by which a queue tells whether it is of this start.
    pub(super) stops: u64,
    /// One for each send queue of this start.
    stop_signals: Vec<StopSignal>,
    /// Last, so that the port can be taken again only once the driver has let go of it.
    _taken: Vec<Arc<()>>,
}

impl PortState {
    fn is_running(&self) -> bool {
        either!(&self.driver, port => port.is_running())
    }

    /// Changes what the port takes, if it runs. After an error it takes what it did before.
    pub(super) fn change_rx_mode(&mut self, edit: impl Fn(&mut RxMode)) -> Result<()> {
        either!(&mut self.driver, port => port.change_rx_mode(edit))
    }

    /// Has the next stop raise `signal`.
    pub(super) fn signal_at_stop(&mut self, signal: StopSignal) {
        self.stop_signals.retain(StopSignal::is_connected);
        self.stop_signals.push(signal);
    }

    /// Closes the send queues to further packets, and waits for those that they hold.
    ///
    /// The queues may be on other threads, so it is the card's counters that tell when all has left.
    fn drain_send_queues(&mut self, card: &Family, counters_see_all: bool) -> Result<()> {
        self.stops += 1;
        self.stop_signals.drain(..).for_each(StopSignal::raise);
        let drained = card.nic().wait("sending", DRAIN_TIMEOUT, || {
            Ok(match self.update_statistics() {
                Ok(()) if self.statistics.unsent() > 0 => None,
                outcome => Some(outcome),
            })
        });
        drained.unwrap_or_else(|_timeout| {
            if counters_see_all {
                let (name, frames) = (card.name(), self.statistics.unsent());
                log_warn!("{name}: {frames} frames had not left when the port stopped");
                self.statistics.count_unsent_as_lost();
            }
            Ok(())
        })
    }

    pub(super) fn update_statistics(&mut self) -> Result<()> {
        let driver = &mut self.driver;
        self.statistics
            .update(|| either!(driver, port => port.counters()))
    }

    /// Reads the counters before new frames can be mistaken for those that a recovery lost.
    pub(super) fn note_losses(&mut self) {
        if let Err(error) = self.update_statistics() {
            log_warn!("cannot count what a recovery lost yet: {error}");
        }
    }
}

/// The port that a queue belongs to, which the queue keeps running.
#[derive(Clone)]
pub(super) struct Parent {
    pub state: SharedPortState,
    pub card: Family,
    stops: u64,
}

impl Parent {
    /// `locked` is what `state` holds.
    pub fn new(state: &SharedPortState, locked: &PortState, card: &Family) -> Parent {
        Parent {
            state: state.clone(),
            card: card.clone(),
            stops: locked.stops,
        }
    }

    /// Whether the port has been stopped since the queue was made.
    pub fn has_stopped(&self, locked: &PortState) -> bool {
        locked.stops != self.stops
    }

    /// Whether this is a forked child's copy, which must touch neither the card nor a lock.
    pub fn is_inherited(&self) -> bool {
        self.state.is_inherited()
    }
}

pub(super) fn not_started(hint: &'static str) -> Error {
    Error::Invalid(Invalid::NotStarted { hint })
}

impl Port {
    pub(super) fn lacks(&self, feature: Feature, ability: &str) -> Error {
        let what = format!("the driver cannot {ability} on this card");
        self.card.nic().unsupported(feature, what)
    }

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
        Port::with_driver(card, driver, options, vec![taken])
    }

    pub(super) fn with_driver(
        card: &Family,
        driver: Either<mlx5::Port, mlx4::Port>,
        options: &CardOptions,
        taken: Vec<Arc<()>>,
    ) -> Result<Port> {
        // Bound anew, so that after an error it goes before `taken`.
        let mut driver = driver;
        let mac = Some(either!(&driver, port => port.permanent_address())?)
            .filter(|mac| mac.is_unicast());
        let state = PortState {
            statistics: Statistics::open(either!(&mut driver, port => port.counters())?),
            driver,
            filters: Filters::default(),
            stops: 0,
            stop_signals: Vec::new(),
            _taken: taken,
        };
        Ok(Port {
            state: Arc::new(ProcessLocal::new(Mutex::new(state))),
            mac: mac.unwrap_or_else(MacAddress::random),
            options: options.clone(),
            config: None,
            card: card.clone(),
            second: None,
        })
    }

    /// Creates the queues, fills the receive rings from `pool` and brings the link up. A real link
    /// can take some seconds to follow.
    ///
    /// The send queues take packets of `pool` only. Give two ports one pool to forward between them.
    pub fn start(&mut self, config: &PortConfig, pool: &Pool) -> Result<Queues> {
        config.validate()?;
        let cache_size = config.check_pool(pool)?;
        if let Some(format) = config.timestamps {
            Clock::new(&self.card, format)?;
        }
        let mut state = lock(&self.state);
        if state.is_running() {
            return Err(Error::Invalid(Invalid::AlreadyStarted));
        }
        state.update_statistics()?;
        let setup = Setup {
            key: Arc::new(self.card.register_pool(pool, &self.options)?),
            pool: pool.clone(),
            cache_size,
            config: config.clone(),
            options: self.options.clone(),
        };
        let filters = state.filters.clone();
        let (rx, tx): (Vec<_>, Vec<_>) = either!(&mut state.driver, driver => {
            let (rx, tx) = driver.start(&setup, self.mac, &filters)?;
            (rx.into_iter().map(Into::into).collect(), tx.into_iter().map(Into::into).collect())
        });
        let parent = Parent::new(&self.state, &state, &self.card);
        let receiver = |(number, rx)| {
            let buffers = pool.reserve(config.rx_ring + cache_size - 1);
            RxQueue::new(rx, number, buffers, parent.clone())
        };
        let sender = |tx| TxQueue::new(tx, parent.clone(), &mut state);
        let queues = Queues {
            rx: rx.into_iter().enumerate().map(receiver).collect(),
            tx: tx.into_iter().map(sender).collect(),
        };
        state.statistics.start(
            queues.rx.iter().map(|rx| rx.counters().clone()).collect(),
            queues.tx.iter().map(|tx| tx.counters().clone()).collect(),
        );
        self.config = Some(config.clone());
        Ok(queues)
    }

    /// Waits up to a second for the frames in the send queues to leave, then takes the link down
    /// and stops receiving. The port can then be started with any other settings and pool.
    ///
    /// Its send queues take no more packets. Its receive queues still give out the frames that they
    /// hold, and keep their buffers until they are dropped.
    pub fn stop(&mut self) -> Result<()> {
        let mut state = lock(&self.state);
        // ConnectX-3 counts only at the wire, which a frame that is looped back never reaches.
        let loops_back = self.config.as_ref().is_some_and(|config| config.loopback);
        let counters_see_all = !(loops_back && matches!(self.card, Family::Mlx4(_)));
        // This also reads the counters, which a card need not keep while the port is closed.
        let counted = match state.is_running() {
            true => state.drain_send_queues(&self.card, counters_see_all),
            false => Ok(()),
        };
        either!(&mut state.driver, port => port.stop()).and(counted)
    }

    /// Whether it has been started and not stopped since.
    pub fn is_started(&self) -> bool {
        lock(&self.state).is_running()
    }

    /// The settings of the last start, if there was one, with `promiscuous` as it was last set.
    pub fn config(&self) -> Option<&PortConfig> {
        self.config.as_ref()
    }

    /// Asks the card what [`start`](Port::start) would accept.
    pub fn limits(&self) -> Result<Limits> {
        either!(&lock(&self.state).driver, port => port.limits())
    }

    /// The address that the port receives for. A virtual function that was given none has a random one.
    pub fn mac(&self) -> MacAddress {
        self.mac
    }

    /// Receives for another address from now on. The card's own address is not rewritten.
    pub fn set_mac(&mut self, mac: MacAddress) -> Result<()> {
        if !mac.is_unicast() {
            return Err(Error::invalid(format!("{mac} is not a unicast address")));
        }
        lock(&self.state).change_rx_mode(|rx_mode| rx_mode.address = mac)?;
        self.mac = mac;
        Ok(())
    }

    /// Changes whether a started port receives frames for any address, until the next start. On a
    /// virtual function this has an effect only if the host trusts it
    /// (`ip link set DEV vf N trust on`); see [`promiscuous_status`](Port::promiscuous_status).
    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.is_running() {
            return Err(not_started("set `promiscuous` in its configuration"));
        }
        state.change_rx_mode(|rx_mode| rx_mode.promiscuous = on)?;
        if let Some(config) = &mut self.config {
            config.promiscuous = on;
        }
        Ok(())
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Port").field(&self.mac).finish()
    }
}
