use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapWriter, RawPcapPacket};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::simple_packet::SimplePacketBlock;
use pcap_file::{DataLink, Endianness, TsResolution};
use tempfile::{NamedTempFile, tempdir};

use super::*;

fn frames() -> Vec<Vec<u8>> {
    vec![vec![1; 61], vec![2; 80_066], vec![3; 14]]
}

/// A pcap file whose frames were each `cut` bytes longer on the wire.
fn pcap(header: PcapHeader, frames: &[Vec<u8>], cut: u32) -> Vec<u8> {
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for frame in frames {
        let packet = RawPcapPacket {
            ts_sec: 1,
            ts_frac: 2,
            incl_len: frame.len() as u32,
            orig_len: frame.len() as u32 + cut,
            data: frame.into(),
        };
        writer.write_raw_packet(&packet).unwrap();
    }
    writer.into_writer()
}

/// A pcapng file with the first frame in a simple block and the others in enhanced ones.
fn pcapng(endianness: Endianness, link: DataLink) -> Vec<u8> {
    let mut writer = PcapNgWriter::with_endianness(Vec::new(), endianness).unwrap();
    let interface = InterfaceDescriptionBlock::new(link, 0);
    writer.write_pcapng_block(interface).unwrap();
    for (number, frame) in frames().iter().enumerate() {
        let (original_len, data) = (frame.len() as u32, frame.into());
        match number {
            0 => writer.write_pcapng_block(SimplePacketBlock { original_len, data }),
            _ => writer.write_pcapng_block(EnhancedPacketBlock {
                interface_id: 0,
                timestamp: Duration::ZERO,
                original_len,
                data,
                options: Vec::new(),
            }),
        }
        .unwrap();
    }
    writer.into_inner()
}

fn every_format() -> Vec<Vec<u8>> {
    let mut files = Vec::new();
    for endianness in [Endianness::Big, Endianness::Little] {
        files.push(pcapng(endianness, DataLink::ETHERNET));
        for ts_resolution in [TsResolution::MicroSecond, TsResolution::NanoSecond] {
            let header = PcapHeader {
                endianness,
                ts_resolution,
                ..PcapHeader::default()
            };
            files.push(pcap(header, &frames(), 0));
        }
    }
    files
}

fn file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// Up to ten frames of `input`, and whether they were all of it.
fn replay(input: Result<CaptureInput, CaptureError>) -> (Vec<Vec<u8>>, bool) {
    let mut wire = Capture::new(Some(input.unwrap()), None);
    let mut frames = Vec::new();
    while !wire.exhausted() && frames.len() < 10 {
        frames.push(wire.peek().unwrap().unwrap().to_vec());
        assert!(!wire.exhausted());
        wire.consume();
    }
    (frames, wire.exhausted())
}

fn refusal(bytes: &[u8]) -> String {
    CaptureInput::open(file(bytes)).unwrap_err().to_string()
}

#[test]
fn every_format_is_replayed_once_or_for_ever() {
    let repeated: Vec<_> = frames().into_iter().cycle().take(10).collect();
    for bytes in every_format() {
        let file = file(&bytes);
        assert!(replay(CaptureInput::open(&file)) == (frames(), true));
        assert!(replay(CaptureInput::repeating(&file)) == (repeated.clone(), false));
    }
}

#[test]
fn frames_cut_by_a_snap_length_are_replayed_as_captured() {
    let header = PcapHeader {
        snaplen: 96,
        ..PcapHeader::default()
    };
    let frames = vec![vec![7; 96]];
    let file = file(&pcap(header, &frames, 1000));
    assert_eq!(replay(CaptureInput::open(&file)), (frames, true));
}

#[test]
fn a_capture_without_frames_is_exhausted_and_cannot_repeat() {
    let file = file(&pcap(PcapHeader::default(), &[], 0));
    assert_eq!(replay(CaptureInput::open(&file)), (vec![], true));
    let error = CaptureInput::repeating(&file).unwrap_err();
    assert!(error.to_string().ends_with("no frame to repeat"));
}

#[test]
fn faulty_files_are_refused_when_opened() {
    assert!(refusal(b"").ends_with("the file is empty"));
    assert!(refusal(b"hi").ends_with("not a pcap or pcapng file"));
    assert!(refusal(b"\x1f\x8b\x08\x08").ends_with("unpack it with gunzip"));
    for bytes in every_format() {
        assert!(refusal(&bytes[..10]).ends_with("cut off after 0 whole frames"));
        assert!(refusal(&bytes[..bytes.len() - 1]).ends_with("cut off after 2 whole frames"));
    }
    let cooked = PcapHeader {
        datalink: DataLink::LINUX_SLL,
        ..PcapHeader::default()
    };
    for bytes in [
        pcap(cooked, &frames(), 0),
        pcapng(Endianness::Big, DataLink::LINUX_SLL),
    ] {
        assert!(refusal(&bytes).ends_with("link type LINUX_SLL (113) is not Ethernet"));
    }
}

#[test]
fn a_file_that_shrinks_during_the_replay_is_an_error() {
    let file = file(&pcap(PcapHeader::default(), &frames(), 0));
    let mut wire = Capture::new(Some(CaptureInput::open(&file).unwrap()), None);
    fs::write(&file, b"").unwrap();
    wire.peek().unwrap();
    wire.consume();
    assert!(wire.peek().unwrap_err().to_string().contains("cut off"));
}

#[test]
fn an_output_is_untouched_until_it_is_used() {
    let old = file(b"precious");
    let mut wire = Capture::new(None, Some(CaptureOutput::new(&old).unwrap()));
    assert_eq!(fs::read(&old).unwrap(), b"precious");
    wire.flush().unwrap();
    assert_eq!(replay(CaptureInput::open(&old)), (vec![], true));
    for frame in frames() {
        wire.send(&frame).unwrap();
    }
    wire.flush().unwrap();
    assert!(replay(CaptureInput::open(&old)) == (frames(), true));
}

#[test]
fn an_output_knows_its_file_by_any_name() {
    let directory = tempdir().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("old"), b"").unwrap();
    fs::hard_link(path("old"), path("hard")).unwrap();
    symlink("old", path("soft")).unwrap();
    symlink("new", path("dangling")).unwrap();
    symlink(".", path("here")).unwrap();
    let overwrites = |a, b| CaptureOutput::new(path(a)).unwrap().overwrites(&path(b));
    for (a, b) in [
        ("old", "hard"),
        ("old", "soft"),
        ("new", "dangling"),
        ("new", "here/new"),
    ] {
        assert!(overwrites(a, b) && overwrites(b, a), "{a} {b}");
    }
    assert!(!overwrites("old", "new") && !overwrites("new", "other"));
    assert!(!path("new").exists());
    for unwritable in ["missing/new", "missing/", "old/new", "."] {
        assert!(
            CaptureOutput::new(path(unwritable)).is_err(),
            "{unwritable}"
        );
    }
}
