//! The prompt on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Child;
use std::ptr::null_mut;

use crate::support::*;

struct Terminal {
    child: Child,
    screen: File,
}

#[allow(unsafe_code)]
impl Terminal {
    fn open(scratch: &Scratch) -> Self {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: the call writes the two descriptors, which nothing else owns.
        let (screen, line) = unsafe {
            let opened = libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut());
            assert_eq!(opened, 0);
            (File::from_raw_fd(ours), File::from_raw_fd(theirs))
        };
        // The duration ends a run that a failing test would wait for.
        let mut command = scratch.command("--vdev model0 --duration 60 -- -i");
        command.env("HOME", scratch.path(".")).env("TERM", "xterm");
        command.stdin(line.try_clone().unwrap()).stdout(line);
        let child = command.spawn().unwrap();
        let mut terminal = Self { child, screen };
        terminal.press("", "testpmd> ");
        terminal
    }

    /// Types `keys`, and reads until the screen shows `answer`.
    fn press(&mut self, keys: &str, answer: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
        let mut shown = Vec::new();
        while !shown.ends_with(answer.as_bytes()) {
            let mut byte = [0];
            let read = self.screen.read_exact(&mut byte);
            assert!(read.is_ok(), "{}", String::from_utf8_lossy(&shown));
            shown.push(byte[0]);
        }
    }

    fn echoes(&self) -> bool {
        // SAFETY: a `termios` has only integers, and is all that the call writes.
        let settings = unsafe {
            let mut settings: libc::termios = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(self.screen.as_raw_fd(), &mut settings), 0);
            settings
        };
        settings.c_lflag & libc::ECHO != 0
    }

    fn terminate(&self) {
        // SAFETY: `kill` takes no pointer, and the id is our child's until we have waited for it.
        let sent = unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) };
        assert_eq!(sent, 0);
    }
}

#[test]
fn tab_completes_history_lasts_and_a_signal_leaves_the_terminal_usable() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch);
    terminal.press("se\tfw\tmacs\t\r", "Set macswap packet forwarding mode");
    terminal.press("", "testpmd> ");
    terminal.press("\x04", "Bye...");
    assert!(terminal.child.wait().unwrap().success());
    let history = fs::read_to_string(scratch.path(".mlx-testpmd_history")).unwrap();
    assert!(history.contains("set fwd macswap"));

    let mut terminal = Terminal::open(&scratch);
    terminal.press("\x1b[A\r", "Set macswap packet forwarding mode");
    terminal.press("", "testpmd> ");
    assert!(!terminal.echoes());
    terminal.terminate();
    terminal.press("", "Bye...");
    assert!(terminal.child.wait().unwrap().success());
    assert!(terminal.echoes());
}
