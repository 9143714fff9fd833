//! How a run starts, reports and ends.

use serde_json::Value;

use crate::support::*;

#[test]
fn a_signal_stops_the_run_and_every_received_frame_leaves() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(300));
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut running = scratch.spawn("--vdev model0,rx_pcap=in,infinite_rx=1,tx_pcap=out --");
        running.wait_for(0, 1);
        let run = running.stop(signal);
        assert_eq!(run["stopped_by"], "signal");
        assert_eq!(run["total"]["rx_packets"], run["total"]["tx_packets"]);
        assert_eq!(run["total"]["tx_packets"], scratch.read("out").count());
    }
}

#[test]
fn duration_and_json_work_on_either_side() {
    for line in [
        "--vdev model0 --duration 0.05 --json -- --txq=1",
        "--vdev model0 -- --txq=1 --duration=0.05 --json",
    ] {
        let output = Scratch::new().run(line);
        assert!(output.status.success());
        let run: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(run["stopped_by"], "duration");
        assert_eq!(run["total"]["modelled"], true);
    }
}

#[test]
fn frames_of_tx_first_keep_looping_without_a_drop() {
    for line in [
        "--vdev model0 -- --tx-first",
        "--vdev model0,peer=model1 --vdev model1 -- --tx-first --nb-cores=2",
        // As many frames as the plug holds, all of one flow, through the smallest of rings.
        "--vdev model0 -- --tx-first --rxq=4 --txq=4 --burst=256 --rxd=16 --txd=16",
    ] {
        let mut running = Scratch::new().spawn(line);
        running.wait_for(0, 20_000);
        let run = running.stop(Signal::INT);
        assert_eq!(run["total"]["rx_dropped"], 0, "{line}");
    }
}

#[test]
fn tx_first_sends_one_burst_per_queue() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(0));
    let run = scratch.json(
        "--vdev model0,rx_pcap=in --vdev model1 -- --port-topology=loop \
         --forward-mode=rxonly --tx-first --burst=10 --rxq=3 --txq=3",
    );
    assert_eq!(run["ports"][1]["tx_packets"], 30);
    assert_eq!(run["ports"][1]["rx_packets"], 30);
}

#[test]
fn txonly_does_not_block_on_a_loopback_plug() {
    let mut running = Scratch::new().spawn("--vdev model0 -- --forward-mode=txonly");
    running.wait_until(0, "TX-packets:", 20_000);
    let run = running.stop(Signal::INT);
    let port = &run["ports"][0];
    assert_eq!(port["tx_packets"], port["model"]["frames_sent"]);
}

#[test]
fn the_final_statistics_keep_testpmds_layout() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(12));
    let text = scratch.text("--no-huge --vdev model0,rx_pcap=in");
    let expected = "
  ---------------------- Forward statistics for port 0  ----------------------
  RX-packets: 12             RX-dropped: 0             RX-total: 12
  TX-packets: 12             TX-dropped: 0             TX-total: 12
  Figures from a software model, not from a card
  ----------------------------------------------------------------------------

  +++++++++++++++ Accumulated forward statistics for all ports+++++++++++++++
  RX-packets: 12             RX-dropped: 0             RX-total: 12
  TX-packets: 12             TX-dropped: 0             TX-total: 12
  Figures from a software model, not from a card
  ++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++++

Bye...
";
    assert!(text.ends_with(expected), "{text}");
    assert!(text.contains("hugepages are not in use"));
}

#[test]
fn periodic_statistics_have_a_first_rate_and_no_screen_codes() {
    let line = "--vdev model0 --duration 0.3 -- --tx-first --stats-period 0.1";
    let text = Scratch::new().text(line);
    let (_, first) = text.split_once("NIC statistics for port 0").unwrap();
    let (packets, rate) = (
        number_after(first, "RX-packets:"),
        number_after(first, "Rx-pps:"),
    );
    assert_eq!(packets.unwrap() > 0, rate.unwrap() > 0);
    assert!(!text.contains('\x1b'));
}

#[test]
fn a_dpdk_command_line_is_accepted() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(10));
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let (_, allowed) = status.split_once("Cpus_allowed_list:").unwrap();
    let cores = allowed.split_whitespace().next().unwrap();
    let run = scratch.json(&format!(
        "-l {cores} -n 4 -m 512 --file-prefix x --in-memory --no-pci --no-huge \
         --vdev=model0,rx_pcap=in -- -a --mbcache=250 --no-flush-rx --mask-event intr_lsc \
         --total-num-mbufs 8192 --mbuf-size=2176"
    ));
    assert_eq!(run["total"]["tx_packets"], 10);
}

#[test]
fn an_output_that_cannot_be_written_fails_the_run() {
    let scratch = Scratch::new();
    scratch.write("in", mixed_frames(10));
    for repeat in [0, 1] {
        let output = scratch.run(&format!(
            "--vdev model0,rx_pcap=in,infinite_rx={repeat},tx_pcap=/dev/full --json"
        ));
        assert_eq!(output.status.code(), Some(1));
        let run: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(run["ok"], false);
        let error = run["errors"][0].as_str().unwrap();
        assert!(error.contains("/dev/full") && error.contains("No space"));
    }
}

/// In KiB. Five bytes kept for each frame of the long runs would exceed it.
const MEMORY_SLACK: u64 = 1500;

#[test]
fn memory_does_not_grow_with_the_run() {
    let mut running = Scratch::new().spawn("--no-huge --vdev model0 -- --tx-first");
    running.wait_for(0, 20_000);
    let early = running.peak_memory();
    running.wait_for(0, 1_000_000);
    let late = running.peak_memory();
    assert!(late < early + MEMORY_SLACK, "{early} KiB, then {late}");
    running.stop(Signal::INT);
}

#[test]
fn memory_does_not_grow_with_the_capture() {
    let [short, long] = [10_000, 400_000].map(|frames| {
        let scratch = Scratch::new();
        scratch.write("in", (0..frames).map(|number| frame(number, 64)));
        // Repeating keeps the process there to be measured after the last frame. How much of the
        // pool is ever touched depends on timing, so the rings are short and the runs equally long.
        let mut running = scratch.spawn(
            "--no-huge --vdev model0,rx_pcap=in,infinite_rx=1,tx_pcap=out -- --rxd=64 --txd=64",
        );
        running.wait_for(0, 400_000);
        running.peak_memory()
    });
    assert!(long < short + MEMORY_SLACK, "{short} KiB, then {long}");
}
