//! Steering by raw entries, laid out as Linux's `dr_ste_v1.c` does.

use mlx_pmd_model::Profile::{self, Cx6dx, Cx7, Cx8};

use crate::host::*;
use crate::queues::*;
use crate::ring::*;
use crate::steering::{tag_of, udp, vxlan};

const DONT_CARE: u32 = 0x0f;
const FIVE_TUPLE: u32 = 0x07;
/// The destination port in a five-tuple, and its two bytes in a byte mask.
const PORT: u128 = 0xffff << 32;
const PORT_BYTES: u32 = 0x0030;
/// Offsets in ICM. The root is at zero.
const A: u64 = 0x40;
const B: u64 = 0x80;
const TABLE: u64 = 1 << 28;

struct Rig {
    ring: Ring,
    gvmi: u32,
    drop: u64,
    tir: u64,
    /// The table that software owns.
    table: u32,
}

fn address_in(reply: &[u8]) -> u64 {
    u64::from(word(reply, 0)) << 40 | u64::from(reply[8]) << 32 | u64::from(word(reply, 12))
}

/// Bit by bit, as a check on the model's.
fn index(tag: u128, count: u64) -> u64 {
    let crc = tag.to_be_bytes().iter().fold(0u32, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| {
            (crc >> 1) ^ ((crc & 1) * 0xedb8_8320)
        })
    });
    u64::from(crc.swap_bytes()) % count
}

impl Rig {
    /// A firmware root that forwards to a software-owned table, which misses.
    fn new(profile: Profile) -> Rig {
        let mut nic = Nic::new(profile);
        nic.listen();
        let host = &mut nic.host;
        // A second TIR for the queue that the model numbers first.
        let tir = command(0x900, 0, 0x110).set(0x3c, 0xc00);
        let tir = address_in(&host.run_with(tir.set(0x44, nic.domain), 16));
        let mut rig = Rig {
            gvmi: word(&host.capabilities(1), 4) & 0xffff,
            drop: long(&host.capabilities(7 << 1 | 1), 0x400),
            tir,
            table: 0,
            ring: Ring::on(nic),
        };
        rig.put(0, rig.empty(rig.drop));
        let owned = rig.owned_table(0);
        rig.table = rig.host().run(owned);
        let root = rig.forwarding_table(0, 1 << 24 | rig.table);
        rig.host().run(command(0x92f, 0, 0x40).set(0x14, root));
        rig
    }

    fn host(&mut self) -> &mut Host {
        &mut self.ring.nic.host
    }

    fn at(&self, offset: u64) -> u64 {
        self.ring.icm + offset
    }

    fn owned_table(&self, root: u64) -> Words {
        command(0x930, 0, 0x40)
            .set(0x18, 1 << 29 | 254 << 16)
            .set64(0x38, self.at(root))
    }

    /// A firmware table that sends every frame to one destination.
    fn forwarding_table(&mut self, level: u32, destination: u32) -> u32 {
        let host = self.host();
        let table = host.run(command(0x930, 0, 0x40).set(0x18, level << 16));
        let group = host.run(command(0x933, 0, 0x400).set(0x14, table));
        let entry = command(0x936, 0, 0x348).set(0x14, table).set(0x44, group);
        host.run(entry.set(0x4c, 4).set(0x50, 1).set(0x340, destination));
        table
    }

    fn address_of(&mut self, table: u32) -> u64 {
        let query = command(0x932, 0, 0x40).set(0x14, table);
        long(&self.host().run_with(query, 0x40), 0x38)
    }

    /// `hit` is a table's address and size. A larger one than 1 is hashed by the destination port.
    fn entry(&self, lookup: u32, [mask, tag]: [u128; 2], hit: (u64, u64), miss: u64) -> Words {
        let packed = hit.0 >> 5 | hit.1;
        let owner = self.gvmi << 16;
        Words::new(64)
            .set(0, lookup >> 8 << 24)
            .set(4, owner | (lookup & 0xff) << 8 | (miss >> 32) as u32 & 0xff)
            .set(8, miss as u32)
            .set(0xc, owner | FIVE_TUPLE << 8 | (packed >> 27) as u32 & 0xff)
            .set(0x10, (packed << 5) as u32)
            .set(0x14, PORT_BYTES << 16 | self.gvmi)
            .bytes(0x20, &mask.to_be_bytes())
            .bytes(0x30, &tag.to_be_bytes())
    }

    fn empty(&self, miss: u64) -> Words {
        self.entry(DONT_CARE, [0, 0xdc << 120], (!0, 0), miss)
    }

    fn jump(&self, to: u64, count: u64) -> Words {
        self.entry(DONT_CARE, [0, 0], (to, count), 0)
    }

    /// Delivers a destination port, with that port as its flow tag.
    fn rule(&self, port: u16, miss: u64) -> Words {
        let fields = [PORT, u128::from(port) << 32];
        self.entry(FIVE_TUPLE, fields, (self.tir, 1), miss)
            .set(0x18, 0x0c << 24 | u32::from(port))
    }

    fn put(&mut self, offset: u64, entry: Words) {
        self.ring.write(offset, &entry.0);
    }

    fn sync(&mut self) {
        self.host().run(command(SYNC_STEERING, 0, 0x20));
    }

    fn steers(&self, port: u16) -> Option<u32> {
        tag_of(&self.ring.nic, &udp(port, &[0; 30]))
    }

    fn misses(&mut self) -> u64 {
        long(&self.host().run_with(command(0x76f, 0, 16), 0x210), 0x20)
    }

    /// Links a rule at `A`, and unlinks it.
    fn with_stale_entry() -> Rig {
        let mut rig = Rig::new(Cx6dx);
        rig.put(A, rig.rule(1, rig.drop));
        rig.put(0, rig.jump(rig.at(A), 1));
        rig.put(0, rig.empty(rig.drop));
        rig
    }
}

#[test]
fn frames_are_hashed_into_a_large_table_and_follow_its_chains() {
    const COUNT: u64 = 1 << 15;
    for profile in [Cx6dx, Cx7, Cx8] {
        let mut rig = Rig::new(profile);
        let mut entries = vec![rig.empty(rig.drop).0; COUNT as usize];
        let mut used = vec![false; COUNT as usize];
        for port in 1..=60_000 {
            let slot = index(u128::from(port) << 32, COUNT) as usize;
            let mut miss = rig.drop;
            if std::mem::replace(&mut used[slot], true) {
                miss = rig.at(TABLE + 64 * entries.len() as u64);
                entries.push(entries[slot].clone());
            }
            entries[slot] = rig.rule(port, miss).0;
        }
        rig.ring.write(TABLE, &entries.concat());
        rig.put(0, rig.jump(rig.at(TABLE), COUNT));
        for port in (1..=60_000).step_by(1001) {
            assert_eq!(rig.steers(port), Some(port.into()));
        }
        assert_eq!((rig.steers(60_001), rig.misses()), (None, 1));
        assert_eq!(rig.host().model.counters().largest_steering_table, COUNT);
        assert_ne!(rig.host().model.counters().steering_collisions, 0);
        rig.host().assert_blameless();
    }
}

#[test]
fn a_chain_is_extended_and_shortened_by_its_control_words_alone() {
    let mut rig = Rig::new(Cx7);
    rig.put(A, rig.rule(1, rig.drop));
    rig.put(0, rig.jump(rig.at(A), 1));
    rig.put(B, rig.rule(2, rig.drop));
    rig.ring.write(A, &rig.rule(1, rig.at(B)).0[..32]);
    assert_eq!(
        [1, 2, 3].map(|port| rig.steers(port)),
        [Some(1), Some(2), None]
    );
    assert_eq!(rig.host().model.counters().steering_collisions, 1);
    rig.ring.write(A, &rig.rule(1, rig.drop).0[..32]);
    assert_eq!([1, 2].map(|port| rig.steers(port)), [Some(1), None]);
    // A linked entry may be emptied and used again at once.
    rig.put(A, rig.empty(rig.drop));
    rig.put(A, rig.rule(3, rig.drop));
    assert_eq!([1, 3].map(|port| rig.steers(port)), [None, Some(3)]);
    rig.host().assert_blameless();
}

#[test]
fn each_lookup_type_has_its_fields_where_upstream_puts_them() {
    let plain = udp(0x1234, &[0; 30]);
    let tagged = [
        &plain[..12],
        &[0x88, 0xa8, 0x20, 5, 0x81, 0, 0, 6],
        &plain[12..],
    ]
    .concat();
    let tunnelled = vxlan(4789, 0xabcdef, 0x1234);
    let v6 = Words(frame(80))
        .bytes(12, &[0x86, 0xdd])
        .set(14, 0x6b81_2345)
        .set(18, 26 << 16 | 6 << 8 | 9)
        .0;
    #[rustfmt::skip]
    let cases: [(&[u8], u32, u128, u128); 14] = [
        (&tagged, 0x003, 0x103fffff_ffffffff_ffffffff_0003ffff, 0x00192005_00020406_080a0800_00020006),
        (&plain, 0x005, 0x00330000_ffffffff_ffffffff_00000000, 0x00100000_0c0e1012_14160800_00000000),
        (&tagged, 0x00b, 0xffffffff_ffffffff_ffff0033_ffffffff, 0x00020406_0c0e1012_080a0011_20051416),
        (&plain, 0x007, 0xffffffff_ffffffff_ffffffff_03ffffff, 0x3436383a_3c3e4042_00001234_00000011),
        (&plain, 0x00d, 0x0fff0000_00000000, 0x05400000_00000000),
        (&v6, 0x109, !0, 0x2c2e3032_3436383a_3c3e4042_4446484a),
        (&v6, 0x107, !0, 0x4c4e5052_5456585a_5c5e6062_6466686a),
        (&v6, 0x009, 0x00ffffff_ffffffff_000fffff_03ff0000, 0x00b80906_6c6e7072_00012345_00860000),
        (&v6, 0x113, 0xffffffff_ffffffff_00000000, 0x7c7e8082_7476787a_00000000),
        (&tunnelled, 0x002, 0xffffff00_ffffffff_ffffffff_00300000, 0xabcdef00_00020406_080a0800_00100000),
        (&tunnelled, 0x008, PORT, 0x1234 << 32),
        (&tunnelled, 0x007, PORT, 4789 << 32),
        (&tunnelled, 0x00f, 0x00ff0000_00000000, 0x00400000_00000000),
        (&plain, 0x008, PORT, 0),
    ];
    let mut rig = Rig::new(Cx6dx);
    for (frame, lookup, mask, tag) in cases {
        for (tag, delivered) in [(tag, Some(0)), (tag ^ 1 << mask.trailing_zeros(), None)] {
            rig.put(0, rig.entry(lookup, [mask, tag], (rig.tir, 1), rig.drop));
            assert_eq!(
                tag_of(&rig.ring.nic, frame),
                delivered,
                "lookup {lookup:#x}"
            );
        }
    }
    rig.host().assert_blameless();
}

#[test]
fn entries_count_and_tag_and_a_drop_is_no_miss() {
    // Linux's format of an action entry, and rdma-core's.
    for format in [2, 4] {
        let mut rig = Rig::new(Cx6dx);
        let [first, second] = [(); 2].map(|()| rig.host().run(command(0x939, 0, 16)));
        let actions = rig
            .jump(rig.tir, 1)
            .set(0, format << 24)
            .set(0x14, 0x14 << 24 | second);
        rig.put(B, actions.set(0x1c, 0x0c << 24 | 77));
        rig.put(
            A,
            rig.entry(FIVE_TUPLE, [PORT, 2 << 32], (rig.drop, 1), rig.drop)
                .set(0, first),
        );
        rig.put(
            0,
            rig.entry(FIVE_TUPLE, [PORT, 1 << 32], (rig.at(B), 1), rig.at(A)),
        );
        assert_eq!(
            [1, 2, 2, 3].map(|port| rig.steers(port)),
            [Some(77), None, None, None]
        );
        let packets = [first, second].map(|id| {
            long(
                &rig.host()
                    .run_with(command(0x93b, 0, 0x20).set(0x1c, id), 32),
                16,
            )
        });
        assert_eq!((packets, rig.misses()), ([2, 1], 1));
        assert_eq!(rig.host().model.counters().dropped_filtered, 3);
        rig.host().assert_blameless();
    }
}

#[test]
fn a_miss_goes_on_in_a_table_that_firmware_owns() {
    let mut rig = Rig::new(Cx6dx);
    let table = rig.forwarding_table(1, 2 << 24 | rig.ring.nic.tir);
    let address = rig.address_of(table);
    rig.put(0, rig.rule(1, address));
    assert_eq!([1, 2].map(|port| rig.steers(port)), [Some(1), Some(0)]);
    rig.host().assert_blameless();
}

#[test]
fn a_wrong_entry_is_caught_as_soon_as_it_is_linked() {
    let mistakes: [Mistake<Rig>; 9] = [
        (|rig| rig.jump(rig.at(B), 1), "never written"),
        (|rig| rig.jump(rig.at(0), 4), "never written"),
        (
            |rig| rig.rule(1, rig.at(1 << LOG_ICM)),
            "outside allocated ICM",
        ),
        (|rig| rig.rule(1, 0), "outside allocated ICM"),
        (|rig| rig.rule(1, rig.drop).set(0, 7 << 24), "format 7"),
        (
            |rig| rig.rule(1, rig.drop).bytes(6, &[0x77]),
            "lookup type 0x0077",
        ),
        (
            |rig| rig.rule(1, rig.drop).bytes(0x2c, &[0x80]),
            "matches the bits",
        ),
        (|rig| rig.rule(1, rig.drop).set(0x1c, 9 << 24), "action 0x9"),
        (|rig| rig.rule(1, rig.drop).bytes(0xc, &[0, 0]), "vhca_id"),
    ];
    for (mistake, cause) in mistakes {
        let mut rig = Rig::new(Cx6dx);
        let entry = mistake(&mut rig);
        rig.put(A, entry);
        rig.host().assert_blameless();
        rig.put(0, rig.jump(rig.at(A), 1));
        rig.host().assert_caught(cause);
    }
}

#[test]
fn a_frame_that_loops_or_meets_a_destroyed_object_is_lost_and_caught() {
    let mistakes: [Mistake<Rig>; 4] = [
        (|rig| rig.rule(2, rig.at(0)), "loop"),
        (
            |rig| {
                let table = rig.forwarding_table(1, 1 << 24 | rig.table);
                let address = rig.address_of(table);
                rig.jump(address, 1)
            },
            "loop",
        ),
        (|rig| rig.jump(rig.tir + 64, 1), "TIR"),
        (|rig| rig.jump(rig.tir, 1).set(0, 5), "flow counter 0x5"),
    ];
    for (mistake, cause) in mistakes {
        let mut rig = Rig::new(Cx6dx);
        let entry = mistake(&mut rig);
        rig.put(0, entry);
        assert_eq!(rig.steers(1), None);
        rig.host().assert_caught(cause);
    }
}

#[test]
fn a_table_cannot_be_created_before_its_root_is_written() {
    let mut rig = Rig::new(Cx6dx);
    rig.ring.post_write(A, &rig.empty(rig.drop).0);
    let table = rig.owned_table(A);
    assert_eq!(rig.host().status(table), BAD_PARAMETER);
    rig.host().assert_caught("never written");
}

#[test]
fn unlinked_icm_is_reused_only_after_a_sync() {
    let mut rig = Rig::with_stale_entry();
    rig.put(A, rig.rule(2, rig.drop));
    rig.host().assert_caught("without a SYNC_STEERING");

    // Linux empties an entry that it has just unlinked. Linking that again is reuse.
    let mut rig = Rig::with_stale_entry();
    rig.put(A, rig.empty(rig.drop));
    rig.host().assert_blameless();
    rig.put(0, rig.jump(rig.at(A), 1));
    rig.host().assert_caught("without a SYNC_STEERING");

    let mut rig = Rig::with_stale_entry();
    rig.sync();
    rig.put(A, rig.rule(2, rig.drop));
    rig.put(0, rig.jump(rig.at(A), 1));
    assert_eq!(rig.steers(2), Some(2));
    rig.host().assert_blameless();
    // A sync does nothing for what is unlinked after it.
    rig.put(0, rig.empty(rig.drop));
    rig.put(A, rig.rule(3, rig.drop));
    rig.host().assert_caught("without a SYNC_STEERING");
}

#[test]
fn a_sync_covers_the_writes_that_were_posted_before_it() {
    let mut rig = Rig::new(Cx6dx);
    rig.put(A, rig.rule(1, rig.drop));
    rig.put(0, rig.jump(rig.at(A), 1));
    rig.ring.post_write(0, &rig.empty(rig.drop).0);
    rig.sync();
    rig.put(A, rig.rule(2, rig.drop));
    rig.host().assert_blameless();
}

#[test]
fn what_a_new_table_takes_over_from_the_old_stays_linked() {
    let mut rig = Rig::new(Cx6dx);
    rig.put(A, rig.rule(1, rig.drop));
    for (start, count) in [(TABLE, 2), (2 * TABLE - 256, 4)] {
        rig.ring
            .write(start, &rig.jump(rig.at(A), 1).0.repeat(count));
        rig.put(0, rig.jump(rig.at(start), count as u64));
    }
    rig.put(A, rig.rule(2, rig.drop));
    assert_eq!(rig.steers(2), Some(2));
    rig.host().assert_blameless();
    rig.put(TABLE + 64, rig.rule(3, rig.drop));
    rig.host().assert_caught("without a SYNC_STEERING");
}

#[test]
fn linked_icm_cannot_be_freed_and_firmware_adds_no_rule_to_its_table() {
    let mistakes: [Mistake<Rig>; 2] = [
        (
            |rig| command(0xa03, 8, 16).set(8, rig.ring.object),
            "still leads",
        ),
        (
            |rig| command(0x933, 0, 0x400).set(0x14, rig.table),
            "software owns",
        ),
    ];
    for (mistake, cause) in mistakes {
        let mut rig = Rig::new(Cx6dx);
        let input = mistake(&mut rig);
        assert_ne!(rig.host().status(input), 0);
        rig.host().assert_caught(cause);
    }
}
