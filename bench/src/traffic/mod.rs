//! What `latency`, `reflect` and `throughput` share: the ports, the frames and the time.

mod conditions;
mod cpu_clock;
pub mod probe;
mod rig;
#[cfg(test)]
pub mod testing;

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mlx_pmd::PortConfig;
use mlx_pmd::model::{Model, units};
use mlx_pmd_tools::cli::{self, Console};
use serde_json::{Value, json};

pub use conditions::Pauses;
pub use cpu_clock::CpuClock;
pub use rig::{Rig, RigArgs};

pub const SECOND: u64 = 1_000_000_000;
/// How long a run that was told to stop still waits for frames, however long `--timeout` is.
pub const WAIT_AFTER_STOP: u64 = SECOND / 2;
/// A week, which keeps every sum of nanoseconds far inside 64 bits.
const LONGEST_TIME: Duration = Duration::from_secs(7 * 24 * 3600);
const LONGEST_LIST: usize = 64;
const HIGHEST_RATE: u64 = SECOND;

/// What a timed loop needs besides its queues. Tests put a made-up time behind it.
pub trait Surroundings {
    /// Nanoseconds since some moment.
    fn now(&self) -> u64;

    /// Lets software cards work, now or as if it were `at`. Real cards need nothing.
    fn step(&self, at: Option<u64>);

    /// Whether the user or a failure has ended the run.
    fn stopped(&self) -> bool;
}

/// Each card once, though both its ports may be listed.
fn cards(models: &[Model]) -> impl Iterator<Item = &Model> {
    models.iter().filter(|model| model.port() == 0)
}

/// A bar on standard error if that is a terminal. Its length is 1,000.
pub fn progress_bar(label: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}% {elapsed}");
    ProgressBar::new(1000)
        .with_style(style.expect("the template is fixed").progress_chars("=> "))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Nanoseconds, from seconds such as `0.5` or a time with its unit such as `20ms`.
pub fn parse_duration(text: &str) -> Result<u64, &'static str> {
    units::parse_time(text)
        .or_else(|| cli::parse_seconds(text).ok())
        .filter(|time| !time.is_zero() && *time <= LONGEST_TIME)
        .map(|time| time.as_nanos() as u64)
        .ok_or("expected a positive time up to a week: seconds, or with a unit as in 20ms")
}

pub fn parse_rate(text: &str) -> Result<u64, &'static str> {
    units::parse_amount(text)
        .filter(|rate| (1..=HIGHEST_RATE).contains(rate))
        .ok_or("expected packets per second from 1 to 1G, such as 5000, 100k or 1.5M")
}

/// A number of queue pairs that the library allows.
pub fn parse_queues(text: &str) -> Result<usize> {
    let (queues, mut config) = (text.parse()?, PortConfig::default());
    (config.rx_queues, config.tx_queues) = (queues, queues);
    config.validate()?;
    Ok(queues)
}

pub fn check_length<T>(flag: &str, values: &[T]) -> Result<()> {
    if values.len() > LONGEST_LIST {
        return Err(cli::usage(format!(
            "{flag} takes at most {LONGEST_LIST} values"
        )));
    }
    Ok(())
}

/// Refuses a sweep that is too long or lists a value twice.
pub fn check_distinct<T: PartialEq + Display>(flag: &str, values: &[T]) -> Result<()> {
    check_length(flag, values)?;
    match (0..values.len()).find(|&nth| values[..nth].contains(&values[nth])) {
        Some(nth) => Err(cli::usage(format!("{flag} lists {} twice", values[nth]))),
        None => Ok(()),
    }
}

/// Why a run with no replies failed.
pub fn no_reply(sent: u64, foreign: u64) -> String {
    format!(
        "no reply to any of {sent} probes ({foreign} foreign frames came); the port needs a \
         loopback plug, a cable to the second port or `mlx-bench reflect` at the far end, and a \
         path that takes this size and answers within --timeout"
    )
}

/// A rate with a prefix, such as `14.881 M`, to be followed by its unit.
pub fn with_prefix(rate: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(scale, _)| rate >= scale) {
        Some((scale, prefix)) => format!("{:.3} {prefix}", rate / scale),
        None => format!("{rate:.1} "),
    }
}

/// Closes the rig and prints the document: a single run's keys at the top, a sweep's under `runs`.
/// Fails if there were problems.
pub fn finish(
    rig: Rig,
    console: Console,
    planned: usize,
    runs: Vec<Value>,
    mut problems: Vec<String>,
) -> Result<()> {
    let measured = !runs.is_empty();
    if !measured && problems.is_empty() {
        problems.push("interrupted before anything was measured".into());
    }
    let mut document = match (planned, &runs[..]) {
        (1, [run]) => run.clone(),
        _ => json!({ "runs": runs }),
    };
    document["modelled"] = rig.modelled().into();
    document["interrupted"] = rig.interrupted().into();
    document["conditions"] = rig.conditions().json();
    problems.extend(rig.close().err().map(|error| error.to_string()));
    document["ok"] = problems.is_empty().into();
    document["problems"] = json!(problems);
    if measured {
        console.document(&document)?;
    }
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
