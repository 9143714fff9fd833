//! `mlx-testpmd`: forwards packets between ports, as DPDK's testpmd does.
//!
//! [`args`] give the first [`Config`], and a [`Testbed`] keeps the ports as that says. A [`Session`]
//! runs [commands](command) from the [`input`], which change it. While [`forwarding`], the ports'
//! queues are dealt out to [streams](stream), which [`workers`] poll.

mod args;
mod bonds;
mod command;
mod config;
mod forwarding;
mod input;
mod json;
mod mode;
mod selftest;
mod session;
mod stream;
mod summary;
mod testbed;
mod text;
mod workers;

use std::process::ExitCode;

use anyhow::{Result, bail};
use mlx_pmd_tools::cli::{self, Console, Interrupt, STDIN, of_option, usage};
use mlx_pmd_tools::heap::Heap;

use crate::args::{After, CommandLine};
use crate::config::{BadSetting, Config};
use crate::forwarding::Recorders;
use crate::input::Script;
use crate::session::{Session, Stop};
use crate::stream::Recorder;
use crate::testbed::Testbed;

#[global_allocator]
static HEAP: Heap = Heap("mlx-testpmd");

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
    let mut config = Config::new(&line, &selection.specs())?;
    config.addresses = selection.addresses();
    let scripts = config.command_files.iter().map(|path| Script::read(path));
    let scripts = scripts.collect::<Result<Vec<_>>>();
    let scripts = scripts.map_err(|error| of_option("--cmdline-file", error))?;
    let mut command_files: Vec<_> = scripts.iter().flat_map(Script::files).collect();
    command_files.extend(line.after.interactive.then(|| STDIN.into()));
    (command_files.iter()).try_for_each(|file| config.check_command_file(file))?;
    let mut recorders = Recorders::new();
    for request in &line.after.capture {
        let recorder = Recorder::new(request.clone(), &config, &recorders, &command_files);
        let recorder = recorder.map_err(|error| usage(format!("--capture: {error}")))?;
        recorders.insert(request.port, recorder);
    }
    if let Some(cores) = &config.cores {
        cores.claim().map_err(|error| of_option("-l", error))?;
    }
    let models = selection.build_models()?;

    let interrupt = Interrupt::catch()?;
    let testbed = Testbed::open(&selection, models, &config).map_err(BadSetting::name_option)?;
    // The introduction tells what the links have come to so far.
    testbed.poll()?;
    console.text(text::introduction(&testbed, &config)?)?;
    let mut session = Session::new(testbed, config, recorders, interrupt);
    session.scripts = command_files;
    if let Err(error) = conduct(&mut session, &line.after, &scripts) {
        session.fail(error);
    }
    let outcome = session.close();
    console.document(&json::document(&outcome))?;
    if !outcome.errors.is_empty() {
        bail!("{}", outcome.error_lines().join("; "));
    }
    console.text("\nBye...")
}

/// The command files, then the prompt or else forwarding until something ends it.
fn conduct(session: &mut Session, args: &After, scripts: &[Script]) -> Result<()> {
    scripts.iter().try_for_each(|script| script.run(session))?;
    if !scripts.is_empty() && !session.goes_on() {
        return Ok(());
    }
    if !session.is_forwarding() && (!args.interactive || args.auto_start || args.tx_first) {
        session.start(args.tx_first.into())?;
    }
    if args.interactive {
        return input::converse(session);
    }
    session.say("Forwarding. Press Ctrl-C to stop.")?;
    session.await_inputs();
    session.end(Stop::Input);
    Ok(())
}
