//! Picking the driver for a card, and passing calls on to it.

use std::sync::Arc;

use crate::bus::{Function, Identity, Nic};
use crate::error::{Error, Feature, Result};
use crate::ether::{Capabilities, CardOptions, Event, Steering};
use crate::mem::{DmaRegion, Domain, Pool};
use crate::reg::{Access, DeferredRegions, Method, RegionConfig, Registration};
use crate::{mlx4, mlx5, mthca};

/// A value of one of the two Ethernet families.
// A plain tag is cheaper to test than one that the compiler hides in a field.
#[repr(u8)]
pub(super) enum Either<Mlx5, Mlx4> {
    Mlx5(Mlx5),
    Mlx4(Mlx4),
}

/// Evaluates `$work` with `$value` bound to whichever side `$either` has.
macro_rules! either {
    ($either:expr, $value:ident => $work:expr) => {
        match $either {
            $crate::api::family::Either::Mlx5($value) => $work,
            $crate::api::family::Either::Mlx4($value) => $work,
        }
    };
}
pub(super) use either;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Mlx5,
    Mlx4,
    Mthca(mthca::Mode),
}

/// The name and the family of a supported card.
pub(super) fn identify(identity: Identity) -> Option<(&'static str, Kind)> {
    (mlx5::product(identity).map(|name| (name, Kind::Mlx5)))
        .or(mlx4::product(identity).map(|name| (name, Kind::Mlx4)))
        .or(mthca::product(identity).map(|(name, mode)| (name, Kind::Mthca(mode))))
}

/// An open card.
#[derive(Clone)]
pub(super) enum Family {
    Mlx5(Arc<mlx5::Card>),
    Mlx4(Arc<mlx4::Card>),
    Mthca(Arc<mthca::Card>),
}

impl Family {
    pub fn open(
        kind: Kind,
        function: Arc<dyn Function>,
        domain: Domain,
        options: &CardOptions,
    ) -> Result<Family> {
        if options.steering == Steering::Software && !matches!(kind, Kind::Mlx5) {
            return Err(Steering::refusal(&*function, "is for ConnectX-6 Dx and 7"));
        }
        Ok(match kind {
            Kind::Mlx5 => {
                let backend = Arc::new(mlx5::Vfio::open(function, domain)?);
                Family::Mlx5(mlx5::Card::open(backend, options)?.into())
            }
            Kind::Mlx4 => Family::Mlx4(mlx4::Card::open(function, domain, options)?.into()),
            Kind::Mthca(mode) => {
                Family::Mthca(mthca::Card::open(function, domain, mode, options)?.into())
            }
        })
    }

    pub fn nic(&self) -> &dyn Nic {
        match self {
            Family::Mlx5(card) => card.nic(),
            Family::Mlx4(card) => &*card.hca.function,
            Family::Mthca(card) => &*card.hca.function,
        }
    }

    pub fn name(&self) -> &str {
        self.nic().name()
    }

    pub fn domain(&self) -> &Domain {
        match self {
            Family::Mlx5(card) => card.domain(),
            Family::Mlx4(card) => &card.hca.domain,
            Family::Mthca(card) => &card.hca.domain,
        }
    }

    /// The firmware's version, the number of Ethernet ports, and whether it is a virtual function.
    pub fn facts(&self) -> (&str, usize, bool) {
        match self {
            Family::Mlx5(card) => (card.firmware_version(), 1, !card.is_physical_function()),
            Family::Mlx4(card) => (&card.version, card.ports(), false),
            Family::Mthca(card) => (&card.version, 0, false),
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        match self {
            Family::Mlx5(card) => card.capabilities(),
            Family::Mlx4(card) => card.capabilities(),
            Family::Mthca(_) => Capabilities::default(),
        }
    }

    pub fn methods(&self) -> &'static [Method] {
        match self {
            Family::Mlx5(card) => card.mkeys.methods(),
            Family::Mlx4(card) => card.mr_table.methods(),
            Family::Mthca(card) => card.mr_table.methods(),
        }
    }

    pub fn check_domain(&self, what: &str, domain: &Domain) -> Result<()> {
        self.domain().check_process()?;
        if !domain.is_same(self.domain()) {
            let what = format!("{what} belongs to another DMA domain than the card");
            return Err(Error::invalid(what));
        }
        Ok(())
    }

    pub fn register_pool(&self, pool: &Pool, options: &CardOptions) -> Result<Registration> {
        let mut config = RegionConfig::from(Access::LOCAL_WRITE);
        config.data_direct = pool.config().data_direct;
        if options.relaxed_ordering {
            config.access = config.access | Access::RELAXED_ORDERING;
        }
        // One command costs less than setting up the queue pair for UMR.
        if matches!(self, Family::Mlx5(_)) && !config.data_direct {
            config.method = Some(Method::Command);
        }
        self.register(pool.dma_region(), &config)
    }

    pub fn register(&self, span: &DmaRegion, config: &RegionConfig) -> Result<Registration> {
        self.check_domain("the memory or pool", span.dma().domain())?;
        self.release_idle_regions();
        match self {
            Family::Mlx5(card) => card.mkeys.register(span, config),
            _ if config.data_direct => Err(self.no_data_direct()),
            Family::Mlx4(card) => card.mr_table.register(span, config),
            Family::Mthca(card) => card.mr_table.register(span, config),
        }
    }

    /// `None` on a card without send queues.
    pub fn deferred_regions(&self) -> Option<&DeferredRegions> {
        match self {
            Family::Mlx5(card) => Some(&card.deferred_regions),
            Family::Mlx4(card) => Some(&card.deferred_regions),
            Family::Mthca(_) => None,
        }
    }

    pub fn release_idle_regions(&self) {
        if let Some(deferred) = self.deferred_regions() {
            deferred.release_idle();
        }
    }

    pub fn no_data_direct(&self) -> Error {
        self.nic()
            .unsupported(Feature::DataDirect, "this card has no Data-Direct")
    }

    pub fn poll(&self) -> Result<Option<Event>> {
        match self {
            Family::Mlx5(card) => card.poll(),
            Family::Mlx4(card) => card.poll(),
            Family::Mthca(card) => card.hca.check_health().map(|()| None),
        }
    }

    /// Declares the card dead, and turns its DMA off.
    pub fn cut_off(&self, reason: String) {
        let stopped = match self {
            Family::Mlx5(card) => card.mkeys.stop_dma(reason),
            Family::Mlx4(card) => card.hca.cut_off(reason),
            Family::Mthca(card) => card.hca.cut_off(reason),
        };
        if !stopped {
            log_error!("{}: cannot stop its DMA", self.name());
        }
    }

    /// `None` if something else still has the card.
    pub fn close(self) -> Option<Result<()>> {
        // The card's own objects go at the end of the closure, before firmware is stopped.
        let hca = match self {
            Family::Mlx5(card) => return Arc::into_inner(card).map(mlx5::Card::close),
            Family::Mlx4(card) => Arc::into_inner(card).map(|card| card.hca.clone()),
            Family::Mthca(card) => Arc::into_inner(card).map(|card| card.hca.clone()),
        };
        hca.map(|hca| hca.shut_down())
    }
}
