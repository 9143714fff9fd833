//! The prompt on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};

use crate::support::*;

struct Terminal {
    child: Child,
    screen: File,
}

impl Terminal {
    fn open(scratch: &Scratch) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let (line, screen) = (
            ioctl_tiocgptpeer(&master, flags).unwrap(),
            File::from(master),
        );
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
        let settings = tcgetattr(&self.screen).unwrap();
        settings.local_modes.contains(LocalModes::ECHO)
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
    send_signal(&terminal.child, Signal::TERM);
    terminal.press("", "Bye...");
    assert!(terminal.child.wait().unwrap().success());
    assert!(terminal.echoes());
}
