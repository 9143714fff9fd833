//! Where captures go: pipes, standard output, and the place of an earlier file.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

#[test]
fn a_capture_on_standard_output_has_nothing_else_in_it() {
    let scratch = scratch_with_input(300);
    for words in [
        ",tx_pcap=-",
        ",tx_pcap=/dev/stdout",
        " -- --capture=0,tx,-",
        " -- --capture=0,tx,/dev/stdout",
    ] {
        let output = scratch.run(&format!("--vdev model0,rx_pcap=in{words}"));
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(text.contains("Forward statistics"), "{words}: {text}");
        fs::write(scratch.path("piped"), output.stdout).unwrap();
        scratch.assert_capture("piped", mixed_frames(300).map(padded));
    }
    let mut redirected = scratch.command("--vdev model0,rx_pcap=in,tx_pcap=/dev/stdout");
    redirected.stdout(File::create(scratch.path("file")).unwrap());
    assert!(redirected.output().unwrap().status.success());
    scratch.assert_capture("file", mixed_frames(300).map(padded));
    assert!(!scratch.path("-").exists());
}

#[test]
fn standard_output_is_not_shared() {
    let scratch = scratch_with_input(1);
    for words in [
        ",tx_pcap=- --json",
        ",tx_pcap=- --vdev model1,tx_pcap=/dev/stdout",
        ",tx_pcap=- -- --capture=0,-",
    ] {
        let output = scratch.run(&format!("--vdev model0,rx_pcap=in{words}"));
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(text.contains("cannot share standard output"), "{text}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    }
    let text = scratch.pipe_commands("--vdev model0 --", "capture start 0 -\n");
    assert!(text.contains("cannot share standard output"), "{text}");
}

#[test]
fn an_earlier_capture_survives_a_full_disk() {
    let scratch = scratch_with_input(300);
    for words in [",tx_pcap=out", " -- --capture=0,out"] {
        fs::write(scratch.path("out"), "precious").unwrap();
        // A limit on the size of files fails a write part of the way through, as a full disk does.
        let line = format!("--vdev model0,rx_pcap=in{words}");
        let mut command = scratch.command_after("trap '' XFSZ; ulimit -f 1", &line);
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"));
        assert!(
            fs::read(scratch.path("out")).unwrap() == b"precious",
            "{words}"
        );
        assert_eq!(fs::read_dir(scratch.path(".")).unwrap().count(), 2);
    }
}

#[test]
fn a_replaced_capture_keeps_its_mode_and_the_links_to_it() {
    let scratch = scratch_with_input(10);
    fs::write(scratch.path("real"), "old").unwrap();
    fs::set_permissions(scratch.path("real"), Permissions::from_mode(0o640)).unwrap();
    symlink("real", scratch.path("out")).unwrap();
    scratch.text(PCAP_IN_OUT);
    scratch.assert_capture("real", mixed_frames(10).map(padded));
    let mode = fs::metadata(scratch.path("real"))
        .unwrap()
        .permissions()
        .mode();
    assert!(mode & 0o777 == 0o640 && scratch.path("out").is_symlink());
}

#[test]
fn no_output_overwrites_a_command_file_however_it_is_reached() {
    const PRECIOUS: &str = "set burst 8\n";
    let scratch = scratch_with_input(10);
    fs::write(scratch.path("middle"), "load ./inner\n").unwrap();
    let mut wrong = Vec::new();
    for (words, commands, status) in [
        (",tx_pcap=inner -- --cmdline-file=outer", "load inner", 2),
        (
            ",tx_pcap=inner -- --cmdline-file=outer",
            "start\nwait\nstop\nload middle",
            2,
        ),
        (
            " -- --capture=0,inner --cmdline-file=outer",
            "load middle",
            2,
        ),
        (
            " -- --cmdline-file=outer",
            "capture start 0 inner\nload middle",
            1,
        ),
        (",tx_pcap=inner -- -i <outer", "load middle\nstart\nwait", 1),
        (
            " -- -i <outer",
            "capture start 0 inner\nload inner\nstart\nwait",
            1,
        ),
        (",tx_pcap=inner -- -i -a <inner", "", 2),
    ] {
        fs::write(scratch.path("inner"), PRECIOUS).unwrap();
        fs::write(scratch.path("outer"), commands).unwrap();
        let (options, input) = words.split_once('<').unwrap_or((words, "/dev/null"));
        let mut command = scratch.command(&format!("--vdev model0,rx_pcap=in{options}"));
        command.stdin(File::open(scratch.path(input)).unwrap());
        let output = command.output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr).into_owned();
        let kept = fs::read(scratch.path("inner")).unwrap() == PRECIOUS.as_bytes();
        if !kept || output.status.code() != Some(status) || !text.contains("would overwrite") {
            wrong.push((words, commands, text));
        }
    }
    assert_eq!(wrong, []);
}
