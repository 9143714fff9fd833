//! Helpers for the tests that run the command-line tools as child processes.

use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::fs::{CWD, Mode, mkfifoat};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// A command that runs the shell code `setup`, such as a `ulimit`, and then becomes `program`.
pub fn command_after(setup: &str, program: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"{setup} && exec "$0" "$@""#), program]);
    command
}

/// Sends a signal to a child that has not been waited for.
pub fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Waits for a child to end. One that hangs is killed after 20 seconds, which its status shows.
pub fn wait_or_kill(child: &mut Child) -> ExitStatus {
    for _ in 0..1000 {
        if let Some(status) = child.try_wait().unwrap() {
            return status;
        }
        thread::sleep(Duration::from_millis(20));
    }
    child.kill().unwrap();
    child.wait().unwrap()
}

/// Creates a named pipe.
pub fn make_fifo(path: &Path) {
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR).unwrap();
}

/// Runs the ignored test `name` again in a new network namespace, and there calls `inside`.
pub fn in_network_namespace(name: &str, inside: fn(&Namespace)) {
    /// Set for the copy of the test that runs inside, to the namespace that it was started from.
    const OUTER: &str = "MLX_PMD_TEST_OUTER_NAMESPACE";
    let namespace = fs::read_link("/proc/self/ns/net").unwrap();
    if let Some(outer) = env::var_os(OUTER) {
        assert_ne!(namespace, outer);
        return inside(&Namespace(()));
    }
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", name])
        .env(OUTER, namespace)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(text.contains("ok. 1 passed"), "{text}{errors}");
}

/// The test's own network namespace.
pub struct Namespace(());

impl Namespace {
    /// Runs `ip` with these space-separated arguments, and asserts that it succeeds.
    pub fn ip(&self, words: &str) {
        let status = Command::new("ip").args(words.split(' ')).status().unwrap();
        assert!(status.success(), "ip {words}");
    }
}
