//! The device options: which cards a tool takes, real or modelled, and how they are opened.

use anyhow::{Error, Result, anyhow, bail};
use mlx_pmd::model::{Model, Spec, SpecError};
use mlx_pmd::{Card, CardOptions, Domain, Hugepages, PciAddress, Pool, PoolConfig};

use crate::cli::usage;

/// The options that choose devices, spelled as DPDK spells them.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Device options")]
pub struct DeviceArgs {
    /// Take this card [default: every supported card bound to vfio-pci]
    #[arg(short, long, value_name = "ADDRESS[,KEY=VALUE…]")]
    allow: Vec<String>,

    /// Leave this card alone
    #[arg(short, long, value_name = "ADDRESS", conflicts_with = "allow")]
    block: Vec<PciAddress>,

    /// Take a software card. Keys: card, rx_pcap, tx_pcap, infinite_rx, iface, peer, vf, trust, corrupt
    #[arg(long, value_name = "modelN[,KEY=VALUE…]")]
    vdev: Vec<String>,

    /// Take no real card
    #[arg(long, conflicts_with = "allow")]
    no_pci: bool,

    /// Do not use hugepages
    #[arg(long)]
    no_huge: bool,

    #[command(flatten)]
    _ignored: Ignored,
}

/// DPDK's memory options, accepted so that its command lines keep working.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Accepted without effect")]
struct Ignored {
    #[arg(short = 'n', value_name = "CHANNELS")]
    _channels: Option<u32>,
    #[arg(short = 'm', value_name = "MEGABYTES")]
    _megabytes: Option<u64>,
    #[arg(long = "file-prefix", value_name = "PREFIX")]
    _file_prefix: Option<String>,
    #[arg(long = "in-memory")]
    _in_memory: bool,
}

/// The chosen devices. Real cards are numbered first, then models, each in the order given.
pub struct Selection {
    real: Vec<(PciAddress, CardOptions)>,
    modelled: Vec<(Spec, CardOptions)>,
    hugepages: Hugepages,
}

/// An open card, and the model behind it if there is one.
pub struct OpenCard {
    /// The card.
    pub card: Card,
    /// It moves frames only while the tool steps it, or gives it to a
    /// [`Runner`](mlx_pmd::model::Runner).
    pub model: Option<Model>,
}

/// One of the chosen devices, for a tool that opens it alone, as often as it likes.
pub struct Target {
    address: Option<PciAddress>,
    /// The model behind it, which has no wire.
    pub model: Option<Model>,
    /// The driver options that the user gave.
    pub options: CardOptions,
    hugepages: Hugepages,
}

impl Target {
    /// Opens the card in a DMA domain of its own, with a pool.
    pub fn open(&self, options: &CardOptions, pool: &PoolConfig) -> Result<(Pool, Card)> {
        let domain = Domain::new(self.hugepages);
        let device = match &self.model {
            Some(model) => domain.attach_model(model)?,
            None => domain.attach(self.address.expect("a target is real or modelled"))?,
        };
        Ok((Pool::new(&domain, pool)?, Card::open(device, options)?))
    }
}

/// What a model holds against a driver that has finished with it.
pub fn objections(model: &Model) -> Vec<Error> {
    let (name, mut errors) = (model.name(), Vec::new());
    if let Some(first) = model.violations().first() {
        let count = model.counters().violations;
        errors.push(anyhow!("{name}: violation 1 of {count}: {first}"));
    }
    for (what, list) in [
        ("not modelled", model.unknown_commands()),
        ("left on the card", model.leftovers()),
    ] {
        if !list.is_empty() {
            errors.push(anyhow!("{name}: {what}: {}", list.join(", ")));
        }
    }
    errors
}

impl DeviceArgs {
    /// Checks the options and finds the devices, without opening any.
    pub fn select(&self) -> Result<Selection> {
        let modelled = self.vdev.iter().map(|text| parse_vdev(text));
        let modelled = modelled.collect::<Result<Vec<_>>>()?;
        let mut real: Vec<(PciAddress, CardOptions)> = Vec::new();
        for text in &self.allow {
            let (address, options) = parse_allow(text)?;
            if real.iter().any(|(earlier, _)| *earlier == address) {
                return Err(usage(format!("{address}: named twice")));
            }
            real.push((address, options));
        }
        if real.is_empty() && modelled.is_empty() {
            if self.no_pci {
                return Err(usage("--no-pci leaves no device; add --vdev model0"));
            }
            let bound = mlx_pmd::bound_cards()?.into_iter();
            let wanted = bound.filter(|address| !self.block.contains(address));
            real.extend(wanted.map(|address| (address, CardOptions::default())));
            if real.is_empty() {
                let other = if self.block.is_empty() { "" } else { "other " };
                bail!(
                    "no {other}supported card is bound to vfio-pci; \
                     bind one, or try a software card with --vdev model0"
                );
            }
        }
        let hugepages = match self.no_huge {
            true => Hugepages::Never,
            false => Hugepages::IfAvailable,
        };
        Ok(Selection {
            real,
            modelled,
            hugepages,
        })
    }
}

impl Selection {
    /// Each device in order: its description if it is a model, `None` if it is real.
    pub fn specs(&self) -> Vec<Option<&Spec>> {
        let real = self.real.iter().map(|_| None);
        real.chain(self.modelled.iter().map(|(spec, _)| Some(spec)))
            .collect()
    }

    /// Each device in order, with the models' wires left out.
    pub fn unplugged(&self) -> Vec<Target> {
        let target = |address, model, options: &CardOptions| Target {
            address,
            model,
            options: options.clone(),
            hugepages: self.hugepages,
        };
        let real =
            (self.real.iter()).map(|(address, options)| target(Some(*address), None, options));
        let modelled = (self.modelled.iter())
            .map(|(spec, options)| target(None, Some(spec.build_with(None)), options));
        real.chain(modelled).collect()
    }

    /// Builds the models and their wires. This reads every input, and writes nothing.
    pub fn build_models(&self) -> Result<Vec<Model>> {
        let specs: Vec<Spec> = self.specs().into_iter().flatten().cloned().collect();
        Spec::build_all(&specs).map_err(spec_error)
    }

    /// Opens every card in one DMA domain, with a pool that they share. The pool comes first, so
    /// that a shortage of memory shows before any card is touched.
    ///
    /// `models` is what [`build_models`](Self::build_models) returned.
    pub fn open(&self, models: &[Model], pool: &PoolConfig) -> Result<(Pool, Vec<OpenCard>)> {
        let domain = Domain::new(self.hugepages);
        let mut attached = Vec::new();
        for (address, options) in &self.real {
            attached.push((domain.attach(*address)?, options, None));
        }
        for (model, (_, options)) in models.iter().zip(&self.modelled) {
            attached.push((domain.attach_model(model)?, options, Some(model.clone())));
        }
        let pool = Pool::new(&domain, pool)?;
        let mut cards = Vec::new();
        for (device, options, model) in attached {
            let card = Card::open(device, options)?;
            cards.push(OpenCard { card, model });
        }
        Ok((pool, cards))
    }
}

fn spec_error(error: SpecError) -> anyhow::Error {
    match error {
        SpecError::UnknownKey { .. } => usage(format!("{error}, {}", CardOptions::KEYS.join(", "))),
        _ => model_error(error),
    }
}

/// Tells a wrong description of a model, which is a usage error, from a wire that failed.
pub fn model_error(error: SpecError) -> anyhow::Error {
    match error {
        SpecError::UnknownKey { .. } | SpecError::Invalid(_) => usage(error),
        _ => error.into(),
    }
}

/// Parses the value of a `--vdev` option.
pub fn parse_vdev(text: &str) -> Result<(Spec, CardOptions)> {
    let (rest, options) = take_driver_options(text)?;
    Ok((rest.join(",").parse().map_err(spec_error)?, options))
}

fn parse_allow(text: &str) -> Result<(PciAddress, CardOptions)> {
    let (rest, options) = take_driver_options(text)?;
    let address: PciAddress = rest[0].parse().map_err(usage)?;
    if let Some(pair) = rest.get(1) {
        let (key, keys) = (split_pair(pair).0, CardOptions::KEYS.join(", "));
        return Err(usage(format!(
            "{address}: unknown key {key:?}; the keys are {keys}"
        )));
    }
    Ok((address, options))
}

/// Splits `name,key=value…` into the driver's options and the rest, which starts with the name.
fn take_driver_options(text: &str) -> Result<(Vec<&str>, CardOptions)> {
    let mut parts = text.split(',');
    let name = parts.next().unwrap_or_default();
    let (mut rest, mut seen) = (vec![name], Vec::new());
    let mut options = CardOptions::default();
    for pair in parts {
        let (key, value) = split_pair(pair);
        if !CardOptions::KEYS.contains(&key) {
            rest.push(pair);
        } else if seen.contains(&key) {
            return Err(usage(format!("{name}: {key}= is given twice")));
        } else {
            seen.push(key);
            let set = options.set(key, value);
            set.map_err(|error| usage(format!("{name}: {error}")))?;
        }
    }
    Ok((rest, options))
}

fn split_pair(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}
