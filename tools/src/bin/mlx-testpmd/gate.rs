//! Holds the models' `rx_pcap` back while nothing forwards.
//!
//! A model also moves while the driver waits for its firmware. Without the gate, a capture would
//! arrive before the commands that were meant for it, and be lost when a port restarts.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use mlx_pmd::model::wire::{Capture, CaptureInput, CaptureOutput, Wire};
use mlx_pmd::model::{Model, Spec, WireSpec};
use mlx_pmd_tools::cli::usage;
use mlx_pmd_tools::devices::model_error;

/// Shut at first.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn set_open(&self, open: bool) {
        self.0.store(open, Ordering::Relaxed);
    }

    /// As [`Spec::build_all`]. A card with two ports can only be built by that, so it gets no gate.
    pub fn build_models(&self, specs: &[Spec]) -> Result<Vec<Model>> {
        let gated = |spec: &Spec| {
            let paired = specs.iter().any(|other| other.port_of == Some(spec.index));
            spec.port_of.is_none() && !paired
        };
        // The inputs are taken out, so that each is opened and checked only once.
        let (mut rest, mut held) = (specs.to_vec(), Vec::new());
        for (position, spec) in rest.iter_mut().enumerate().filter(|(_, spec)| gated(spec)) {
            if let WireSpec::Capture { input, repeat, .. } = &mut spec.wire {
                held.extend(input.take().map(|path| (position, path, *repeat)));
            }
        }
        let mut models = Spec::build_all(&rest).map_err(model_error)?;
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
            models[position] = own.build_with(Some(Box::new(wire)));
        }
        Ok(models)
    }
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
