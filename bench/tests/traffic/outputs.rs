//! Result files, and what signals and a full disk do to them.

use std::thread;
use std::time::Duration;

use crate::support::*;

#[test]
fn a_hangup_keeps_what_was_measured() {
    let scratch = Scratch::new();
    // The second run would take a quarter of an hour.
    let line = "latency --vdev model0 --rate 100k,1 --count 1000 --warmup 0 --plot a.svg";
    let sweep = document(scratch.spawn(line, "pauses").end_with(Signal::HUP), 0);
    assert_eq!(sweep["runs"][0]["samples"], 1000);
    assert!(scratch.read("a.svg").contains("</svg>"));
}

#[test]
fn ctrl_c_does_not_wait_out_the_timeout_for_replies_that_never_come() {
    for tool in ["latency", "throughput"] {
        let line = format!("{tool} --vdev model0,tx_pcap=/dev/null --timeout 3600");
        let scratch = Scratch::new();
        let running = scratch.spawn(&line, "model0");
        // The run prints nothing when its first frame has left.
        thread::sleep(Duration::from_millis(300));
        let output = running.end_with(Signal::INT);
        assert_eq!(output.status.code(), Some(1), "{tool}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"));
    }
}

#[test]
fn earlier_results_survive_a_full_disk_and_no_half_of_a_new_one_stays() {
    let (scratch, names) = (Scratch::new(), ["a.hgrm", "a.hlog", "a.svg"]);
    let run = || {
        // A limit on the size of files fails a write as a full disk does.
        let script = "trap '' XFSZ; ulimit -f 0";
        let line =
            "latency --vdev model0 --count 100 --hgrm a.hgrm --interval-log a.hlog --plot a.svg";
        let output = command_after(script, BENCH)
            .args(line.split(' '))
            .current_dir(&scratch.0)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(
            String::from_utf8_lossy(&output.stderr)
                .matches("cannot write")
                .count(),
            3
        );
    };
    names
        .iter()
        .for_each(|name| scratch.write(name, "precious"));
    run();
    assert_eq!(names.map(|name| scratch.read(name)), ["precious"; 3]);
    assert_eq!(scratch.names(), names);
    for name in names {
        std::fs::remove_file(scratch.0.path().join(name)).unwrap();
    }
    run();
    assert_eq!(scratch.names(), [""; 0]);
}

#[test]
fn results_and_captures_do_not_overwrite_each_other_or_an_overlay() {
    let scratch = Scratch::new();
    scratch.write("old", "1 1 1\n");
    for words in [
        "tx_pcap=old --overlay ./old --plot new",
        "rx_pcap=old --hgrm ./old",
        "rx_pcap=old --plot ./old",
        "tx_pcap=new --interval-log ./new",
    ] {
        scratch.fails(
            &format!("latency --vdev model0,{words}"),
            2,
            "would overwrite",
        );
    }
    assert_eq!(scratch.names(), ["old"]);
    assert_eq!(scratch.read("old"), "1 1 1\n");
}

#[test]
fn a_result_on_standard_output_has_nothing_else_in_it() {
    let (scratch, line) = (Scratch::new(), "latency --vdev model0 --count 10");
    for name in ["-", "/dev/stdout"] {
        let svg = String::from_utf8(scratch.run(&format!("{line} --plot {name}")).stdout).unwrap();
        assert!(
            svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"),
            "{svg}"
        );
    }
    for words in [
        "--plot - --json",
        "--plot - --hgrm -",
        "--hgrm - --size 64,128",
    ] {
        scratch.fails(&format!("{line} {words}"), 2, "standard output");
    }
}

#[test]
fn a_result_reaches_the_reader_of_a_fifo() {
    let scratch = Scratch::new();
    let fifo = scratch.0.path().join("fifo");
    make_fifo(&fifo);
    let reader = thread::spawn(|| std::fs::read_to_string(fifo).unwrap());
    let _running = scratch.spawn("latency --vdev model0 --count 10 --hgrm fifo", "model0");
    assert!(reader.join().unwrap().contains("Total count"));
}
