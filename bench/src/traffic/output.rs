//! The output that the traffic benchmarks share: progress, rates and the final JSON document.

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mlx_pmd_tools::cli::Console;
use serde_json::{Value, json};

use super::testbed::Testbed;

/// A bar on standard error if that is a terminal. Its length is 1,000.
pub fn progress_bar(label: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}% {elapsed}");
    ProgressBar::new(1000)
        .with_style(style.expect("the template is fixed").progress_chars("=> "))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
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

/// Closes the testbed and prints the document. A single run's keys are at the top level, and a
/// sweep's runs under `runs`. Fails if there were problems.
pub fn finish(
    testbed: Testbed,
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
    document["modelled"] = testbed.modelled().into();
    document["interrupted"] = testbed.interrupted().into();
    document["conditions"] = testbed.conditions().json();
    problems.extend(testbed.close().err().map(|error| error.to_string()));
    document["ok"] = problems.is_empty().into();
    document["problems"] = json!(problems);
    if measured {
        console.print_json(&document)?;
    }
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
