//! The command `forward`, which has the guest's driver forward a workload and counts the bus.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mlx_pmd_model::{BusParameters, Model};
use serde_json::Value;

use crate::bus_count::{Measurement, Row, Workload};
use crate::cli::Console;

const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// An emulated guest on a busy host can stall for seconds.
const BURST_DEADLINE: Duration = Duration::from_secs(60);

/// A model's name, and the row or the error of one command.
type Outcome = (String, Result<Value, String>);

/// The outcomes of the commands so far. Clones share them.
#[derive(Clone, Default)]
pub struct Forwarding(Arc<Mutex<Vec<Outcome>>>);

fn measure(model: &Model, workload: Workload) -> Result<Row> {
    let mut measurement = Measurement::new(model, workload, BusParameters::default())?;
    let (mut offered, mut since) = (0, Instant::now());
    loop {
        if let Some(row) = measurement.advance()? {
            return Ok(row);
        }
        if measurement.offered() != offered {
            (offered, since) = (measurement.offered(), Instant::now());
            model.step();
        }
        ensure!(
            since.elapsed() < BURST_DEADLINE,
            "burst {offered} has not left after {BURST_DEADLINE:?}"
        );
        thread::sleep(POLL_INTERVAL);
    }
}

impl Forwarding {
    fn outcomes(&self) -> MutexGuard<'_, Vec<Outcome>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs one command to its end, and then prints a line that a script can wait for.
    pub fn run(&self, model: &Model, workload: Workload, console: Console) -> Result<()> {
        let failure = |cause: &dyn std::fmt::Display| format!("cannot forward {workload}: {cause}");
        let unfinished = Err(failure(&"the run ended first"));
        self.outcomes().push((model.name(), unfinished));
        let outcome = measure(model, workload);
        let outcome = outcome
            .map(|row| row.json())
            .map_err(|error| failure(&error));
        let line = match &outcome {
            Ok(_) => format!("{}: forwarded {workload}", model.name()),
            Err(failure) => format!("{}: {failure}", model.name()),
        };
        if let Some(last) = self.outcomes().last_mut() {
            last.1 = outcome;
        }
        console.print_line(line)
    }

    /// Returns the rows and the errors of one model's commands.
    pub fn results_of(&self, model: &Model) -> (Vec<Value>, Vec<String>) {
        let (mut rows, mut errors) = (Vec::new(), Vec::new());
        for (_, outcome) in self.outcomes().iter().filter(|it| it.0 == model.name()) {
            match outcome.clone() {
                Ok(row) => rows.push(row),
                Err(error) => errors.push(error),
            }
        }
        (rows, errors)
    }
}
