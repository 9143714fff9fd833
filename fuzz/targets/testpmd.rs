//! What `mlx-testpmd` parses. An input that starts with `-` is its command line, and any other a
//! line at its prompt. Nothing is run, and no device or file is opened.
#![no_main]
// The tool is a binary, so its modules are compiled in whole for the sake of their parsers.
#![allow(dead_code, unused_imports)]

#[path = "../../tools/src/bin/mlx-testpmd/args.rs"]
mod args;
#[path = "../../tools/src/bin/mlx-testpmd/bonds.rs"]
mod bonds;
#[path = "../../tools/src/bin/mlx-testpmd/command/mod.rs"]
mod command;
#[path = "../../tools/src/bin/mlx-testpmd/config.rs"]
mod config;
#[path = "../../tools/src/bin/mlx-testpmd/forwarding.rs"]
mod forwarding;
#[path = "../../tools/src/bin/mlx-testpmd/input/mod.rs"]
mod input;
#[path = "../../tools/src/bin/mlx-testpmd/json.rs"]
mod json;
#[path = "../../tools/src/bin/mlx-testpmd/mode/mod.rs"]
mod mode;
#[path = "../../tools/src/bin/mlx-testpmd/selftest/mod.rs"]
mod selftest;
#[path = "../../tools/src/bin/mlx-testpmd/session.rs"]
mod session;
#[path = "../../tools/src/bin/mlx-testpmd/stream/mod.rs"]
mod stream;
#[path = "../../tools/src/bin/mlx-testpmd/summary.rs"]
mod summary;
#[path = "../../tools/src/bin/mlx-testpmd/testbed.rs"]
mod testbed;
#[path = "../../tools/src/bin/mlx-testpmd/text/mod.rs"]
mod text;
#[path = "../../tools/src/bin/mlx-testpmd/workers.rs"]
mod workers;

use mlx_pmd_tools::cli::Usage;

/// Help and the version end the process.
fn may_exit(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(long) => long.starts_with("help") || long.starts_with("version"),
        None => word.starts_with('-') && word.contains(['h', 'V']),
    }
}

fn configure(text: &str) -> anyhow::Result<()> {
    // With a model named, the host is never searched for cards.
    let words = ["mlx-testpmd", "--vdev=model9"].into_iter();
    let words = words.chain(text.split(' ').filter(|word| !may_exit(word)));
    let line = args::CommandLine::parse(words.map(Into::into))?;
    let selection = line.before.devices.select()?;
    let config = config::Config::new(&line, &selection.specs())?;
    assert!(!config.streams().is_empty());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.starts_with('-') {
        if let Err(error) = configure(text) {
            assert!(error.is::<Usage>(), "{error}");
        }
        return;
    }
    match command::parse(text) {
        Ok(call) => assert_eq!(call.is_none(), command::words(text).is_empty()),
        Err(error) => assert!(!error.to_string().contains('\n'), "{error}"),
    }
    let (start, keywords) = command::complete(text);
    assert!(keywords.iter().all(|word| word.starts_with(&text[start..])));
});
