//! What every tool's command line has besides its own options: examples and shell completions.

use std::ffi::OsString;
use std::process;

use anyhow::Result;
use clap::{Arg, Command, Parser, value_parser};
use clap_complete::Shell;

use crate::cli::{Console, parse_error};

const COMPLETIONS: &str = "completions";

/// Parses this process's command line. `--help`, `--version` and `--completions` end the process.
pub fn parse<T: Parser>() -> Result<T> {
    let command = with_completions(T::command());
    let words: Vec<_> = std::env::args_os().collect();
    serve_completions(&command, &words)?;
    let matches = command.try_get_matches_from(words);
    let parsed = matches.and_then(|matches| T::from_arg_matches(&matches));
    parsed.map_err(|error| parse_error(&error))
}

/// Adds the option `--completions SHELL`, which [`serve_completions`] acts on.
pub fn with_completions(command: Command) -> Command {
    let option = Arg::new(COMPLETIONS)
        .long(COMPLETIONS)
        .value_name("SHELL")
        .value_parser(value_parser!(Shell))
        .help_heading(None)
        .help("Print a script that completes this tool's options in a shell");
    command.arg(option)
}

/// If `words` have `--completions`, prints the script for `command` and ends the process.
pub fn serve_completions(command: &Command, words: &[OsString]) -> Result<()> {
    // Like `--help`, it needs none of the options that a run requires.
    let lenient = command.clone().ignore_errors(true);
    let matches = lenient.try_get_matches_from(words).ok();
    let Some(shell) = matches.and_then(|mut matches| matches.remove_one::<Shell>(COMPLETIONS))
    else {
        return Ok(());
    };
    // `generate` panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command.clone(), command.get_name(), &mut script);
    Console::new(false).begin_line(&String::from_utf8(script)?)?;
    process::exit(0)
}

/// The words of each example in the help of `command` and of its subcommands, for a test to parse.
///
/// # Panics
///
/// If one of those helps has no example.
pub fn examples(command: &Command) -> Vec<Vec<String>> {
    let mut examples = Vec::new();
    for part in [command].into_iter().chain(command.get_subcommands()) {
        let help = part.get_after_help().map(ToString::to_string);
        let lines = help.iter().flat_map(|help| help.lines());
        let found: Vec<Vec<_>> = lines
            .map(|line| line.trim_start().trim_start_matches("sudo "))
            .filter(|line| line.starts_with(command.get_name()))
            .map(|line| line.split_whitespace().map(String::from).collect())
            .collect();
        assert!(!found.is_empty(), "{} has no example", part.get_name());
        examples.extend(found);
    }
    examples
}
