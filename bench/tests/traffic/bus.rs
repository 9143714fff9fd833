//! Tests `mlx-bench bus`. `ci/bus` holds the driver's own counts.

use serde_json::Value;

use crate::support::*;

/// One queue, on which every frame is sent by pointer.
const POINTERS: &str = "bus --vdev model0,txq_inline_max=0 --queues 1";

fn number(row: &Value, name: &str) -> f64 {
    row[name].as_f64().unwrap()
}

#[test]
fn the_default_rows_have_every_field_and_are_drawn() {
    let scratch = Scratch::new();
    let run = scratch.json("bus --size 64 --plot bus.svg");
    let rows = run["rows"].as_array().unwrap();
    let keys = |row| ["frame", "burst", "queues"].map(|name| number(row, name) as u32);
    let expected = [[64, 1, 1], [64, 1, 8], [64, 32, 1], [64, 32, 8]];
    assert_eq!(rows.iter().map(keys).collect::<Vec<_>>(), expected);
    for row in rows {
        // Each frame's 60 bytes cross the bus once in each direction.
        assert!(number(row, "bytes_to_host") > 60.0 && number(row, "bytes_to_card") > 60.0);
        assert!(number(row, "tlps_to_host") > 1.0 && number(row, "tlps_to_card") > 0.0);
        assert!(number(row, "serial_reads") >= 1.0);
        assert!(number(row, "iommu_pages") >= number(row, "iommu_pages_per_burst"));
        // An x16 link of PCIe 4 carries 31.5 GB/s.
        let busier = number(row, "bytes_to_host").max(number(row, "bytes_to_card"));
        assert!((number(row, "pcie4_mpps") * busier / 31_508.0 - 1.0).abs() < 0.001);
    }
    let svg = scratch.read("bus.svg");
    for text in ["64 bytes, burst 32, 8 queues", "to card", "PCIe 5"] {
        assert!(svg.lines().any(|line| line == text), "{text}");
    }
}

#[test]
fn driver_options_and_link_settings_change_the_counts() {
    let row = |line: &str| Scratch::new().json(line)["rows"][0].clone();
    let pointers = row(&format!("{POINTERS} --size 64 --burst 32"));
    let inlined = row("bus --vdev model0,txq_inline_max=64 --queues 1 --size 64 --burst 32");
    for (row, reads, in_series) in [(pointers, 1.0, 2.0), (inlined, 0.0, 1.0)] {
        assert_eq!(
            number(&row["purposes"]["frames_out"], "dma_reads").round(),
            reads
        );
        assert_eq!(number(&row, "serial_reads"), in_series);
    }
    // A few frames cross a 4 KiB boundary, which adds a fraction.
    for (link, writes, requests, completions) in [
        ("", 4.0, 2.0, 4.0),
        ("--mps 512 --mrrs 1024", 2.0, 1.0, 2.0),
        ("--rcb 64", 4.0, 2.0, 16.0),
    ] {
        let row = row(&format!("{POINTERS} --size 1028 --burst 1 {link}"));
        let tlps = |purpose: &str, name| number(&row["purposes"][purpose], name).floor();
        assert_eq!(tlps("frames_in", "tlps_to_host"), writes);
        assert_eq!(tlps("frames_out", "tlps_to_host"), requests);
        assert_eq!(tlps("frames_out", "tlps_to_card"), completions);
    }
}

#[test]
fn a_count_above_its_baseline_or_without_one_fails() {
    let (scratch, line) = (Scratch::new(), format!("{POINTERS} --burst 32 --size"));
    let run = scratch.json(&format!("{line} 64"));
    scratch.write("old.json", &format!("\u{feff}{run}\r\n"));
    assert_eq!(scratch.json(&format!("{line} 64 --baseline old.json")), run);
    let risen = format!("{line} 64 --baseline old.json --mrrs 128 --json");
    document(scratch.fails(&risen, 1, "dma_reads is"), 1);
    let other = format!("{line} 65 --baseline old.json");
    scratch.fails(&other, 1, "no row for 65 bytes, burst 32, 1 queue");
}

#[test]
fn a_card_that_changes_frames_fails_and_leaves_no_plot() {
    let scratch = Scratch::new();
    let line = "bus --vdev model0,corrupt=1 --plot bus.svg";
    scratch.fails(line, 1, "burst 1 did not leave as it arrived");
    assert_eq!(scratch.names(), [""; 0]);
}

#[test]
fn bad_input_is_refused_before_the_run() {
    let scratch = Scratch::new();
    scratch.write(
        "cost.json",
        r#"{"rows": [{"case": "burst8", "instructions": 70}]}"#,
    );
    for (options, status, cause) in [
        ("--size 63", 2, "64 to 9018"),
        ("--burst 0", 2, "1 to 256"),
        ("--queues 33", 2, "1 to 32"),
        ("--queues 2,2", 2, "lists 2 twice"),
        (
            "--size 64,65,66 --burst 1,2,3,4,5 --queues 1,2,3,4,5",
            2,
            "over 64 rows",
        ),
        ("--mps 300", 2, "powers of two"),
        ("--rcb 32", 2, "64 or 128"),
        ("--vdev model0,card=cx3", 2, "ConnectX-4 and later"),
        ("--vdev model0,tx_pcap=out.pcap", 2, "leave the wire out"),
        ("--plot missing/bus.svg", 1, "cannot write"),
        (
            "--plot cost.json --baseline cost.json",
            2,
            "would overwrite",
        ),
        ("--baseline cost.json", 1, "not the output of"),
        ("--baseline /dev/zero", 1, "larger than 1 MiB"),
    ] {
        let output = scratch.fails(&format!("bus {options}"), status, cause);
        assert!(output.stdout.is_empty(), "{options}");
    }
}
