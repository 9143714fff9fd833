//! Runs the tool in a temporary directory, and reads its JSON and its files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

pub use mlx_pmd_testing::process::*;
use serde_json::Value;
use tempfile::TempDir;

pub const BENCH: &str = env!("CARGO_BIN_EXE_mlx-bench");

pub struct Scratch(pub TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BENCH);
        command.current_dir(&self.0).args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        document(self.run(&format!("{line} --json")), 0)
    }

    /// Fails unless the run ends with this status and names this cause.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, cause: &str) -> Output {
        let output = self.run(line);
        let text = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{line}: {text}");
        assert!(text.contains(cause), "{line}: {text}");
        output
    }

    /// Starts a run with `--json`, and waits until it has printed `sign`.
    pub fn spawn(&self, line: &str, marker: &str) -> Running {
        let mut command = self.command(&format!("{line} --json"));
        let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(marker)), "{line}");
        Running(Some(child))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }
}

#[track_caller]
pub fn document(output: Output, status: i32) -> Value {
    let text = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{text}");
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["ok"], status == 0);
    document
}

pub struct Running(Option<Child>);

impl Running {
    /// Presses Ctrl-C, and returns the document.
    pub fn interrupt(self) -> Value {
        document(self.end_with(Signal::INT), 0)
    }

    /// Sends a signal, and waits for the end. A run that hangs is killed, which its status shows.
    pub fn end_with(mut self, signal: Signal) -> Output {
        let mut child = self.0.take().unwrap();
        send_signal(&child, signal);
        wait_or_kill(&mut child);
        child.wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
