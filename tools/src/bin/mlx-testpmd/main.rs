//! `mlx-testpmd`: forwards packets between ports, as DPDK's testpmd does.
//!
//! [`args`] and [`config`] settle what to do. A [`Testbed`] holds the started ports, whose queues
//! are dealt out to [streams](stream). [`run`] has [`workers`] poll those until it is time to stop.

mod args;
mod config;
mod json;
mod mode;
mod run;
mod selftest;
mod stream;
mod testbed;
mod text;
mod workers;

use std::process::ExitCode;

use anyhow::{Result, bail};
use mlx_pmd_tools::cli::{self, Console, Interrupt};

use crate::args::CommandLine;
use crate::config::Config;
use crate::testbed::Testbed;

fn main() -> ExitCode {
    cli::run("mlx-testpmd", testpmd)
}

fn testpmd() -> Result<()> {
    let line = CommandLine::parse(std::env::args_os())?;
    let console = Console::new(line.json);
    let selection = line.before.devices.select()?.with_ports()?;
    if line.selftest {
        return selftest::run(&selection, console);
    }
    let config = Config::new(&line, &selection.specs())?;
    if let Some(cores) = &config.cores {
        cores.claim()?;
    }
    let models = selection.build_models()?;

    let interrupt = Interrupt::catch()?;
    let mut testbed = Testbed::start(&selection, models, &config)?;
    console.text(text::introduction(&testbed, &config)?)?;
    let mut outcome = run::forward(&mut testbed, &config, console, &interrupt);

    let summary = testbed.summary();
    outcome.errors.extend(testbed.close());
    let summary = summary.map_err(|error| outcome.errors.push(error)).ok();
    if let Some(summary) = &summary {
        console.text(text::summary(summary, &outcome))?;
    }
    console.document(&json::document(&config, &outcome, summary.as_ref()))?;
    if !outcome.errors.is_empty() {
        bail!("{}", outcome.error_lines().join("; "));
    }
    console.text("\nBye...")
}
