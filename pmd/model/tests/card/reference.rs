//! Replays the commands that Linux sent to a real ConnectX-4 Lx, as the Snabb project recorded
//! them, and a bad send whose completion was posted to the netdev list.

use std::path::{Path, PathBuf};
use std::process::Command;

use mlx_pmd_model::Profile;

use crate::host::*;
use crate::queues::*;

fn reference_file(name: &str) -> PathBuf {
    let folder = std::env::var_os("MLX_PMD_REFERENCE_DATA")
        .expect("MLX_PMD_REFERENCE_DATA must name the folder of reference data");
    Path::new(&folder).join(name)
}

/// Reads each dump in the kernel's log: a command entry, then its mailboxes of 576 bytes.
fn dumps() -> Vec<Vec<u8>> {
    let path = reference_file("trace-mlx5_core.txt.gz");
    let gzip = Command::new("gzip")
        .arg("-dc")
        .arg(path)
        .output()
        .expect("gzip must be installed");
    assert!(
        gzip.status.success(),
        "{}",
        String::from_utf8_lossy(&gzip.stderr)
    );
    let mut dumps: Vec<Vec<u8>> = Vec::new();
    for line in String::from_utf8(gzip.stdout).unwrap().lines() {
        let Some((_, text)) = line.split_once("] ") else {
            continue;
        };
        if text.contains("dump command") {
            dumps.push(Vec::new());
        } else if let Some((offset, words)) = text.split_once(": ")
            && let Ok(offset) = usize::from_str_radix(offset, 16)
        {
            let dump = dumps.last_mut().unwrap();
            assert_eq!(offset, dump.len(), "{line}");
            dump.extend(
                words
                    .split_whitespace()
                    .flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_be_bytes()),
            );
        }
    }
    dumps
}

/// Extracts the input or the output from a dump. The log omits the mailbox of two short commands,
/// which then reads as zero.
fn message(dump: &[u8], inline: usize, length: usize) -> Vec<u8> {
    let mut message = dump[inline..][..16].to_vec();
    message.extend(dump[64..].chunks(576).flat_map(|wqebb| &wqebb[..512]));
    message.resize(word(dump, length) as usize, 0);
    message
}

/// Replaces the recorded machine's addresses with memory of this host.
fn relocate(host: &mut Host, input: Words) -> Words {
    match word(&input.0, 0) >> 16 {
        MANAGE_PAGES => host.pages(word(&input.0, 12)).0.bytes(0, &input.0[..16]),
        CREATE_EQ => {
            let ring = host.ring_of(input.0[0x1c].into(), 1);
            input.set64(0x110, ring)
        }
        _ => input,
    }
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx4_answers_as_the_recorded_card() {
    let dumps = dumps();
    assert_eq!(dumps.len(), 2 * 42);
    let mut host = Host::connected(Profile::Cx4);
    let mut version = [0; 8];
    host.model.bar_read(0, 0, &mut version);
    assert_eq!(
        (word(&version, 0), word(&version, 4) & 0xffff),
        (12 << 16 | 14, 1220)
    );

    let mut differences = Vec::new();
    for (number, pair) in dumps.chunks(2).enumerate() {
        let input = relocate(&mut host, Words(message(&pair[0], 0x10, 4)));
        let (opcode, op_mod) = (word(&input.0, 0) >> 16, word(&input.0, 4));
        let recorded = message(&pair[1], 0x20, 0x38);
        let reply = host.call(input, recorded.len());
        // The model has a board name of its own.
        let compared = if opcode == QUERY_ADAPTER {
            0x30
        } else {
            recorded.len()
        };
        for offset in (0..compared).step_by(4) {
            let (ours, theirs) = (word(&reply, offset), word(&recorded, offset));
            if ours != theirs {
                differences.push(format!(
                    "command {number} ({opcode:#x}, {op_mod}) at {offset:#x}: {ours:08x}, recorded {theirs:08x}"
                ));
            }
        }
    }
    assert!(
        differences.is_empty(),
        "{}\n{:?}",
        differences.join("\n"),
        host.model.violations()
    );
    assert_eq!(host.model.counters().firmware_pages, 6 + 12_868);
    host.assert_no_violation();
}

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn cx4_fails_a_send_without_inline_headers_as_the_recorded_card() {
    let path = reference_file("real-cards/cx4lx-no-inline.hex");
    let text = std::fs::read_to_string(path).unwrap();
    let rows = text.split_once("# completion\n").unwrap().1.lines();
    let recorded: Vec<u8> = rows
        .flat_map(|row| row.split_whitespace().skip(1))
        .map(|byte| u8::from_str_radix(byte, 16).unwrap())
        .collect();
    let nic = Nic::new(Profile::Cx4);
    nic.submit(&nic.send(0, 0));
    let ours = nic.entry(0);
    // These are both syndromes, the WQE's opcode and the CQE's. Of the rest, the queue's number and
    // the counter differ by nature, and the model leaves out the hardware syndrome at 0x34.
    assert_eq!(ours[0x36..0x39], recorded[0x36..0x39]);
    assert_eq!(ours[0x3f] >> 4, recorded[0x3f] >> 4);
    assert_eq!(ours[..0x30], recorded[..0x30]);
}
