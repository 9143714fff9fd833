//! Holds the models' `rx_pcap` back while nothing forwards.
//!
//! A model also moves while the driver waits for its firmware. Without the gate, a capture would
//! arrive before the commands that were meant for it, and be lost when a port restarts.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use mlx_pmd::model::wire::{Capture, CaptureInput, CaptureOutput, Loopback, Wire};
use mlx_pmd::model::{Fault, Model, Spec, WireSpec};
use mlx_pmd_tools::cli::usage;
use mlx_pmd_tools::devices::model_error;

/// Shut at first.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn set_open(&self, open: bool) {
        self.0.store(open, Ordering::Relaxed);
    }

    /// As [`Spec::build_all`]. Only that can build a ConnectX-3 with two ports, or an mlx5 card of
    /// which one function has a cable or a TAP device, so those get no gate.
    pub fn build_models(&self, specs: &[Spec]) -> Result<Vec<Model>> {
        let partner = |spec: &Spec| {
            let paired =
                |it: &Spec| it.port_of == Some(spec.index) || spec.port_of == Some(it.index);
            specs.iter().position(paired)
        };
        let gated = |spec: &Spec| {
            partner(spec)
                .map(|position| &specs[position])
                .is_none_or(|other| {
                    let cabled = specs
                        .iter()
                        .any(|it| it.wire == WireSpec::Cable(other.index));
                    let alone = matches!(other.wire, WireSpec::Default | WireSpec::Capture { .. });
                    spec.is_function() && other.is_function() && alone && !cabled
                })
        };
        // The inputs are taken out, so that each is opened and checked only once.
        let (mut rest, mut held) = (specs.to_vec(), Vec::new());
        for (position, spec) in rest.iter_mut().enumerate().filter(|(_, spec)| gated(spec)) {
            if let WireSpec::Capture { input, repeat, .. } = &mut spec.wire {
                held.extend(input.take().map(|path| (position, path, *repeat)));
            }
        }
        let mut models = Spec::build_all(&rest).map_err(model_error)?;
        let mut wires = BTreeMap::<usize, Box<dyn Wire>>::new();
        for (position, path, repeat) in held {
            let own = &specs[position];
            for spec in specs {
                if output(spec)?.is_some_and(|output| output.overwrites(&path)) {
                    let (writer, reader) = (spec.name(), own.name());
                    return Err(usage(format!(
                        "{writer}: its tx_pcap would overwrite the rx_pcap of {reader}, {path:?}"
                    )));
                }
            }
            let input = match repeat {
                true => CaptureInput::repeating(&path)?,
                false => CaptureInput::open(&path)?,
            };
            let wire = Gated(Capture::new(Some(input), output(own)?), self.clone());
            wires.insert(position, Box::new(wire));
        }
        while let Some((position, wire)) = wires.pop_first() {
            let Some(other) = partner(&specs[position]) else {
                models[position] = specs[position].build_with(Some(wire));
                continue;
            };
            let others = (wires.remove(&other)).map_or_else(|| without_input(&specs[other]), Ok)?;
            let mut pair = [(position, wire), (other, others)];
            pair.sort_by_key(|&(position, _)| specs[position].port_of);
            let [(first, wire), (second, second_wire)] = pair;
            models[first] = specs[first].build_with(Some(wire));
            models[second] = second_function(&specs[second], second_wire, &models[first]);
        }
        Ok(models)
    }
}

/// The wire of a model that has a plug, or a capture with nothing to replay.
fn without_input(spec: &Spec) -> Result<Box<dyn Wire>> {
    Ok(match spec.wire {
        WireSpec::Capture { .. } => Box::new(Capture::new(None, output(spec)?)),
        _ => Box::new(Loopback::shaped(spec.shape)),
    })
}

fn second_function(spec: &Spec, wire: Box<dyn Wire>, first: &Model) -> Model {
    let builder = Model::builder(spec.profile)
        .name(&spec.name())
        .index(spec.index);
    let model = builder.wire(wire).second_function_of(first).build();
    if spec.corrupt {
        model.fault(Fault::CorruptPayload);
    }
    model
}

/// Refuses a `tx_pcap` that is one of `files`.
pub fn protect(specs: &[Spec], files: &[PathBuf]) -> Result<()> {
    for (spec, file) in files
        .iter()
        .flat_map(|file| specs.iter().map(move |spec| (spec, file)))
    {
        if output(spec)?.is_some_and(|output| output.overwrites(file)) {
            let name = spec.name();
            return Err(usage(format!(
                "{name}: its tx_pcap would overwrite the command file {file:?}"
            )));
        }
    }
    Ok(())
}

fn output(spec: &Spec) -> Result<Option<CaptureOutput>> {
    match &spec.wire {
        WireSpec::Capture { output, .. } => {
            Ok(output.as_ref().map(CaptureOutput::new).transpose()?)
        }
        _ => Ok(None),
    }
}

struct Gated(Capture, Gate);

impl Wire for Gated {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        match self.1.0.load(Ordering::Relaxed) {
            true => self.0.peek(),
            false => Ok(None),
        }
    }

    fn consume(&mut self) {
        self.0.consume();
    }

    fn waits(&self) -> bool {
        self.0.waits()
    }

    fn exhausted(&self) -> bool {
        self.0.exhausted()
    }

    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.send(frame)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
