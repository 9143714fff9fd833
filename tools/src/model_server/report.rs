//! The final report of what each model saw, as text and as the document of `--json`.

use std::fmt;

use mlx_pmd_model::{Counters, Model};
use serde_json::{Value, json};

use super::forwarding::Forwarding;
use super::serve::Function;
use crate::bus_count::totals_json;

struct ModelReport {
    model: Model,
    used: bool,
    counters: Counters,
    /// The result of each `forward`.
    bus_rows: Vec<Value>,
    /// The errors of the connection, of the wire and of `forward`.
    errors: Vec<String>,
    violations: Vec<String>,
    unknown_commands: Vec<String>,
    leftovers: Vec<String>,
}

impl ModelReport {
    fn new(
        Function {
            model, connection, ..
        }: Function,
        forwarding: &Forwarding,
    ) -> ModelReport {
        let used = connection.is_used();
        // Flushing creates the output capture, which a run without a client must leave alone.
        let ports = [model.clone()].into_iter().chain(model.second_port());
        let wire_errors = ports
            .filter(|port| used || port.wire_failed())
            .filter_map(|port| Some(port.finish_wire().err()?.to_string()));
        let (bus_rows, forwarding_errors) = forwarding.results_of(&model);
        let errors = connection.error().into_iter().chain(wire_errors);
        ModelReport {
            used,
            bus_rows,
            counters: model.counters(),
            errors: errors.chain(forwarding_errors).collect(),
            violations: model.violations().iter().map(ToString::to_string).collect(),
            unknown_commands: model.unknown_commands(),
            leftovers: model.leftovers(),
            model,
        }
    }

    /// The reasons why the run failed. Leftover objects are not among them, because a guest may be
    /// switched off with its driver running.
    fn failures(&self) -> impl Iterator<Item = String> {
        let counts = [
            (self.counters.violations, "violation"),
            (self.unknown_commands.len() as u64, "unknown command"),
        ];
        let counts = counts.into_iter().filter_map(|(count, noun)| match count {
            0 => None,
            1 => Some(format!("1 {noun}")),
            _ => Some(format!("{count} {noun}s")),
        });
        let failures = self.errors.iter().cloned().chain(counts);
        failures.map(|failure| format!("{}: {failure}", self.model.name()))
    }

    fn document(&self) -> Value {
        json!({
            "name": self.model.name(),
            "card": self.model.profile().to_string(),
            "connected": self.used,
            "counters": self.counters,
            "bus": self.model.bus_counts().as_ref().map(totals_json),
            "bus_rows": self.bus_rows,
            "violations": self.violations,
            "unknown_commands": self.unknown_commands,
            "leftovers": self.leftovers,
        })
    }
}

impl fmt::Display for ModelReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): ", self.model.name(), self.model.profile())?;
        if !self.used {
            return write!(f, "no client used it");
        }
        let Counters {
            commands,
            frames_received,
            frames_sent,
            violations,
            ..
        } = self.counters;
        write!(
            f,
            "{commands} commands, {frames_received} frames received, {frames_sent} sent, \
             {violations} violations"
        )?;
        for (label, lines) in [
            ("error", &self.errors),
            ("violation", &self.violations),
            ("not modelled", &self.unknown_commands),
        ] {
            lines
                .iter()
                .try_for_each(|line| write!(f, "\n  {label}: {line}"))?;
        }
        if !self.leftovers.is_empty() {
            write!(f, "\n  left over: {}", self.leftovers.join(", "))?;
        }
        Ok(())
    }
}

pub struct Report(Vec<ModelReport>);

impl Report {
    pub fn new(functions: Vec<Function>, forwarding: &Forwarding) -> Report {
        let report = |function| ModelReport::new(function, forwarding);
        Report(functions.into_iter().map(report).collect())
    }

    /// One line for each reason why the run failed.
    pub fn failures(&self) -> Vec<String> {
        self.0.iter().flat_map(ModelReport::failures).collect()
    }

    pub fn document(&self) -> Value {
        let failures = self.failures();
        json!({
            "ok": failures.is_empty(),
            "errors": failures,
            "models": self.0.iter().map(ModelReport::document).collect::<Value>(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let models: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&models.join("\n"))
    }
}
