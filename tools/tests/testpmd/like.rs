//! Tests `like=`, which builds a model from a report.

use std::fs;

use mlx_pmd::model::{CardReport, Model, Profile};
use mlx_pmd_tools::testpmd::report_on_model;
use serde_json::{Value, json};

use crate::report::{check, features, read_report};
use crate::support::*;

fn report_of(scratch: &Scratch, keys: &str, name: &str) -> Value {
    scratch.json(&format!("--vdev model0,{keys} --report {name}"));
    read_report(scratch, name)
}

/// Builds a model like `original`, and returns its report, which has to describe the same card.
#[track_caller]
fn assert_reproduced(original: &Value) -> Value {
    let scratch = Scratch::new();
    fs::write(scratch.path("original"), original.to_string()).unwrap();
    let copy = report_of(&scratch, "like=original", "copy");
    for part in ["capability_pages", "pci"] {
        assert_eq!(copy[part], original[part], "{part} of {}", original["card"]);
    }
    copy
}

/// Flips bits of one byte of a report's hexadecimal data.
fn flip(object: &mut Value, offset: usize, bits: u8) {
    let mut bytes = hex::decode(object["data"].as_str().unwrap()).unwrap();
    bytes.resize(bytes.len().max(offset + 1), 0);
    bytes[offset] ^= bits;
    object["data"] = hex::encode(bytes).into();
}

fn page<'a>(report: &'a mut Value, name: &str) -> &'a mut Value {
    let mut pages = report["capability_pages"]
        .as_array_mut()
        .unwrap()
        .iter_mut();
    pages.find(|page| page["name"] == name).unwrap()
}

#[test]
fn a_report_of_each_model_gives_a_model_with_the_same_capabilities() {
    let others = [
        "cx4,vf=1",
        "cx7,vf=1",
        "tavor",
        "tavor,hidden_ddr=1",
        "arbel",
    ];
    for card in CARDS.into_iter().chain(others) {
        let scratch = Scratch::new();
        let original = report_of(&scratch, &format!("card={card}"), "out");
        let copy = assert_reproduced(&original);
        for part in ["card", "capabilities"] {
            assert_eq!(copy[part], original[part], "{part} of {card}");
        }
        assert_eq!(features(&copy, "passed"), features(&original, "passed"));
        let model = Model::builder_like(&CardReport::read(scratch.path("out")).unwrap()).build();
        assert_eq!(model.profile().to_string(), card.split(',').next().unwrap());
    }
}

#[test]
fn capabilities_that_differ_from_the_profile_carry_over() {
    let model = Model::builder(Profile::Cx7)
        .capability("cqe_compression", 0)
        .capability("max_lso_cap", 0)
        .capability("log_max_rqt_size", 6)
        .capability("log_steering_sw_icm_size", 26)
        .capability("uar_sz", 3);
    let original = report_on_model(&model.build()).unwrap();
    let plain = report_on_model(&Model::builder(Profile::Cx7).build()).unwrap();
    let copy = assert_reproduced(&original);
    assert_eq!(copy["capabilities"], original["capabilities"]);
    for part in ["capabilities", "capability_pages", "pci"] {
        assert_ne!(copy[part], plain[part], "{part}");
    }
    assert!(features(&copy, "skipped").contains(&"TSO"));
}

#[test]
fn what_no_profile_has_carries_over_too() {
    let mut card = report_of(&Scratch::new(), "card=cx6dx", "out");
    // It becomes a BlueField-2 with a further BAR, another subsystem and a slower link.
    for (offset, bits) in [
        (0x02, 0x1d ^ 0xd6),
        (0x03, 0x10 ^ 0xa2),
        (0x18, 0x0c),
        (0x2e, 0x55),
        (0x72, 0x07),
    ] {
        flip(&mut card["pci"], offset, bits);
    }
    card["pci"]["bar_sizes"][2] = json!(2 << 20);
    // It lacks PPLM, and has values in pages and registers that the model never reads.
    flip(page(&mut card, "PCAM, group 0"), 0x13, 0x08);
    flip(page(&mut card, "MCAM, group 2"), 0x08, 0x40);
    flip(page(&mut card, "ethernet_offloads, maximum"), 0x80, 0x01);
    flip(page(&mut card, "eswitch, current"), 0x10, 0x01);
    let copy = assert_reproduced(&card);
    assert_eq!(copy["card"]["product"], "BlueField-2");
    assert_eq!(
        (&card["capabilities"]["fec"], &copy["capabilities"]["fec"]),
        (&json!(true), &json!(false))
    );
}

#[test]
fn software_steering_works_although_the_card_has_its_memory_elsewhere() {
    let scratch = Scratch::new();
    let mut card = report_of(&scratch, "card=cx7", "out");
    flip(page(&mut card, "dev_mem, current"), 0x1b, 0x40);
    fs::write(scratch.path("card"), card.to_string()).unwrap();
    let copy = report_of(&scratch, "like=card", "out");
    assert!(features(&copy, "passed").contains(&"software rules"));
}

#[test]
fn the_replies_of_the_older_cards_carry_over() {
    let mut cx3 = report_of(&Scratch::new(), "card=cx3", "out");
    // These are the size of the RSS table, the longest frame and firmware's minor version.
    flip(page(&mut cx3, "device"), 0x2e, 0x0b);
    flip(page(&mut cx3, "port 2"), 0x02, 0x01);
    flip(page(&mut cx3, "firmware"), 0x07, 0x01);
    let copy = assert_reproduced(&cx3);
    let limits = |report| &check(report, "link and limits")["detail"];
    assert_ne!(limits(&copy), limits(&cx3));
    assert_ne!(copy["versions"]["firmware"], cx3["versions"]["firmware"]);

    for card in ["tavor", "arbel"] {
        let mut report = report_of(&Scratch::new(), &format!("card={card}"), "out");
        // These are the number of ports and the subsystem.
        flip(page(&mut report, "device"), 0x37, 0x03);
        flip(&mut report["pci"], 0x2e, 0x55);
        assert_reproduced(&report);
    }
}

#[test]
fn a_card_that_did_not_open_fails_in_the_same_way() {
    let model = Model::builder(Profile::Cx6dx).infiniband(true).build();
    let (scratch, original) = (Scratch::new(), report_on_model(&model).unwrap());
    fs::write(scratch.path("card"), original.to_string()).unwrap();
    assert_eq!(
        scratch
            .run("--vdev model0,like=card --report out")
            .status
            .code(),
        Some(1)
    );
    let detail = &read_report(&scratch, "out")["checks"][0]["detail"];
    assert_eq!(detail, &original["checks"][0]["detail"]);
    assert!(detail.as_str().unwrap().contains("InfiniBand mode"));
}

#[test]
fn a_report_loads_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let report = report_of(&scratch, "card=cx5", "out");
    let text = fs::read_to_string(scratch.path("out")).unwrap();
    let with_mark = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for saved in [
        with_mark
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        with_mark.into_bytes(),
        report.to_string().into_bytes(),
        format!("\n{}\n\n", text.replace("  ", "\t")).into_bytes(),
    ] {
        fs::write(scratch.path("saved"), saved).unwrap();
        let [saved, original] =
            ["saved", "out"].map(|name| CardReport::read(scratch.path(name)).unwrap());
        assert_eq!(saved, original);
    }
}

#[test]
fn what_is_no_usable_report_is_refused_with_the_reason() {
    let scratch = Scratch::new();
    let report = report_of(&scratch, "card=tavor", "good");
    let refusal = |line: &str, status| {
        let output = scratch.run(&format!("--vdev model0,{line} --duration 0.01"));
        assert_eq!(output.status.code(), Some(status), "{line}");
        String::from_utf8(output.stderr).unwrap()
    };
    let with = |pointer: &str, value: Value| {
        let mut report = report.clone();
        *report.pointer_mut(pointer).unwrap() = value;
        report.to_string()
    };
    for (content, reason) in [
        (String::new(), "it is empty"),
        ("model0: ConnectX-5".into(), "it is not a JSON object"),
        (r#"{"ok": true, "cards": []}"#.into(), "it is not a report"),
        (report.to_string()[..2000].into(), "cut short"),
        (r#"{"a":"#.repeat(100_000), "damaged"),
        (" ".repeat(17 << 20), "more than 16 MiB"),
        (with("/format_version", json!(2)), "format version 2"),
        (with("/capability_pages", json!([])), "did not get as far"),
        (
            with("/capability_pages/0/data", json!("0g")),
            "capability_pages[0].data",
        ),
        (with("/pci/bar_sizes/0", json!(3)), "pci.bar_sizes"),
    ] {
        fs::write(scratch.path("bad"), content).unwrap();
        assert_in_order(&refusal("like=bad", 1), &["model0: like=bad: ", reason]);
    }
    make_fifo(&scratch.path("pipe"));
    for (line, status, reason) in [
        ("like=missing", 1, "No such file"),
        ("like=pipe", 1, "not a regular file"),
        ("like=/dev/zero", 1, "not a regular file"),
        ("like=good,card=cx5", 2, "like= and card= conflict"),
        ("like=good,tx_pcap=good", 2, "would overwrite the like"),
        ("like=good -- --capture 0,good", 2, "would overwrite"),
        ("like=good --report good", 2, "would overwrite"),
    ] {
        assert_in_order(&refusal(line, status), &[reason]);
    }
    assert_eq!(read_report(&scratch, "good"), report);
}
