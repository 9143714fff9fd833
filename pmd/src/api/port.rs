//! An Ethernet port.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::family::{Either, Family, either};
use super::{Clock, RxQueue, TxQueue};
use crate::error::{Error, Result};
use crate::ether::{Admission, Books, CardOptions, Filters, Limits, MacAddress, PortConfig};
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
    config: Option<PortConfig>,
    pub(super) card: Family,
    /// The second function of a bond.
    pub(super) second: Option<Arc<mlx5::Card>>,
}

pub(super) struct PortState {
    pub(super) driver: Either<mlx5::Port, mlx4::Port>,
    pub(super) books: Books,
    pub(super) filters: Filters,
    /// Last, so that the port can be taken again only once the driver has let go of it.
    _taken: Vec<Arc<()>>,
}

impl PortState {
    fn is_running(&self) -> bool {
        either!(&self.driver, port => port.is_running())
    }

    /// Changes what the port takes, if it runs. After an error it takes what it did before.
    pub(super) fn admit(&mut self, edit: impl Fn(&mut Admission)) -> Result<()> {
        either!(&mut self.driver, port => port.admit(edit))
    }

    pub(super) fn update_books(&mut self) -> Result<()> {
        let driver = &mut self.driver;
        self.books
            .update(|| either!(driver, port => port.counters()))
    }
}

pub(super) fn not_started(hint: &str) -> Error {
    Error::Invalid(format!("the port is not started; {hint}"))
}

impl Port {
    pub(super) fn lacks(&self, ability: &str) -> Error {
        let what = format!("the driver cannot {ability} on this card");
        self.card.function().unsupported(what)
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
            books: Books::open(either!(&mut driver, port => port.counters())?),
            driver,
            filters: Filters::default(),
            _taken: taken,
        };
        Ok(Port {
            state: Arc::new(Mutex::new(state)),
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
        config.check_pool(pool)?;
        if let Some(format) = config.timestamps {
            Clock::new(&self.card, format)?;
        }
        let mut state = lock(&self.state);
        if state.is_running() {
            return Err(Error::Invalid("the port is already started".into()));
        }
        state.update_books()?;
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
        state.books.start(
            queues.rx.iter().map(|rx| rx.counters().clone()).collect(),
            queues.tx.iter().map(|tx| tx.counters().clone()).collect(),
        );
        self.config = Some(config.clone());
        Ok(queues)
    }

    /// Takes the link down and stops receiving. The port can then be started with any other settings
    /// and pool. Its queues still give out the frames that they hold, and keep their buffers until
    /// they are dropped.
    pub fn stop(&mut self) -> Result<()> {
        let mut state = lock(&self.state);
        // A card need not keep its counters while the port is closed.
        let counted = state.update_books();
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
            return Err(Error::Invalid(format!("{mac} is not a unicast address")));
        }
        lock(&self.state).admit(|admission| admission.address = mac)?;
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
        state.admit(|admission| admission.promiscuous = on)?;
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
