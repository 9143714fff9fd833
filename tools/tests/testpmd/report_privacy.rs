//! Tests that a report has no address and no serial number.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlx_pmd::model::{Fault, Model, Profile, Statement};
use mlx_pmd::{
    Action, CardOptions, Diagnostics, Domain, Field, FieldValue, Header, Item, MacAddress, Pool,
    PoolConfig, PortConfig, Rule,
};
use mlx_pmd_tools::testpmd::report_on_model;
use serde_json::Value;

use crate::report::{features, list, read_report};
use crate::support::*;

const MAC: &[u8] = &[0xb8, 0xce, 0xf6, 0xd1, 0xe2, 0xc3];
const GUID: &[u8] = &[0x94, 0x6d, 0xae, 0x5b, 0x7c, 0x8d, 0x9e, 0xaf];
const MODULE_SERIAL: &[u8] = b"QZ7K93XW";
/// For the device serial number, the last VPD word and the logged TLP header.
const PCI_SERIAL: &[u8] = &[0x5e, 0xc7, 0xe9, 0x1d];
const BAR_ADDRESS: u64 = 0x0000_39ab_d000_0000;
const IP: &[u8] = &0x2001_0db8_85a3_91d7_6c4e_8a2e_b370_7334_u128.to_be_bytes();

/// Fails if any four bytes in a row of `secret` are in the report: in either byte order, as
/// hexadecimal with any separators, as a number, as a list of numbers or as text.
#[track_caller]
fn assert_absent(report: &Value, secret: &[u8]) {
    let text = report.to_string();
    let packed = text
        .to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "");
    let numbers = Vec::from_iter(text.split(|c: char| !c.is_ascii_digit()));
    let reversed = Vec::from_iter(secret.iter().rev().copied());
    for bytes in [secret, &reversed] {
        let whole = bytes
            .iter()
            .fold(0u64, |sum, &byte| sum << 8 | u64::from(byte));
        assert!(!numbers.contains(&&*whole.to_string()), "{whole}");
        for &word in bytes.array_windows::<4>() {
            // A run with many zeroes is no secret, and occurs by chance.
            if word.iter().filter(|&&byte| byte == 0).count() > 1 {
                continue;
            }
            let (number, decimals) = (u32::from_be_bytes(word), word.map(|it| it.to_string()));
            assert!(!packed.contains(&format!("{number:08x}")), "{number:08x}");
            assert!(!numbers.contains(&&*number.to_string()), "{number}");
            for spelled in [decimals.join("."), decimals.join(",")] {
                assert!(!text.contains(&spelled), "{spelled}");
            }
            assert!(!str::from_utf8(&word).is_ok_and(|word| text.contains(word)));
        }
    }
}

fn fill(bytes: &mut [u8], pattern: &[u8]) {
    (bytes.iter_mut().zip(pattern.iter().cycle())).for_each(|(byte, new)| *byte = *new);
}

/// Puts the secrets into what the card says, and returns whether this statement has any.
fn plant(profile: Profile, statement: Statement, bytes: &mut [u8]) -> bool {
    let mlx5 = Profile::MLX5.contains(&profile);
    match statement {
        // This is QUERY_NIC_VPORT_CONTEXT.
        Statement::Reply { opcode: 0x754, .. } => {
            fill(&mut bytes[0x38..0x50], GUID);
            fill(&mut bytes[0x106..0x10c], MAC);
        }
        // This is MCIA. The module's first bytes say what kind it is.
        Statement::Reply {
            subject: 0x9014, ..
        } => fill(&mut bytes[0x28..], MODULE_SERIAL),
        // This is QUERY_PORT.
        Statement::Reply { opcode: 0x43, .. } if !mlx5 => fill(&mut bytes[0x12..0x18], MAC),
        // InfiniHost's QUERY_FW gives the bus address of its error buffer.
        Statement::Reply { opcode: 0x4, .. } if profile == Profile::Tavor => {
            bytes[0x30..0x35].copy_from_slice(&BAR_ADDRESS.to_be_bytes()[..5]);
        }
        Statement::Configuration { offset } => {
            let serial_and_log = match profile {
                Profile::Cx3 => [0x14c..0x154, 0x170..0x180],
                _ => [0..0, 0x11c..0x12c],
            };
            let is_secret =
                |at| (0x4c..0x50).contains(&at) || serial_and_log.iter().any(|it| it.contains(&at));
            for (at, byte) in (offset..).zip(bytes).filter(|&(at, _)| is_secret(at)) {
                *byte = PCI_SERIAL[at % 4];
            }
            return false;
        }
        _ => return false,
    }
    true
}

#[test]
fn what_identifies_a_card_is_in_no_report() {
    static PLANTED: AtomicUsize = AtomicUsize::new(0);
    for profile in [Profile::Cx7, Profile::Cx3, Profile::Tavor] {
        for faulty in [false, true] {
            let model = Model::builder(profile).build();
            // SAFETY: the secrets change no length, index or address that the driver follows, and
            // placing a BAR starts no DMA.
            unsafe {
                model.config_write(0x10, &BAR_ADDRESS.to_le_bytes());
                model.lie(move |statement, bytes| {
                    PLANTED.fetch_add(plant(profile, statement, bytes).into(), Relaxed);
                });
            }
            // The commands of a check that fails are all kept, so the report then has more of them.
            if faulty {
                model.fault(Fault::CorruptPayload);
            }
            let report = report_on_model(&model).unwrap();
            assert!(PLANTED.swap(0, Relaxed) > 0);
            assert!(features(&report, "passed").contains(&"capability queries"));
            let secrets = [
                MAC,
                GUID,
                MODULE_SERIAL,
                PCI_SERIAL,
                &BAR_ADDRESS.to_be_bytes(),
            ];
            for secret in secrets {
                assert_absent(&report, secret);
            }
        }
    }
}

#[test]
fn a_rule_is_traced_without_its_addresses() -> anyhow::Result<()> {
    let (model, domain) = (Model::builder(Profile::Cx5).build(), Domain::default());
    let (diagnostics, config) = (Diagnostics::default(), PortConfig::default());
    let card = diagnostics.open(domain.attach_model(&model)?, &CardOptions::default())?;
    let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
    let mut port = card.port(0)?;
    let _queues = port.start(&config, &pool)?;
    let (mac, ip) = (
        MacAddress(MAC.try_into()?),
        u128::from_be_bytes(IP.try_into()?),
    );
    let headers = |header| {
        let value = if header == Header::Ethernet {
            FieldValue::from(mac)
        } else {
            ip.into()
        };
        Item::new(header)
            .is(Field::Source, value)
            .is(Field::Destination, value)
    };
    let (ethernet, ipv6) = (headers(Header::Ethernet), headers(Header::Ipv6));
    let tunnel = [
        Item::new(Header::Udp),
        Item::new(Header::Vxlan).is(Field::Vni, 0x12_3456),
    ];
    let pattern = [[ethernet.clone(), ipv6.clone()], tunnel, [ethernet, ipv6]];
    port.create_rule(&Rule::new(pattern.concat(), [Action::Queue(0)]))?;

    let trace = Value::from(format!("{:?}", diagnostics.commands()));
    assert!(
        trace.to_string().contains("12345600"),
        "the rule is in the trace"
    );
    assert_absent(&trace, MAC);
    assert_absent(&trace, IP);
    Ok(())
}

/// The 64-bit word at `offset` in a dump of the debug log or of a report.
fn word_at(dump: &str, offset: usize) -> u64 {
    let (mut at, mut value) = (0, 0);
    for token in dump.split_once("bytes]").unwrap().1.split_whitespace() {
        if let Some(next) = token.strip_prefix("0x") {
            at = usize::from_str_radix(next.trim_end_matches(':'), 16).unwrap();
        } else if let Ok(word) = u64::from_str_radix(token, 16) {
            value |= if at == offset { word << 32 } else { 0 };
            value |= if at == offset + 4 { word } else { 0 };
            at += 4;
        }
    }
    value
}

#[test]
fn the_memory_addresses_of_the_debug_log_are_in_no_report() {
    let mlx5: &[(&str, usize)] = &[
        ("MANAGE_PAGES", 0x10),
        ("CREATE_MKEY", 0x20),
        ("CREATE_MKEY", 0x110),
        ("CREATE_EQ", 0x110),
        ("CREATE_CQ", 0x48),
        ("CREATE_CQ", 0x110),
        ("CREATE_SQ", 0x60),
        ("CREATE_SQ", 0x110),
        ("CREATE_RQ", 0x60),
        ("CREATE_RQ", 0x110),
        ("CREATE_QP", 0xb8),
        ("CREATE_QP", 0x110),
    ];
    let cx3 = &[
        ("MAP_FA", 0x08),
        ("MAP_ICM", 0x08),
        ("SW2HW_MPT", 0x10),
        ("SW2HW_CQ", 0x38),
        ("RST2INIT_QP", 0xa8),
    ];
    let tavor = &[("SW2HW_MPT", 0x10), ("WRITE_MTT", 0x10), ("INIT_HCA", 0xf0)];
    for (card, fields) in [("cx7", mlx5), ("cx3", cx3), ("tavor", tavor)] {
        let scratch = Scratch::new();
        // Every check fails, so some are turned off to leave room in the trace for the first QP.
        let device = format!("model0,card={card},corrupt=1,mprq_en=0,rxq_cqe_comp_en=0");
        let mut command = scratch.command(&format!("--vdev {device} --report out"));
        let log = command.env("RUST_LOG", "debug").output().unwrap().stderr;
        let (log, report) = (
            String::from_utf8(log).unwrap(),
            read_report(&scratch, "out"),
        );
        for &(name, offset) in fields {
            let is_input =
                |line: &&str| line.contains(&format!(": {name} ")) && !line.contains("reply");
            let mut logged = log
                .lines()
                .filter(is_input)
                .map(|line| word_at(line, offset));
            let address = logged.find(|&address| address != 0).expect(name);
            let traced = list(&report["commands"])
                .iter()
                .filter(|it| it["name"] == name);
            let traced = traced.map(|it| word_at(it["input"].as_str().unwrap(), offset));
            assert_eq!(traced.max(), Some(0), "{card}: {name} at {offset:#x}");
            if address >> 40 != 0 {
                assert_absent(&report, &address.to_be_bytes());
            }
        }
    }
}
