//! Signals that arrive when the terminal has gone, or while the run is stuck.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::support::*;

/// Starts a run, and reads its text up to the line that has `marker`.
fn start(mut command: Command, marker: &str) -> Child {
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(marker)));
    child
}

#[test]
fn a_hangup_completes_the_captures_though_nothing_can_be_printed() {
    let scratch = scratch_with_input(10);
    let line = format!("{PCAP_IN_OUT} -- --capture=0,rx,seen --cmdline-file=commands");
    std::fs::write(scratch.path("commands"), "start\nwait\nsleep 60").unwrap();
    let mut child = start(scratch.command(&line), "sleep 60");
    drop((child.stdout.take(), child.stderr.take()));
    send_signal(&child, Signal::HUP);
    assert_eq!(wait_or_kill(&mut child).code(), Some(0));
    scratch.assert_capture("out", mixed_frames(10).map(padded));
    scratch.assert_capture("seen", mixed_frames(10).map(padded));
}

#[test]
fn under_nohup_a_hangup_does_not_end_the_run() {
    let scratch = Scratch::new();
    let command = scratch.command_after("trap '' HUP", "--vdev model0 -- -i");
    let mut child = start(command, "forwarding mode");
    send_signal(&child, Signal::HUP);
    let commands = b"sleep 0.1\nset burst 7\n";
    child.stdin.take().unwrap().write_all(commands).unwrap();
    let text = child.wait_with_output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&text).contains("burst set to 7"));
}

#[test]
fn one_signal_ends_a_run_whose_fifo_nobody_reads() {
    for (words, opened) in [
        (",tx_pcap=fifo --", false),
        (",tx_pcap=fifo --", true),
        (" -- --capture=0,fifo", true),
    ] {
        let scratch = Scratch::new();
        make_fifo(&scratch.path("fifo"));
        let mut reader = File::options();
        reader.read(true).custom_flags(libc::O_NONBLOCK);
        let _reader = opened.then(|| reader.open(scratch.path("fifo")).unwrap());
        // The first burst alone is more than a pipe holds.
        let line = format!("--vdev model0{words} --tx-first --burst=512 --txpkts=1500");
        let mut child = start(scratch.command(&line), "Press Ctrl-C");
        send_signal(&child, Signal::INT);
        assert_eq!(wait_or_kill(&mut child).code(), Some(1), "{words} {opened}");
        let mut text = String::new();
        child.stderr.unwrap().read_to_string(&mut text).unwrap();
        assert!(text.contains("nobody reads the pipe"), "{text}");
    }
}

#[test]
fn one_signal_ends_a_run_whose_text_nobody_reads() {
    let scratch = Scratch::new();
    let commands = "set verbose 3\nset burst 512\nstart tx_first 2\nsleep 60";
    std::fs::write(scratch.path("commands"), commands).unwrap();
    let command = scratch.command("--vdev model0 -- --cmdline-file=commands");
    let mut child = start(command, "src=");
    send_signal(&child, Signal::TERM);
    assert_eq!(wait_or_kill(&mut child).code(), Some(0));
}

#[test]
fn a_second_signal_ends_a_run_that_is_stuck() {
    let scratch = Scratch::new();
    make_fifo(&scratch.path("fifo"));
    let mut child = start(scratch.command("--vdev model0 -- -i"), "forwarding mode");
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(b"load fifo\n")
        .unwrap();
    // This returns once the tool has opened the other end, from which it then never gets a line.
    let _writer = File::create(scratch.path("fifo")).unwrap();
    for _ in 0..40 {
        if child.try_wait().unwrap().is_none() {
            send_signal(&child, Signal::INT);
            thread::sleep(Duration::from_millis(150));
        }
    }
    assert_eq!(
        wait_or_kill(&mut child).signal(),
        Some(Signal::INT.as_raw())
    );
}
