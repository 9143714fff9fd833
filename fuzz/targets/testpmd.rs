//! Fuzzes the parsers of `mlx-testpmd`. An input that starts with `-` is its command line, and any
//! other is a line at its prompt. Nothing is run, and no device or file is opened.
#![no_main]

use mlx_pmd_tools::cli::Usage;
use mlx_pmd_tools::testpmd::{check_command_line, command};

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
    assert_ne!(check_command_line(words.map(Into::into))?, 0);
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
