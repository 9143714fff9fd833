//! The cards that the device options selected, and how they are opened.

use std::sync::Arc;

use anyhow::{Error, Result};
use mlx_pmd::model::{Model, Spec};
use mlx_pmd::{
    Card, CardOptions, Device, Domain, Host, Hugepages, PciAddress, Pool, PoolConfig, PortConfig,
};

use super::models::build_models;
use crate::cli::with_option;

pub(super) const ALLOW: &str = "-a/--allow";

/// Adds the option's name to the error if there is no device at the address that it gave.
fn address_error(error: mlx_pmd::Error) -> Error {
    match error {
        mlx_pmd::Error::NoSuchDevice { .. } => with_option(ALLOW, error),
        _ => error.into(),
    }
}

/// A real card, and those of its ports that the user named.
pub(super) struct PciCard {
    pub address: PciAddress,
    pub ports: Vec<usize>,
    pub options: CardOptions,
}

/// The chosen devices. Ports of real cards are numbered first, then models, each in the order given.
pub struct Selection {
    pub(super) real: Vec<PciCard>,
    /// Whether the real cards were found by scanning the bus, because the user named none.
    pub(super) discovered: bool,
    pub(super) modelled: Vec<(Spec, CardOptions)>,
    pub(super) hugepages: Hugepages,
}

/// A port of an open card, and the model behind it if there is one.
pub struct OpenPort {
    /// The card, which its other port may share.
    pub card: Arc<Card>,
    /// The port's index on the card.
    pub index: usize,
    /// It moves frames only while the tool steps it, or gives it to a
    /// [`Runner`](mlx_pmd::model::Runner).
    pub model: Option<Model>,
}

/// One of the chosen cards, for a tool that opens it alone, as often as it likes.
pub struct SelectedCard {
    /// `None` for a model.
    pub address: Option<PciAddress>,
    /// The model behind it, which has no wire.
    pub model: Option<Model>,
    /// The indices of its chosen ports. It is empty if none was chosen.
    pub ports: Vec<usize>,
    /// The driver options that the user gave.
    pub options: CardOptions,
    hugepages: Hugepages,
}

impl SelectedCard {
    /// A model with all its ports, and the default options.
    pub fn of_model(model: Model) -> SelectedCard {
        SelectedCard {
            address: None,
            model: Some(model),
            ports: Vec::new(),
            options: CardOptions::default(),
            hugepages: Hugepages::Never,
        }
    }

    /// Attaches the card to a DMA domain of its own.
    pub fn attach(&self) -> Result<(Domain, Device)> {
        let domain = Domain::new(self.hugepages);
        let device = match &self.model {
            Some(model) => domain.attach_model(model)?,
            None => domain
                .attach(self.address.expect("a target is real or modelled"))
                .map_err(address_error)?,
        };
        Ok((domain, device))
    }
}

impl Selection {
    /// Gives each real card of which no port was named all its Ethernet ports. A card that may have
    /// two is opened for a moment to ask. One with none is left out unless it was named.
    pub fn with_ports(mut self) -> Result<Selection> {
        for real in self.real.iter_mut().filter(|real| real.ports.is_empty()) {
            let max_ports = Host::local()
                .device(real.address)
                .map_err(address_error)?
                .max_ports()?;
            if max_ports > 1 {
                let domain = Domain::new(self.hugepages);
                let device = domain.attach(real.address)?;
                // The pool is tried first, so that a shortage of memory shows before the card is
                // reset.
                Pool::new(&domain, &PoolConfig::for_ports(&PortConfig::default(), 1))?;
                let card = Card::open(device, &real.options)?;
                real.ports
                    .extend((0..card.info().ports).filter(|&index| card.port(index).is_ok()));
            }
            // If the user named a card without Ethernet ports, taking port 0 later fails with the
            // reason.
            if real.ports.is_empty() && (max_ports > 0 || !self.discovered) {
                real.ports.push(0);
            }
        }
        if self.discovered {
            self.real.retain(|real| !real.ports.is_empty());
            anyhow::ensure!(
                !self.real.is_empty(),
                "no card that is bound to vfio-pci has an Ethernet port"
            );
        }
        Ok(self)
    }

    /// Each port in order: its description if it is a model, `None` if it is real.
    pub fn specs(&self) -> Vec<Option<&Spec>> {
        let real = self.real.iter().flat_map(|real| &real.ports).map(|_| None);
        real.chain(self.modelled.iter().map(|(spec, _)| Some(spec)))
            .collect()
    }

    /// The address of each real port's card, in order.
    pub fn addresses(&self) -> Vec<PciAddress> {
        let each = self
            .real
            .iter()
            .map(|real| vec![real.address; real.ports.len()]);
        each.flatten().collect()
    }

    /// Each card in order, with the models' wires left out.
    pub fn cards_without_wires(&self) -> Vec<SelectedCard> {
        let target = |address, model, ports, options: &CardOptions| SelectedCard {
            address,
            model,
            ports,
            options: options.clone(),
            hugepages: self.hugepages,
        };
        let real = (self.real.iter())
            .map(|real| target(Some(real.address), None, real.ports.clone(), &real.options));
        let cards = self.modelled.iter().filter(|(spec, _)| spec.is_function());
        let modelled = cards.map(|(spec, options)| {
            let both = (self.modelled.iter())
                .any(|(other, _)| other.port_of == Some(spec.index) && !other.is_function());
            target(
                None,
                Some(spec.build_with(None)),
                (0..=both.into()).collect(),
                options,
            )
        });
        real.chain(modelled).collect()
    }

    /// Builds the models and their wires. This reads every input, and writes nothing.
    pub fn build_models(&self) -> Result<Vec<Model>> {
        let specs: Vec<Spec> = self.specs().into_iter().flatten().cloned().collect();
        build_models(&specs)
    }

    /// Opens every card in one DMA domain, with a pool that they share. The pool comes first, so
    /// that a shortage of memory shows before any card is started.
    ///
    /// `models` is what [`build_models`](Self::build_models) returned.
    pub fn open(&self, models: &[Model], pool: &PoolConfig) -> Result<(Pool, Vec<OpenPort>)> {
        let domain = Domain::new(self.hugepages);
        // Each port, as the position of its card in `devices` and its index there.
        let (mut devices, mut ports) = (Vec::new(), Vec::new());
        for real in &self.real {
            ports.extend(real.ports.iter().map(|&index| (devices.len(), index, None)));
            devices.push((
                domain.attach(real.address).map_err(address_error)?,
                &real.options,
            ));
        }
        let modelled = || models.iter().zip(&self.modelled);
        let cards = || modelled().filter(|(_, (spec, _))| spec.is_function());
        for (model, (spec, _)) in modelled() {
            let owner = spec
                .port_of
                .filter(|_| !spec.is_function())
                .unwrap_or(spec.index);
            let nth = cards().position(|(_, (card, _))| card.index == owner);
            let nth = nth.expect("the models were built, so every port has its card");
            ports.push((devices.len() + nth, model.port(), Some(model.clone())));
        }
        for (model, (_, options)) in cards() {
            devices.push((domain.attach_model(model)?, options));
        }
        let pool = Pool::new(&domain, pool)?;
        let cards = devices
            .into_iter()
            .map(|(device, options)| Card::open(device, options).map(Arc::new));
        let cards = cards.collect::<Result<Vec<_>, _>>()?;
        let open = |(card, index, model): (usize, _, _)| OpenPort {
            card: cards[card].clone(),
            index,
            model,
        };
        Ok((pool, ports.into_iter().map(open).collect()))
    }
}
