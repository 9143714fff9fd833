//! Models described in text, as a `--vdev` option does: `model0,card=cx5,rx_pcap=in.pcap`.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use crate::units::{parse_amount, parse_time};
use crate::wire::{
    Capture, CaptureError, CaptureInput, CaptureOutput, Loopback, Shape, Stall, Tap, Wire,
    shaped_cable,
};
use crate::{Builder, Fault, Model, Profile};

const LONGEST_WAIT: Duration = Duration::from_secs(10);
const STALL_AFTER: u64 = 2000;

/// A model to build, parsed from `modelN[,key=value…]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spec {
    /// The `N` of `modelN`.
    pub index: u8,
    /// `card=`
    pub profile: Profile,
    /// `vf=`: whether it is a virtual function.
    pub vf: bool,
    /// `trust=`: whether a virtual function may be promiscuous. It may, unless told otherwise.
    pub trusted: bool,
    /// `corrupt=`: whether it has [`Fault::CorruptPayload`] from the start.
    pub corrupt: bool,
    /// `hidden_ddr=`: whether a Tavor's memory has no BAR.
    pub hidden_ddr: bool,
    /// `port_of=`: the index of the two-port card of which this is the second port.
    pub port_of: Option<u8>,
    /// What the port is plugged into.
    pub wire: WireSpec,
    /// `delay=`, `stall=`, `stall_after=` and `rate=`, for a plug or a cable.
    pub shape: Shape,
}

/// The wire that a [`Spec`] asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireSpec {
    /// No wire key: the far end of another model's cable, or else a loopback plug.
    Default,
    /// Capture files.
    Capture {
        /// `rx_pcap=`
        input: Option<PathBuf>,
        /// `infinite_rx=`
        repeat: bool,
        /// `tx_pcap=`
        output: Option<PathBuf>,
    },
    /// `iface=`: a TAP device of this name.
    Tap(String),
    /// `peer=`: a cable to the model of this index.
    Cable(u8),
}

/// Why models could not be built. It displays as one complete line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// A key is not among [`Spec::KEYS`].
    #[error("model{index}: unknown key {key:?}; the keys are {}", Spec::KEYS.join(", "))]
    UnknownKey {
        /// The model that it was given for.
        index: u8,
        /// The key.
        key: String,
    },
    /// The descriptions are wrong in themselves, or at odds with each other.
    #[error("{0}")]
    Invalid(String),
    /// A capture cannot be read or written.
    #[error(transparent)]
    Capture(#[from] CaptureError),
    /// A TAP device cannot be opened.
    #[error(transparent)]
    Tap(io::Error),
}

fn invalid(index: u8, problem: impl std::fmt::Display) -> SpecError {
    SpecError::Invalid(format!("model{index}: {problem}"))
}

impl Spec {
    /// The keys that may follow the name.
    pub const KEYS: &[&str] = &[
        "card",
        "rx_pcap",
        "tx_pcap",
        "infinite_rx",
        "iface",
        "peer",
        "vf",
        "trust",
        "corrupt",
        "hidden_ddr",
        "port_of",
        "delay",
        "stall",
        "stall_after",
        "rate",
    ];

    /// The model's name, such as `model0`.
    pub fn name(&self) -> String {
        format!("model{}", self.index)
    }

    /// Builds the models, in order, and connects their wires.
    ///
    /// A [second port](Spec::port_of) comes as the [`Model::second_port`] of its card.
    /// No file is created or changed: see [`CaptureOutput`].
    pub fn build_all(specs: &[Spec]) -> Result<Vec<Model>, SpecError> {
        check_names(specs)?;
        check_second_ports(specs)?;
        let mut cables = lay_cables(specs)?;
        let mut outputs = prepare_outputs(specs)?;
        let connect = |spec: &Spec| {
            let wire: Box<dyn Wire> = match (&spec.wire, cables.remove(&spec.index)) {
                (_, Some(end)) => end,
                (WireSpec::Capture { input, repeat, .. }, _) => {
                    let open = |path| match repeat {
                        true => CaptureInput::repeating(path),
                        false => CaptureInput::open(path),
                    };
                    let input = input.as_ref().map(open).transpose()?;
                    Box::new(Capture::new(input, outputs.remove(&spec.index)))
                }
                (WireSpec::Tap(name), _) => Box::new(Tap::open(name).map_err(SpecError::Tap)?),
                (WireSpec::Default | WireSpec::Cable(_), _) => {
                    Box::new(Loopback::shaped(spec.shape))
                }
            };
            Ok((spec.index, wire))
        };
        let wires = specs.iter().map(connect);
        let mut wires = wires.collect::<Result<HashMap<_, _>, SpecError>>()?;
        let mut models = HashMap::new();
        for spec in specs.iter().filter(|spec| spec.port_of.is_none()) {
            let mut builder = spec.builder(wires.remove(&spec.index));
            let second = specs.iter().find(|other| other.port_of == Some(spec.index));
            if let Some(second) = second {
                builder = builder.second(second.name(), wires.remove(&second.index));
            }
            let model = spec.finish(builder);
            models.extend(second.map(|second| second.index).zip(model.second_port()));
            models.insert(spec.index, model);
        }
        let in_order = specs.iter().filter_map(|spec| models.remove(&spec.index));
        Ok(in_order.collect())
    }

    /// Builds the model with `wire` in place of its own, or with none. A second port gets a card
    /// to itself.
    pub fn build_with(&self, wire: Option<Box<dyn Wire>>) -> Model {
        let Some(card) = self.port_of else {
            return self.finish(self.builder(wire));
        };
        let builder = Model::builder(self.profile).index(card);
        let model = builder.second(self.name(), wire).build();
        model.second_port().unwrap_or(model)
    }

    fn builder(&self, wire: Option<Box<dyn Wire>>) -> Builder {
        let builder = Model::builder(self.profile)
            .name(&self.name())
            .index(self.index)
            .vf(self.vf)
            .hidden_ddr(self.hidden_ddr)
            .trusted(self.trusted);
        wire.into_iter().fold(builder, Builder::wire)
    }

    fn finish(&self, builder: Builder) -> Model {
        let model = builder.build();
        if self.corrupt {
            model.fault(Fault::CorruptPayload);
        }
        model
    }

    fn captures(&self) -> (Option<&Path>, Option<&Path>) {
        match &self.wire {
            WireSpec::Capture { input, output, .. } => (input.as_deref(), output.as_deref()),
            _ => (None, None),
        }
    }
}

fn check_names(specs: &[Spec]) -> Result<(), SpecError> {
    for (position, spec) in specs.iter().enumerate() {
        for earlier in &specs[..position] {
            if earlier.index == spec.index {
                return Err(invalid(spec.index, "named twice"));
            }
            if let WireSpec::Tap(name) = &spec.wire
                && earlier.wire == spec.wire
            {
                let problem = format!("iface={name} is already the wire of {}", earlier.name());
                return Err(invalid(spec.index, problem));
            }
        }
    }
    Ok(())
}

fn check_second_ports(specs: &[Spec]) -> Result<(), SpecError> {
    for (position, spec) in specs.iter().enumerate() {
        let Some(card) = spec.port_of else { continue };
        let earlier = &specs[..position];
        let problem = match specs.iter().find(|other| other.index == card) {
            None => "names no model that was given",
            Some(other) if other.port_of.is_some() => "names a second port, not a card",
            Some(other) if other.profile != Profile::Cx3 => "has one port; only a cx3 has two",
            Some(_) if earlier.iter().any(|other| other.port_of == spec.port_of) => {
                "already has a second port"
            }
            Some(_) => continue,
        };
        return Err(invalid(
            spec.index,
            format!("port_of=model{card} {problem}"),
        ));
    }
    Ok(())
}

/// Both ends of every cable, by model. One model naming the other is enough.
fn lay_cables(specs: &[Spec]) -> Result<HashMap<u8, Box<dyn Wire>>, SpecError> {
    let mut ends = HashMap::<u8, Box<dyn Wire>>::new();
    for spec in specs {
        let WireSpec::Cable(peer) = spec.wire else {
            continue;
        };
        let refuse = |problem| Err(invalid(spec.index, format!("peer=model{peer} {problem}")));
        let other = match specs.iter().find(|other| other.index == peer) {
            None => return refuse("names no model that was given"),
            Some(_) if peer == spec.index => {
                return refuse("names itself; without a wire key it gets a loopback plug");
            }
            Some(other) if other.wire == WireSpec::Cable(spec.index) => other,
            Some(other) if other.wire == WireSpec::Default && !ends.contains_key(&peer) => other,
            Some(_) => return refuse("already has another wire"),
        };
        // An end that says nothing of the timing takes the other's.
        let shape = |own: &Spec, other: &Spec| match own.shape == Shape::default() {
            true => other.shape,
            false => own.shape,
        };
        let (near, far) = shaped_cable(shape(spec, other), shape(other, spec));
        ends.insert(spec.index, Box::new(near));
        ends.insert(peer, Box::new(far));
    }
    Ok(ends)
}

/// The outputs by model, none of which is an input or another output.
fn prepare_outputs(specs: &[Spec]) -> Result<HashMap<u8, CaptureOutput>, SpecError> {
    let mut outputs = HashMap::new();
    for spec in specs {
        let (_, Some(path)) = spec.captures() else {
            continue;
        };
        let output = CaptureOutput::new(path)?;
        for other in specs {
            let (input, their_output) = other.captures();
            let their_output = their_output.filter(|_| other.index != spec.index);
            for (key, theirs) in [("rx_pcap", input), ("tx_pcap", their_output)] {
                if theirs.is_some_and(|theirs| output.overwrites(theirs)) {
                    let owner = other.name();
                    let problem = format!("tx_pcap={path:?} would overwrite the {key} of {owner}");
                    return Err(invalid(spec.index, problem));
                }
            }
        }
        outputs.insert(spec.index, output);
    }
    Ok(outputs)
}

fn parse_name(name: &str) -> Option<u8> {
    let index = name.strip_prefix("model")?.parse().ok()?;
    (name == format!("model{index}")).then_some(index)
}

/// The `key=value` pairs after a model's name.
struct Keys<'a> {
    index: u8,
    values: HashMap<&'a str, &'a str>,
}

impl<'a> Keys<'a> {
    fn parse(index: u8, pairs: impl Iterator<Item = &'a str>) -> Result<Self, SpecError> {
        let mut values = HashMap::new();
        for pair in pairs {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if !Spec::KEYS.contains(&key) {
                let key = key.to_owned();
                return Err(SpecError::UnknownKey { index, key });
            }
            if value.is_empty() {
                return Err(invalid(index, format!("{key}= needs a value")));
            }
            if values.insert(key, value).is_some() {
                return Err(invalid(index, format!("{key}= is given twice")));
            }
        }
        Ok(Self { index, values })
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.values.get(key).copied()
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, SpecError> {
        match self.get(key) {
            None => Ok(None),
            Some("0") => Ok(Some(false)),
            Some("1") => Ok(Some(true)),
            Some(other) => Err(self.refuse(format!("{key}= takes 0 or 1, not {other:?}"))),
        }
    }

    fn model(&self, key: &str) -> Result<Option<u8>, SpecError> {
        let parse = |name| {
            let problem = || self.refuse(format!("{key}={name:?} is not a name such as model1"));
            parse_name(name).ok_or_else(problem)
        };
        self.get(key).map(parse).transpose()
    }

    fn refuse(&self, problem: impl std::fmt::Display) -> SpecError {
        invalid(self.index, problem)
    }

    /// A value that `parse` accepts. `wanted` says which those are.
    fn value<T>(
        &self,
        key: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, SpecError> {
        let problem = |text| self.refuse(format!("{key}= takes {wanted}, not {text:?}"));
        let parse = |text| parse(text).ok_or_else(|| problem(text));
        self.get(key).map(parse).transpose()
    }

    fn shape(&self) -> Result<Shape, SpecError> {
        let first = |keys: [&'static str; 3]| keys.into_iter().find(|key| self.get(key).is_some());
        let timing = first(["delay", "stall", "rate"]);
        if let Some((key, wire)) = timing.zip(first(["rx_pcap", "tx_pcap", "iface"])) {
            return Err(self.refuse(format!(
                "{key}= is for a loopback plug or a cable, not for {wire}="
            )));
        }
        let time = |key| {
            self.value(
                key,
                "a time up to 10s with its unit, such as 50us or 10ms",
                |text| parse_time(text).filter(|&time| time <= LONGEST_WAIT),
            )
        };
        let length = time("stall")?;
        let after = self.value("stall_after", "a number of frames", parse_amount)?;
        if after.is_some() && length.is_none() {
            return Err(self.refuse("stall_after= needs stall="));
        }
        let after = after.unwrap_or(STALL_AFTER);
        Ok(Shape {
            delay: time("delay")?.unwrap_or_default(),
            stall: length.map(|length| Stall { after, length }),
            rate: self.value("rate", "bits per second from 100k to 800G", |text| {
                parse_amount(text).filter(|rate| (100_000..=800_000_000_000).contains(rate))
            })?,
        })
    }

    fn wire(&self) -> Result<WireSpec, SpecError> {
        let given = |key: &&str| self.values.contains_key(key);
        let capture = ["rx_pcap", "tx_pcap"].into_iter().find(given);
        let others = ["iface", "peer"].into_iter().filter(given);
        let kinds: Vec<_> = capture.into_iter().chain(others).collect();
        if let [first, second, ..] = kinds[..] {
            return Err(self.refuse(format!(
                "{first}= and {second}= conflict: a port has one wire"
            )));
        }
        let repeat = self.flag("infinite_rx")?.unwrap_or(false);
        if repeat && !given(&"rx_pcap") {
            return Err(self.refuse("infinite_rx=1 needs rx_pcap="));
        }
        if let Some(name) = self.get("iface") {
            return match Tap::is_valid_name(name) {
                true => Ok(WireSpec::Tap(name.to_owned())),
                false => Err(self.refuse(format!(
                    "iface={name:?} is not an interface name: \
                     up to 15 ASCII characters, and no space, '/', ':' or '%'"
                ))),
            };
        }
        if let Some(peer) = self.model("peer")? {
            return Ok(WireSpec::Cable(peer));
        }
        Ok(match capture {
            None => WireSpec::Default,
            Some(_) => WireSpec::Capture {
                input: self.get("rx_pcap").map(PathBuf::from),
                repeat,
                output: self.get("tx_pcap").map(PathBuf::from),
            },
        })
    }
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let mut parts = text.split(',');
        let name = parts.next().unwrap_or_default();
        let index = parse_name(name).ok_or_else(|| {
            SpecError::Invalid(format!(
                "no such virtual device {name:?}; the names are model0 to model255"
            ))
        })?;
        let keys = Keys::parse(index, parts)?;
        let profile = keys.get("card").map(str::parse::<Profile>).transpose();
        let vf = keys.flag("vf")?.unwrap_or(false);
        let trusted = keys.flag("trust")?;
        if trusted.is_some() && !vf {
            return Err(keys.refuse("trust= needs vf=1"));
        }
        let mut profile = profile.map_err(|error| keys.refuse(error))?;
        let port_of = keys.model("port_of")?;
        if port_of.is_some() {
            if *profile.get_or_insert(Profile::Cx3) != Profile::Cx3 {
                return Err(keys.refuse("port_of= is for card=cx3; the others have one port"));
            }
            if keys.get("corrupt").is_some() {
                return Err(keys.refuse("corrupt= belongs to the card, not to its second port"));
            }
        }
        let profile = profile.unwrap_or_default();
        if vf && !Profile::MLX5.contains(&profile) {
            return Err(keys.refuse(format!("card={profile} has no virtual function")));
        }
        let hidden_ddr = keys.flag("hidden_ddr")?;
        if hidden_ddr.is_some() && profile != Profile::Tavor {
            return Err(keys.refuse("hidden_ddr= needs card=tavor"));
        }
        Ok(Self {
            index,
            profile,
            hidden_ddr: hidden_ddr.unwrap_or(false),
            port_of,
            vf,
            trusted: trusted.unwrap_or(true),
            corrupt: keys.flag("corrupt")?.unwrap_or(false),
            wire: keys.wire()?,
            shape: keys.shape()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(texts: &str) -> Result<Vec<Model>, SpecError> {
        let specs: Result<Vec<Spec>, _> = texts.split(' ').map(str::parse).collect();
        Spec::build_all(&specs?)
    }

    #[test]
    fn keys_reach_their_fields() {
        let text = "model7,card=cx4,vf=1,trust=0,rx_pcap=a=b,infinite_rx=1";
        let expected = Spec {
            index: 7,
            profile: Profile::Cx4,
            vf: true,
            trusted: false,
            corrupt: false,
            hidden_ddr: false,
            port_of: None,
            shape: Shape::default(),
            wire: WireSpec::Capture {
                input: Some("a=b".into()),
                repeat: true,
                output: None,
            },
        };
        assert_eq!(text.parse::<Spec>().unwrap(), expected);
    }

    #[test]
    fn a_cable_may_be_named_from_one_end_or_both() {
        for texts in [
            "model0,peer=model1 model1",
            "model1 model0,peer=model1",
            "model0,peer=model1 model1,peer=model0",
        ] {
            assert_eq!(build(texts).unwrap().len(), 2);
        }
    }

    #[test]
    fn a_cable_has_the_timing_of_either_end_unless_both_give_one() {
        for (texts, expected) in [
            (["model0,peer=model1,delay=5us", "model1"], [5, 5]),
            (["model0,peer=model1", "model1,delay=7us"], [7, 7]),
            (["model0,peer=model1,delay=5us", "model1,delay=7us"], [5, 7]),
        ] {
            let mut ends = lay_cables(&texts.map(|text| text.parse().unwrap())).unwrap();
            let start = std::time::Instant::now();
            let delays = [(0, 1), (1, 0)].map(|(from, to)| {
                let from = ends.get_mut(&from).unwrap();
                from.set_time(start);
                from.send(&[0; 60]).unwrap();
                let to = ends.get_mut(&to).unwrap();
                to.peek().unwrap();
                (to.arrived().unwrap() - start).as_micros()
            });
            assert_eq!(delays, expected);
        }
    }

    #[test]
    fn a_second_port_has_its_own_name_and_address() {
        let models = build("model5,port_of=model2 model2,card=cx3").unwrap();
        let found = models.iter().map(|model| (model.name(), model.port()));
        assert!(found.eq([("model5".into(), 1), ("model2".into(), 0)]));
        assert_ne!(models[0].mac(), models[1].mac());
        models[0].reset();
        assert_eq!(models[1].counters().resets, 1);
    }

    #[test]
    fn each_mistake_is_named() {
        for (texts, cause) in [
            ("net_ring0", "no such virtual device \"net_ring0\""),
            ("model256", "model0 to model255"),
            ("model01", "model0 to model255"),
            ("model0,rx_pacp=x", "unknown key \"rx_pacp\""),
            ("model0,card=cx9", "cx9"),
            ("model0,card", "card= needs a value"),
            ("model0,vf=1,vf=0", "vf= is given twice"),
            ("model0,vf=yes", "0 or 1"),
            ("model0,hidden_ddr=1", "needs card=tavor"),
            ("model0,card=arbel,vf=1", "no virtual function"),
            ("model0,trust=1", "needs vf=1"),
            ("model0,infinite_rx=1", "needs rx_pcap="),
            ("model0,tx_pcap=x,peer=model1", "tx_pcap= and peer="),
            ("model0,iface=a/b", "not an interface name"),
            ("model0,peer=1", "such as model1"),
            ("model0,delay=50", "with its unit"),
            ("model0,stall=11s", "up to 10s"),
            ("model0,stall_after=5", "needs stall="),
            ("model0,stall=1ms,stall_after=1ms", "a number of frames"),
            ("model0,rate=0", "from 100k to 800G"),
            ("model0,rate=1G,iface=t", "not for iface="),
            ("model0 model0", "named twice"),
            ("model0,card=cx3,vf=1", "no virtual function"),
            ("model1,port_of=0", "such as model1"),
            ("model1,port_of=model0", "names no model"),
            ("model1,port_of=model1", "not a card"),
            ("model0 model1,port_of=model0", "only a cx3 has two"),
            ("model1,card=cx5,port_of=model0", "is for card=cx3"),
            ("model1,corrupt=1,port_of=model0", "belongs to the card"),
            (
                "model0,card=cx3 model1,port_of=model0 model2,port_of=model0",
                "already has a second port",
            ),
            ("model0,peer=model0", "names itself"),
            ("model0,peer=model1", "names no model"),
            ("model0,peer=model1 model1,rx_pcap=x", "another wire"),
            (
                "model0,peer=model2 model1,peer=model2 model2",
                "another wire",
            ),
            ("model0,tx_pcap=x model1,tx_pcap=./x", "tx_pcap of model1"),
            ("model0,tx_pcap=x model1,rx_pcap=./x", "rx_pcap of model1"),
        ] {
            let error = build(texts).expect_err(texts).to_string();
            assert!(error.contains(cause), "{texts}: {error}");
        }
    }

    #[test]
    fn two_models_cannot_share_a_tap_device() {
        let specs = ["model0,iface=t", "model1,iface=t"].map(|text| text.parse().unwrap());
        let error = check_names(&specs).unwrap_err().to_string();
        assert_eq!(error, "model1: iface=t is already the wire of model0");
    }
}
