//! What every tool answers without a card: its version, its examples and shell completions.

use std::process::{Command, Output};

/// Each tool's name and path, and an option that its completions must have.
const TOOLS: [(&str, &str, &str); 3] = [
    (
        "mlx-testpmd",
        env!("CARGO_BIN_EXE_mlx-testpmd"),
        "forward-mode",
    ),
    ("mlx-devbind", env!("CARGO_BIN_EXE_mlx-devbind"), "doctor"),
    ("mlx-model", env!("CARGO_BIN_EXE_mlx-model"), "socket"),
];

fn run(path: &str, words: &[&str]) -> Output {
    Command::new(path).args(words).output().unwrap()
}

fn printed(path: &str, words: &[&str]) -> String {
    let output = run(path, words);
    assert!(output.status.success(), "{path} {words:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_tool_tells_its_version_and_shows_examples() {
    for (name, path, _) in TOOLS {
        let version = format!("{name} {}\n", env!("CARGO_PKG_VERSION"));
        assert_eq!(printed(path, &["--version"]), version);
        let help = printed(path, &["--help"]);
        assert!(help.contains("\nExamples:\n") && help.contains("--completions <SHELL>"));
    }
}

#[test]
fn each_tool_completes_its_options_in_each_shell() {
    for (name, path, option) in TOOLS {
        for shell in ["bash", "zsh", "fish"] {
            let script = printed(path, &["--completions", shell]);
            assert!(
                script.contains(name) && script.contains(option),
                "{name} in {shell}"
            );
        }
    }
}

#[test]
fn an_unknown_shell_is_refused_with_the_known_ones() {
    for (name, path, _) in TOOLS {
        let output = run(path, &["--completions", "csh"]);
        assert_eq!(output.status.code(), Some(2), "{name}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("zsh"),
            "{name}"
        );
    }
}
