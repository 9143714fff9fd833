//! Tests the tools for bringing up a new card: `--selftest` and the debug log.

use serde_json::Value;

use crate::support::*;

fn features<'a>(document: &'a Value, card: usize, result: &str) -> Vec<&'a str> {
    let checks = document["cards"][card]["checks"].as_array().unwrap().iter();
    let chosen = checks.filter(|check| check["result"] == result);
    chosen
        .map(|check| check["feature"].as_str().unwrap())
        .collect()
}

#[test]
fn it_passes_on_every_card_and_skips_only_what_the_card_lacks() {
    for card in CARDS {
        let document = Scratch::new().json(&format!("--vdev model0,card={card} --selftest"));
        let lacking: &[&str] = match card {
            "cx3" => &["multi-packet sends", "compressed completions"],
            "cx4" => &["multi-packet sends"],
            "cx6dx,vf=1" => &["jumbo frames", "address change"],
            _ => &[],
        };
        assert_eq!(features(&document, 0, "skipped"), lacking, "{card}");
        assert!(features(&document, 0, "passed").contains(&"single frames"));
        assert_eq!(document["cards"][0]["modelled"], true);
    }
}

#[test]
fn it_names_the_card_and_the_feature_when_a_payload_is_corrupted() {
    let output = Scratch::new().run("--vdev model0 --vdev model1,corrupt=1 -- --selftest --json");
    assert_eq!(output.status.code(), Some(1));
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        stderr.contains("self-test failed: model1: single frames"),
        "{stderr}"
    );
    assert!(stderr.contains("byte 59 of a 60-byte frame"), "{stderr}");
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["ok"], false);
    assert!(features(&document, 0, "failed").is_empty());
    assert!(features(&document, 1, "passed").is_empty());
}

#[test]
fn it_asks_for_a_cable_when_nothing_comes_back_without_a_link() {
    let output = Scratch::new().run("--vdev model0,link=0 --selftest --json");
    assert_eq!(output.status.code(), Some(1));
    let stderr = String::from_utf8(output.stderr).unwrap();
    let advice = "self-test incomplete: model0: no link, and no frame came back: connect a cable";
    assert!(stderr.contains(advice), "{stderr}");
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["ok"], false);
    assert_eq!(document["cards"][0]["link_up"], false);
    assert_eq!(features(&document, 0, "no link").len(), 10);
}

#[test]
fn it_leaves_a_models_captures_alone() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("out"), "precious").unwrap();
    scratch.json("--vdev model0,tx_pcap=out --selftest");
    assert_eq!(std::fs::read(scratch.path("out")).unwrap(), b"precious");
}

#[test]
fn the_debug_log_has_every_command_and_its_reply() {
    let scratch = Scratch::new();
    let mut command = scratch.command("--vdev model0 --duration 0.01");
    let output = command.env("RUST_LOG", "debug").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    for name in ["ENABLE_HCA", "MANAGE_PAGES", "CREATE_SQ", "DISABLE_HCA"] {
        let count = |rest| log.matches(&format!("{name} {rest}")).count();
        assert!(count("[") > 0 && count("[") == count("reply ["), "{name}");
    }
}
