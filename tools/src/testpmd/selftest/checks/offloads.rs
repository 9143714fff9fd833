//! Checks what the card does to the packets that it sends, and what it reports of those that it
//! receives.

use anyhow::{Context, Result, ensure};
use mlx_pmd::{Access, Checksum, ClockFormat, Memory, Offloads, Transport};

use crate::testpmd::selftest::check::*;
use crate::testpmd::selftest::frames::{Headers, KINDS, tagged};
use crate::testpmd::selftest::loopback::LoopbackPort;

/// Priority 5 and VLAN 100.
const TCI: u16 = 0xa064;

pub const CHECKS: &[Check] = &[
    Check {
        feature: "received checksums",
        skip_reason: |state, _| needs(state.capabilities.rx_checksum),
        prepare: |_, config| config.rx_checksum = true,
        body: Body::Port(received_checksums),
    },
    Check {
        feature: "packet types",
        skip_reason: |state, _| needs(state.capabilities.rx_packet_type),
        prepare: |_, config| config.rx_packet_type = true,
        body: Body::Port(packet_types),
    },
    Check {
        feature: "sent checksums",
        skip_reason: |state, _| needs(state.capabilities.tx_checksum),
        body: Body::Port(sent_checksums),
        ..Check::PLAIN
    },
    Check {
        feature: "TSO",
        skip_reason: |state, _| needs(state.capabilities.tso),
        body: Body::Port(segmentation),
        ..Check::PLAIN
    },
    Check {
        feature: "VLAN insertion",
        skip_reason: |state, _| needs(state.capabilities.vlan_insert),
        body: Body::Port(|loopback| {
            let (plain, with_tag) = with_and_without_tag(loopback);
            loopback.send_expecting(&plain, Offloads::default().with_vlan(TCI), &with_tag)?;
            passed(format_args!("{} frames", plain.len()))
        }),
        ..Check::PLAIN
    },
    Check {
        feature: "VLAN stripping",
        skip_reason: |state, _| needs(state.capabilities.vlan_strip),
        prepare: |_, config| config.vlan_strip = true,
        body: Body::Port(|loopback| {
            let (plain, with_tag) = with_and_without_tag(loopback);
            for back in loopback.send_expecting(&with_tag, Offloads::default(), &plain)? {
                let tag = back.packet.stripped_vlan();
                ensure!(tag == Some(TCI), "the tag {TCI} was reported as {tag:?}");
            }
            passed(format_args!("{} frames", plain.len()))
        }),
    },
    Check {
        feature: "joined sends",
        skip_reason: |state, _| needs(state.capabilities.joined_send),
        body: Body::Port(joined_sends),
        ..Check::PLAIN
    },
    Check {
        feature: "free-running clock",
        skip_reason: |state, _| needs(state.capabilities.free_running_clock),
        prepare: |_, config| config.timestamps = Some(ClockFormat::FreeRunning),
        body: Body::Port(|loopback| timestamps(loopback, ClockFormat::FreeRunning)),
    },
    Check {
        feature: "real-time clock",
        skip_reason: |state, _| needs(state.capabilities.real_time_clock),
        prepare: |_, config| config.timestamps = Some(ClockFormat::RealTime),
        body: Body::Port(|loopback| timestamps(loopback, ClockFormat::RealTime)),
    },
];

/// The headers of one frame of each kind, and those frames.
fn each_kind(loopback: &LoopbackPort) -> ([Headers; 4], [Vec<u8>; 4]) {
    let headers = std::array::from_fn(|number| Headers::mixed(loopback.mac(), number));
    (headers, headers.map(|headers| headers.frame(201)))
}

fn with_and_without_tag(loopback: &LoopbackPort) -> ([Vec<u8>; 4], [Vec<u8>; 4]) {
    let plain = each_kind(loopback).1;
    let with_tag = plain.each_ref().map(|frame| tagged(frame, TCI));
    (plain, with_tag)
}

fn received_checksums(loopback: &mut LoopbackPort) -> Result<CheckResult> {
    use Checksum::{Bad, Good};
    let (headers, frames) = each_kind(loopback);
    let mut count = 0;
    for ((headers, frame), kind) in headers.iter().zip(frames).zip(KINDS) {
        // Each case names the byte to spoil. Behind a wrong IP header, the other verdict is open.
        let mut cases = vec![
            (None, Good, Some(Good)),
            (Some(headers.l4_checksum_at()), Good, Some(Bad)),
        ];
        cases.extend(headers.ip_checksum_at().map(|at| (Some(at), Bad, None)));
        for (spoiled, ip, l4) in cases {
            let mut frame = frame.clone();
            spoiled.into_iter().for_each(|at| frame[at] ^= 0x10);
            let packet = loopback.round_trip(&[frame])?.remove(0).packet;
            let got = (packet.ip_checksum(), packet.l4_checksum());
            let expected = (ip, l4.unwrap_or(got.1));
            ensure!(
                got == expected,
                "the checksums of {kind:?} were reported as {got:?}, not {expected:?}"
            );
            count += 1;
        }
    }
    passed(format_args!("{count} frames, right and wrong"))
}

fn packet_types(loopback: &mut LoopbackPort) -> Result<CheckResult> {
    let frames = each_kind(loopback).1;
    for (back, (network, transport)) in loopback.round_trip(&frames)?.iter().zip(KINDS) {
        let got = back.packet.packet_type();
        ensure!(
            (got.network, got.transport) == (Some(network), Some(transport)),
            "{transport:?} in {network:?} was reported as {got:?}"
        );
    }
    passed("TCP and UDP in IPv4 and IPv6")
}

fn sent_checksums(loopback: &mut LoopbackPort) -> Result<CheckResult> {
    let (headers, right) = each_kind(loopback);
    let mut wrong = right.clone();
    for (frame, headers) in wrong.iter_mut().zip(headers) {
        for at in headers
            .ip_checksum_at()
            .into_iter()
            .chain([headers.l4_checksum_at()])
        {
            frame[at..at + 2].fill(0);
        }
    }
    let offloads = Offloads::default()
        .with_ip_checksum(true)
        .with_l4_checksum(true);
    loopback.send_expecting(&wrong, offloads, &right)?;
    passed("TCP and UDP in IPv4 and IPv6")
}

fn segmentation(loopback: &mut LoopbackPort) -> Result<CheckResult> {
    const SEGMENT: usize = 500;
    let mut count = 0;
    for kind in KINDS.into_iter().filter(|kind| kind.1 == Transport::Tcp) {
        let mut headers = Headers::new(loopback.mac(), kind, 0);
        // The packet is longer than the MTU, and its last segment is short.
        let whole = headers.frame(2000);
        let mut segments = Vec::new();
        for data in whole[headers.size()..].chunks(SEGMENT) {
            segments.push(headers.with_payload(data));
            headers.ip_id += 1;
            headers.tcp_sequence += SEGMENT as u32;
        }
        let offloads = Offloads::default().with_segment_size(SEGMENT as u16);
        count += loopback
            .send_expecting(&[whole], offloads, &segments)?
            .len();
    }
    passed(format_args!("{count} segments, in IPv4 and IPv6"))
}

fn joined_sends(loopback: &mut LoopbackPort) -> Result<CheckResult> {
    let (headers, frames) = each_kind(loopback);
    let card = &loopback.open.card;
    let mut region = card.register(Memory::new(card.domain(), 4096)?, Access::LOCAL_READ)?;
    let (mut fronts, mut payloads) = (Vec::new(), Vec::new());
    for (nth, (headers, frame)) in headers.iter().zip(&frames).enumerate() {
        let (front, payload) = frame.split_at(headers.size());
        region.write(1000 * nth, payload)?;
        fronts.push(front.to_vec());
        payloads.push(1000 * nth..1000 * nth + payload.len());
    }
    let mut out = loopback.burst_of(&fronts, Offloads::default())?;
    loopback.collect(&frames, |tx| {
        let rest = &payloads[payloads.len() - out.len()..];
        tx.send_joined(&mut out, &region, rest).map(drop)
    })?;
    passed(format_args!("{} frames", frames.len()))
}

/// Both stamps of a frame have to lie between two readings of the clock.
fn timestamps(loopback: &mut LoopbackPort, format: ClockFormat) -> Result<CheckResult> {
    let clock = loopback.open.card.clock(format)?;
    let frames = each_kind(loopback).1;
    for frame in &frames {
        let before = clock.now();
        let back = loopback.round_trip(std::slice::from_ref(frame))?.remove(0);
        let elapsed = clock.between(before, clock.now());
        ensure!(elapsed > 0, "the clock does not advance");
        let sent = loopback.queues.tx[0].departure().map(|sent| sent.time);
        for (what, stamp) in [("sent", sent), ("received", back.packet.timestamp())] {
            let stamp = stamp.with_context(|| format!("a {what} frame has no timestamp"))?;
            let after = clock.between(before, stamp);
            ensure!(
                (0..=elapsed).contains(&after),
                "a {what} frame is stamped {after} ns into a round trip of {elapsed} ns"
            );
        }
    }
    passed(format_args!("{} frames, sent and received", frames.len()))
}
