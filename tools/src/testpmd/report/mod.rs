//! `--report`: runs the doctor and every check on one card, and writes one file to attach to a
//! fault report.
//!
//! The checks run on a thread of their own, because firmware that hangs holds it for minutes.
//! Meanwhile the main thread keeps the file up to date, so that it exists whatever ends the run.

mod document;
mod findings;
mod survey;
mod text;

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use mlx_pmd::model::Model;
use mlx_pmd::model::wire::OutputPath;
use serde_json::Value;

use crate::cli::{Console, Interrupt, reserve_if_stdout, usage, write_result};
use crate::devices::{SelectedCard, Selection};
use crate::testpmd::selftest::card::CardUnderTest;
use document::document;
use findings::Findings;
use survey::{Survey, lock};

const OPTION: &str = "--report";
const POLL_PERIOD: Duration = Duration::from_millis(20);
const SAVE_PERIOD: Duration = Duration::from_secs(1);

pub fn run(selection: &Selection, path: &Path, console: Console) -> Result<()> {
    let cannot_write = |error| anyhow!("{OPTION}: cannot write {}: {error}", path.display());
    let output = OutputPath::new(path).map_err(cannot_write)?;
    reserve_if_stdout(OPTION, path)?;
    let mut inputs = selection
        .specs()
        .into_iter()
        .flatten()
        .flat_map(|spec| spec.like_path());
    if inputs.any(|input| output.overwrites(input)) {
        return Err(usage(format!(
            "{OPTION}: it would overwrite the file of like="
        )));
    }
    let [target] = &selection.cards_without_wires()[..] else {
        return Err(usage(format!(
            "{OPTION} covers one PCI function; name one with -a or --vdev"
        )));
    };
    let interrupt = Interrupt::catch()?;
    let findings = new_findings(target);
    let save = || {
        // The lock is not held while the file is written, which may wait for a pipe's reader.
        let findings = lock(&findings).clone();
        let document = document(&findings);
        let written = write_result(path, format!("{document:#}\n").as_bytes());
        written.map(|()| (findings, document)).map_err(cannot_write)
    };
    // A pipe or a terminal takes only one document.
    let is_file = !OutputPath::is_stdout(path) && (path.is_file() || !path.exists());
    if is_file {
        save()?;
    }
    let (findings, document) = thread::scope(|scope| {
        // A closed standard output must not end the checks.
        let show = move |line| _ = console.print_line(line);
        let (findings, mut saved) = (&findings, Instant::now());
        let checks = scope.spawn(move || survey(target, findings, interrupt, &show));
        while !checks.is_finished() && !interrupt.arrived() {
            thread::sleep(POLL_PERIOD);
            if is_file && saved.elapsed() > SAVE_PERIOD {
                // If the failure lasts, the last save reports it.
                let _ = save();
                saved = Instant::now();
            }
        }
        let last = save();
        if last.is_ok() && !checks.is_finished() {
            show("The report is written. Closing the card; a second Ctrl-C ends at once.".into());
        }
        last
    })?;
    console.print_json(&document)?;
    let (problems, path) = (findings.problems(), path.display());
    if !problems.is_empty() {
        bail!("{}; the report is in {path}", problems.join("; "));
    }
    console.print_line(format_args!("No check failed. The report is in {path}"))
}

/// Runs the checks of `--report` on a model that a test has built, and returns the document.
pub fn report_on_model(model: &Model) -> Result<Value> {
    let target = SelectedCard::of_model(model.clone());
    let findings = new_findings(&target);
    survey(&target, &findings, Interrupt::catch()?, &drop);
    Ok(document(&lock(&findings)))
}

fn new_findings(target: &SelectedCard) -> Mutex<Findings> {
    Mutex::new(Findings {
        modelled: target.model.is_some(),
        ..Findings::default()
    })
}

fn survey(
    target: &SelectedCard,
    findings: &Mutex<Findings>,
    interrupt: Interrupt,
    show: &dyn Fn(String),
) {
    let diagnostics = &lock(findings).diagnostics.clone();
    let card = CardUnderTest {
        target,
        diagnostics,
        interrupt,
    };
    Survey {
        card,
        findings,
        show,
    }
    .run();
}
