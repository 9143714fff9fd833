//! Matches inside tunnels, flow tags, and the counters that show each drop.

use mlx_pmd_model::Profile::{Cx4, Cx5};

use crate::host::*;
use crate::queues::*;

/// The offsets of the parts of the match criteria, and the bits that enable all three parts.
const MISC: usize = 0x40;
const INNER: usize = 0x80;
const ALL_PARTS: u32 = 7;

pub fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let len = 28 + payload.len() as u32;
    let headers = Words(frame(42))
        .bytes(12, &[8, 0])
        .set(14, 0x4500 << 16 | len)
        .set(18, 0)
        .set(22, 64 << 24 | 17 << 16)
        .set(34, port.into())
        .set(38, (len - 20) << 16);
    [&headers.0, payload].concat()
}

pub fn vxlan(port: u16, vni: u32, inner_port: u16) -> Vec<u8> {
    let header = Words::new(8).set(0, 8 << 24).set(4, vni << 8);
    udp(port, &[header.0, udp(inner_port, &[0; 20])].concat())
}

fn group(table: u32, index: u32, mask: &Words) -> Words {
    command(CREATE_FLOW_GROUP, 0, 0x400)
        .set(0x14, table)
        .set(0x1c, index)
        .set(0x24, index)
        .set(0x3c, ALL_PARTS)
        .bytes(0x40, &mask.0)
}

/// Makes a root table from masks and values. Its entries tag frames with 1, 2 and so on.
fn tagging(nic: &mut Nic, entries: &[(Words, Words)]) {
    nic.start_receiving();
    let table = nic
        .host
        .run(command(CREATE_FLOW_TABLE, 0, 0x40).set(0x18, 4));
    for (index, (mask, value)) in (0..).zip(entries) {
        let group = nic.host.run(group(table, index, mask));
        nic.host.run(
            command(SET_FLOW_TABLE_ENTRY, 0, 0x348)
                .set(0x14, table)
                .set(0x20, index)
                .set(0x44, group)
                .set(0x48, index + 1)
                .set(0x4c, 4)
                .set(0x50, 1)
                .bytes(0x80, &value.0)
                .set(0x340, 2 << 24 | nic.tir),
        );
    }
    nic.host.run(set_root(table));
}

fn key() -> Words {
    Words::new(0xc0)
}

pub fn tag_of(nic: &Nic, frame: &[u8]) -> Option<u32> {
    let model = &nic.host.model;
    let slot = model.counters().frames_received;
    model.inject(frame);
    model.settle();
    (model.counters().frames_received > slot).then(|| word(&nic.entry(slot as u32), 0x38))
}

#[test]
fn entries_match_the_network_and_the_inner_headers_of_vxlan_under_masks() {
    let mut nic = Nic::new(Cx4);
    let tunnelled = |vni: u32, port| key().set(MISC + 0x14, vni << 8).set(INNER + 0x1c, port);
    tagging(
        &mut nic,
        &[
            (tunnelled(0xff_ff00, 0xfff0), tunnelled(0x12_3400, 0x50)),
            (tunnelled(0xff_ffff, 0), tunnelled(0x12_3456, 0)),
        ],
    );
    for (frame, tag) in [
        (vxlan(4789, 0x12_3456, 0x5f), Some(1)),
        (vxlan(4789, 0x12_34ff, 0x50), Some(1)),
        (vxlan(4789, 0x12_3456, 0x60), Some(2)),
        (vxlan(4789, 0x12_3556, 0x50), None),
        (vxlan(8472, 0x12_3456, 0x50), None),
        (udp(0x50, &[0; 80]), None),
        (udp(4789, &[0; 4]), None),
    ] {
        assert_eq!(tag_of(&nic, &frame), tag, "{frame:02x?}");
    }
    nic.host
        .run(command(ADD_VXLAN_UDP_DPORT, 0, 16).set(12, 8472));
    assert_eq!(tag_of(&nic, &vxlan(8472, 0x12_3456, 0x50)), Some(1));
    nic.host.assert_no_violation();
}

#[test]
fn a_group_needs_the_capability_and_the_enabling_bit_of_each_field() {
    let inner_version = key().set(INNER + 0x10, 0xf << 9);
    for (profile, enabled, cause) in [
        (Cx4, ALL_PARTS, "cannot match the inner ip_version"),
        (Cx5, 3, "set but not enabled"),
    ] {
        let mut host = Host::running(profile, 0);
        let table = host.run(command(CREATE_FLOW_TABLE, 0, 0x40));
        let input = group(table, 0, &inner_version).set(0x3c, enabled);
        host.assert_refused(input, BAD_PARAMETER, cause);
    }
}

#[test]
fn a_session_ends_where_the_tag_the_vlan_a_header_type_or_a_checksum_result_differs() {
    let plain = udp(1, &[0; 40]);
    let changed = |at, bytes: &[u8]| Words(plain.clone()).bytes(at, bytes).0;
    let with_vlan = [&plain[..12], &[0x81, 0, 0, 5], &plain[12..]].concat();
    let (not_udp, bad_checksum) = (changed(23, &[253]), changed(40, &[0, 1]));
    for other in [udp(2, &[0; 40]), with_vlan, not_udp, bad_checksum] {
        let mut nic = Nic::compressing();
        let port = |port| key().set(0x1c, port);
        tagging(&mut nic, &[(port(0xffff), port(2)), (key(), key())]);
        let model = &nic.host.model;
        for frame in [&plain, &plain, &plain, &other, &other] {
            model.inject(frame);
        }
        model.settle();
        let counters = model.counters();
        assert_eq!(
            (counters.compressed_sessions, counters.longest_session),
            (2, 3)
        );
    }
}

#[test]
fn every_offered_frame_is_delivered_or_shows_in_a_counter() {
    let mut nic = Nic::new(Cx5);
    nic.counter_set = nic.host.run(command(ALLOC_Q_COUNTER, 0, 16));
    let port = |port| key().set(0x1c, port);
    tagging(&mut nic, &[(port(0xffff), port(1))]);
    nic.port_mtu(2000);
    let offer = |nic: &Nic, count, frame: Vec<u8>| {
        (0..count).for_each(|_| nic.host.model.offer(&frame));
        nic.host.model.settle();
    };
    offer(&nic, SIZE + 2, udp(1, &[]));
    offer(&nic, 3, udp(2, &[]));
    offer(&nic, 4, udp(1, &[0; 1600]));
    offer(&nic, 5, udp(1, &[0; 2000]));
    nic.host.run(command(MODIFY_VPORT_STATE, 2, 16));
    offer(&nic, 6, udp(1, &[]));

    assert_eq!(nic.host.model.counters().frames_received, SIZE.into());
    let queue = command(QUERY_Q_COUNTER, 0, 0x20).set(0x1c, nic.counter_set);
    let queue = nic.host.run_with(queue, 0x100);
    let environment = nic.host.run_with(command(QUERY_VNIC_ENV, 0, 16), 0x210);
    let vport = nic
        .host
        .run_with(command(QUERY_VPORT_COUNTER, 0, 0x20), 0x210);
    let port = nic.host.run_with(register(PPCNT, true, 0x100), 0x110);
    let drops = [
        word(&queue, 0x30),
        word(&environment, 0x24),
        word(&vport, 0x14),
        word(&port, 0x7c),
        word(&environment, 0x2c),
    ];
    assert_eq!(drops, [2, 3, 4, 5, 6]);
    // The port counts every frame as good, except those that were too long for it.
    assert_eq!(word(&port, 0x24), SIZE + 2 + 3 + 4 + 6);
    nic.host.assert_no_violation();
}
