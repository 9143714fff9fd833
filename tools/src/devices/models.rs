//! Builds the software cards of `--vdev`, and reports what they found wrong after a run.

use std::path::Path;

use anyhow::{Error, Result, anyhow};
use mlx_pmd::model::wire::OutputPath;
use mlx_pmd::model::{Model, Spec, SpecError};

use crate::cli::{reserve_if_stdout, usage, with_option};

pub(super) const VDEV: &str = "--vdev";

/// Turns an error in a `--vdev` into the tool's error. A wrong description is a usage error, and a
/// capture or TAP device that cannot be opened is not.
pub fn vdev_error(error: SpecError) -> anyhow::Error {
    match error {
        SpecError::UnknownKey { .. } | SpecError::Invalid(_) => with_option(VDEV, usage(error)),
        _ => with_option(VDEV, error),
    }
}

/// Refuses a `tx_pcap` that would overwrite `input`. `what` says what the run reads from that file.
pub fn check_not_overwritten<'a>(
    specs: impl IntoIterator<Item = &'a Spec>,
    input: &Path,
    what: &str,
) -> Result<()> {
    for spec in specs {
        // An output that cannot be written is reported when its model is built.
        if let (_, Some(output)) = spec.captures()
            && OutputPath::new(output).is_ok_and(|output| output.overwrites(input))
        {
            let name = spec.name();
            return Err(usage(format!(
                "{VDEV}: {name}: its tx_pcap would overwrite {what}"
            )));
        }
    }
    Ok(())
}

/// Builds the models and their wires. This reads every input, and writes nothing.
pub fn build_models(specs: &[Spec]) -> Result<Vec<Model>> {
    for spec in specs {
        if let (_, Some(output)) = spec.captures() {
            reserve_if_stdout(&format!("the tx_pcap of {}", spec.name()), output)?;
        }
    }
    Spec::build_all(specs).map_err(vdev_error)
}

/// The violations, unknown commands and leftover objects that a model has recorded. Call it once
/// the driver has closed the card.
pub fn model_failures(model: &Model) -> Vec<Error> {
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
