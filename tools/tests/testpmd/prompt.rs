//! Commands from a pipe and from files.

use std::fs;

use serde_json::Value;

use crate::support::*;

#[test]
fn a_pipe_gets_prompts_and_the_strings_that_scripts_wait_for() {
    let commands = "set fwd mac\nstop\nstart\nstart\nshow prot stats all\nport stop all\nstop\n\
                    clear port stats all\nport stop all\nstart\nport start all\nquit\nstart\n";
    let text = Scratch::new().pipe_commands("--vdev model0 --", commands);
    assert_in_order(
        &text,
        &[
            "testpmd> set fwd mac\nSet mac packet forwarding mode\n",
            "testpmd> stop\nPacket forwarding not started\n",
            "mac packet forwarding - ports=1",
            "Packet forwarding already started\n",
            "did you mean `show port stats all`?\n",
            "Please stop forwarding first; no port was stopped\ntestpmd> stop\n",
            "Accumulated forward statistics",
            "\nDone.\n",
            "NIC statistics for port 0 cleared\n",
            "testpmd> port stop all\nDone\n",
            "Not all ports were started",
            "Link status: up",
            "\nDone\n",
        ],
    );
    assert!(text.ends_with("testpmd> quit\n\nBye...\n"), "{text}");
    assert!(!text.contains(['\x1b', '\r']));
}

#[test]
fn the_end_of_the_pipe_stops_forwarding_as_quit_does() {
    let document = Scratch::new().pipe_commands("--vdev model0 -- -a --json", "show config fwd");
    let run: Value = serde_json::from_str(&document).unwrap();
    assert_eq!(run["stopped_by"], "quit");
    assert_eq!(run["streams"].as_array().unwrap().len(), 1);
}

#[test]
fn a_file_runs_alike_however_it_was_saved() {
    let scratch = scratch_with_input(50);
    let texts: [&[u8]; 5] = [
        b"set fwd macswap\nset burst 8\n",
        b"\xef\xbb\xbfset fwd macswap\r\nset burst 8\r\n",
        b"set fwd macswap\rset burst 8",
        b"# caf\xe9\n\n \t set  fwd\tmacswap  # swap\n\n\nset burst 8 \n#",
        "set\u{a0}fwd macswap\nset burst 8\n".as_bytes(),
    ];
    let outputs = texts.map(|bytes| {
        fs::write(scratch.path("commands"), bytes).unwrap();
        let text = scratch.text(&format!("{PCAP_IN_OUT} -- --cmdline-file=commands"));
        scratch.assert_capture("out", mixed_frames(50).map(swapped));
        text.split("Stopped").next().unwrap().to_owned()
    });
    assert!(outputs[0].contains("burst set to 8"));
    assert!(outputs.iter().all(|text| *text == outputs[0]));
}

#[test]
fn a_bad_line_stops_the_run_with_its_number() {
    let scratch = scratch_with_input(5);
    fs::write(scratch.path("out"), "precious").unwrap();
    fs::write(scratch.path("inner"), "\nset burst 0").unwrap();
    for (bad, cause) in [
        ("set fwd macswp", "did you mean `set fwd macswap`"),
        ("start tx_first 65537", "at most 65536 bursts"),
        ("show port info 1", "Invalid port 1"),
        ("port config all rxq 2", "Please stop all ports first"),
        ("load inner", "inner, line 2: a burst has 1 to 512"),
        ("load commands", "more than 8 deep"),
        ("capture start 0 commands", "would overwrite"),
        ("capture start 0 ./in", "would overwrite"),
    ] {
        let commands = format!("# first\r\n\r\nset fwd io\r\n{bad}\r\nstart");
        let output = scratch.try_script(&format!("{PCAP_IN_OUT} -- -i"), &commands);
        assert_eq!(output.status.code(), Some(1), "{bad}");
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_in_order(&stderr, &["commands, line 4: ", cause]);
        assert_eq!(fs::read(scratch.path("out")).unwrap(), b"precious");
    }
    let utf16 = scratch.try_script("--vdev model0 --", "s\0t\0o\0p\0");
    assert!(String::from_utf8_lossy(&utf16.stderr).contains("UTF-16"));
}

#[test]
fn a_new_mode_takes_effect_while_forwarding_and_loses_nothing() {
    let scratch = scratch_with_input(40);
    let line = format!("{PCAP_IN_OUT} -- --tx-rate=100 --burst=2 --json");
    let commands = "start\nset fwd macswap\nset nbcore 2\nwait\nstop";
    let run: Value = serde_json::from_str(&scratch.script(&line, commands)).unwrap();
    let sent: Vec<Frame> = scratch.read("out").collect();
    let before = sent.iter().take_while(|frame| frame[0] == 10).count();
    assert!(before < 40);
    let (old, new) = (mixed_frames(40).take(before), mixed_frames(40).skip(before));
    scratch.assert_capture("out", old.map(padded).chain(new.map(swapped)));
    assert_eq!(run["streams"][0]["tx_packets"], 40);
}

#[test]
fn forward_statistics_count_from_each_start_and_a_ports_go_on() {
    let commands = "start tx_first 3\nstop\nstart tx_first\nset burst 9\nstop\n\
                    port stop all\nport start all\nshow port stats 0\n\
                    clear port stats 0\nshow port stats 0";
    let text = scratch_with_input(0).script(&format!("{PCAP_IN_OUT} -- --burst=5"), commands);
    let sent = |title| {
        let blocks = text.split(title).skip(1);
        Vec::from_iter(blocks.filter_map(|block| number_after(block, "TX-packets:")))
    };
    assert_eq!(sent("Forward statistics for port"), [15, 5]);
    assert_eq!(sent("# NIC statistics for port"), [20, 0]);
}

#[test]
fn help_lists_all_or_some() {
    let text = Scratch::new().pipe_commands("--vdev model0 --", "help tso\nhelp\n");
    let (some, all) = text.split_once("testpmd> help\n").unwrap();
    assert!(some.contains("tso set <mss> <port>") && !some.contains("flow"));
    assert_in_order(all, &["start tx_first", "flow create", "vxlan: vni"]);
}

#[test]
fn no_output_replaces_a_command_file_or_a_file_that_its_name_starts_with() {
    let scratch = Scratch::new();
    fs::write(scratch.path("run"), "stop\n").unwrap();
    let commands = "capture start 0 run#2 # a comment\nstart\nstop\nload run\ncapture stop 0\n\
                    capture start 0 run\nstart\nstop\n";
    scratch.pipe_commands("--vdev model0 --", commands);
    assert!(scratch.path("run#2").exists());
    let refused = scratch.run("--vdev model0,tx_pcap=run --duration 0.01 -- --cmdline-file=run");
    assert_eq!(refused.status.code(), Some(2));
    assert_eq!(fs::read(scratch.path("run")).unwrap(), b"stop\n");
}

#[test]
fn a_word_that_is_not_utf_8_is_refused_and_such_a_comment_is_not() {
    let scratch = Scratch::new();
    fs::write(scratch.path("old"), b"# caf\xe9\ncapture start 0 caf\xe9\n").unwrap();
    let refused = scratch.run("--vdev model0 -- --cmdline-file=old");
    let text = String::from_utf8(refused.stderr).unwrap();
    assert!(text.contains("line 2: the line is not UTF-8"), "{text}");
}

#[test]
fn clearing_one_port_leaves_the_forward_statistics_of_the_others() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(12));
    let line = "--vdev model0,rx_pcap=in --vdev model1,tx_pcap=out --";
    let text = scratch.script(line, "start\nwait\nclear port stats 1\nstop");
    let of = |port, label| {
        number_after(
            text.split_once(&format!("Forward statistics for port {port}"))
                .unwrap()
                .1,
            label,
        )
    };
    assert_eq!(
        (of(0, "RX-packets:"), of(1, "TX-packets:")),
        (Some(12), Some(0))
    );
}

#[test]
fn showing_statistics_does_not_let_frames_past_the_rate_limit() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(500));
    let commands = format!(
        "set txrate 1pps\nstart\n{}stop",
        "sleep 0.02\nshow fwd stats all\n".repeat(8)
    );
    let text = scratch.script("--vdev model0,rx_pcap=in --", &commands);
    // The stop lets the one held burst go.
    let (_, last) = text.rsplit_once("Forward statistics for port 0").unwrap();
    assert!(number_after(last, "TX-packets:").unwrap() <= 64, "{last}");
}

#[test]
fn a_refused_destroy_keeps_every_rule() {
    let commands = "flow create 0 ingress pattern eth / end actions drop / end\n\
                    flow destroy 0 rule 0 rule 77\nflow destroy 0 rule 0 rule 0\n";
    let text = Scratch::new().pipe_commands("--vdev model0 --", commands);
    assert_in_order(&text, &["#77 not found", "Flow rule #0 destroyed"]);
}
