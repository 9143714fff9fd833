//! Changing a key from a UMR queue pair.

use mlx_pmd_model::Fault;
use mlx_pmd_model::Profile::{self, Cx4, Cx5};

use crate::host::*;
use crate::queues::*;

const RST2INIT: u32 = 0x502;
const INIT2RTR: u32 = 0x503;
const RTR2RTS: u32 = 0x504;
const TO_RESET: u32 = 0x50a;
/// Service type REG_UMR, migrated.
const SERVICE: u32 = 0xc << 16 | 3 << 11;
/// The mask of length, page size, start, key byte and `free`.
const ENABLE: u64 = 1 | 1 << 1 | 1 << 6 | 1 << 13 | 1 << 29;
const CHUNK: u32 = 512;

struct Rig {
    nic: Nic,
    key: u32,
    /// A chunk of translations, which all lead to the buffer.
    list: u64,
    posted: u32,
}

impl Rig {
    /// A new queue pair in the place of the send queue, and a free key with room for `pages`.
    fn created(profile: Profile, pages: u32) -> Rig {
        let mut nic = Nic::new(profile);
        let memory = &mut nic.host.memory;
        let [ring, record, list] = [8192, 8, 4096].map(|len| memory.alloc(len));
        memory.write(list, &(nic.buffer | 3).to_be_bytes().repeat(CHUNK as usize));
        let qp = command(0x500, 0, 0x118)
            .set(0x18, SERVICE)
            .set(0x20, SIZE.ilog2() << 11)
            .set(0x24, nic.uar)
            .set(0x94, nic.cq.number)
            .set64(0xb8, record)
            .set(0xc4, 3 << 24)
            .set64(0x110, ring);
        let number = nic.host.run(qp);
        nic.sq = Queue {
            number,
            ring,
            record,
        };
        let key = command(CREATE_MKEY, 0, 0x110)
            .set(0x10, 1 << 30 | 1 << 15 | 0x1d << 8)
            .set(0x14, 0xffff_ff00)
            .set(0x1c, nic.pd)
            .set(0x44, pages / 2)
            .set(0x48, 21);
        let key = nic.host.run(key) << 8 | 7;
        Rig {
            nic,
            key,
            list,
            posted: 0,
        }
    }

    fn ready(profile: Profile, pages: u32) -> Rig {
        let mut rig = Rig::created(profile, pages);
        rig.start();
        rig
    }

    fn modify(&mut self, opcode: u32) -> u8 {
        let input = command(opcode, 0, 0x110)
            .set(8, self.nic.sq.number)
            .set(0x18, SERVICE)
            .set(0x1c, self.nic.pd)
            .set(0x54, 1 << 16);
        self.nic.host.status(input)
    }

    fn start(&mut self) {
        assert_eq!(
            [RST2INIT, INIT2RTR, RTR2RTS].map(|step| self.modify(step)),
            [0; 3]
        );
    }

    /// Writes one chunk of a key that must be free.
    fn chunk(&self, number: u32) -> Words {
        let offset = number * CHUNK / 2;
        self.nic
            .nop(0, 9)
            .bytes(3, &[0x25])
            .set(0x0c, self.key)
            .set(0x10, 0x30 << 24)
            .set(0x14, (CHUNK / 2) << 16 | offset & 0xffff)
            .set(0x20, offset >> 16)
            .set(0x80, CHUNK * 8)
            .set(0x84, self.nic.key)
            .set64(0x88, self.list)
    }

    /// Also enables the key, up to the end of that chunk.
    fn last(&self, number: u32) -> Words {
        self.chunk(number)
            .set64(0x18, ENABLE)
            .set(0x44, self.key & 0xff)
            .set64(0x58, u64::from((number + 1) * CHUNK) * 4096)
            .set(0x78, 12)
    }

    /// Returns the completion's opcode and syndrome. Four blocks a request never pass the ring's end.
    fn post(&mut self, request: Words) -> (u8, u8) {
        let index = self.posted * 4;
        self.nic
            .submit(&request.bytes(1, &(index as u16).to_be_bytes()));
        self.nic.submit(&self.nic.nop(index + 3, 1).set(8, 0));
        let (opcode, syndrome, _) = self.nic.completion(self.posted);
        self.posted += 1;
        self.nic.consumed(self.posted);
        (opcode, syndrome)
    }

    fn is_readable(&self, address: u64) -> bool {
        let mut data = [0; 64];
        let read = self.nic.host.model.peer_read(self.key, address, &mut data);
        read.is_ok() && data[..] == frame(64)
    }
}

#[test]
fn a_gibibyte_is_written_in_chunks_enabled_by_the_last_and_revoked() {
    let mut rig = Rig::ready(Cx5, 512 * CHUNK);
    for number in 0..511 {
        assert_eq!(rig.post(rig.chunk(number)), (SENT, 0));
    }
    assert!(!rig.is_readable(0));
    assert_eq!(rig.post(rig.last(511)), (SENT, 0));
    assert!(rig.is_readable(0) && rig.is_readable((1 << 30) - 4096));

    let revoke = rig.chunk(0).set(0x10, 0x80 << 24).set(0x14, 0);
    let revoke = revoke
        .set64(0x18, 1 << 29)
        .set(0x40, 1 << 30)
        .bytes(7, &[8]);
    rig.nic.submit(&Words(
        revoke.bytes(1, &2048u16.to_be_bytes()).0[..128].to_vec(),
    ));
    assert!(!rig.is_readable(0));
    assert_eq!(rig.nic.host.model.counters().umr_requests, 513);
    rig.nic.host.memory.unmap(rig.nic.buffer);
    rig.nic.host.assert_blameless();
}

#[test]
fn each_bad_request_fails_is_named_and_leaves_the_key_free() {
    type Spoil = fn(&mut Rig) -> Words;
    let cases: [(Spoil, &str); 8] = [
        (|rig| rig.last(1), "translation 0 was never written"),
        (|rig| rig.last(2), "has room for 8192"),
        (
            |rig| rig.last(0).set64(0x88, rig.list + 64),
            "not aligned to 2048",
        ),
        (|rig| rig.last(0).set(0x80, 64), "points to 64"),
        (|rig| rig.last(0).set(0x84, rig.key), "is not valid"),
        (|rig| rig.last(0).set(0x20, 1), "offsets have 16 bits"),
        (
            |rig| rig.last(0).set64(0x18, ENABLE | 1 << 25),
            "relaxed ordering",
        ),
        (
            |rig| {
                rig.nic.host.memory.unmap(rig.nic.buffer);
                rig.last(0)
            },
            "is not mapped",
        ),
    ];
    for (spoil, cause) in cases {
        let mut rig = Rig::ready(Cx4, 2 * CHUNK);
        let request = spoil(&mut rig);
        assert_eq!(rig.post(request).0, SEND_ERROR, "{cause}");
        rig.nic.host.assert_caught(cause);
        assert!(rig.nic.host.model.keys().iter().any(|info| info.free));
    }
}

#[test]
fn an_enabled_key_holds_its_pages() {
    let mut rig = Rig::ready(Cx5, CHUNK);
    assert_eq!(rig.post(rig.last(0)), (SENT, 0));
    rig.nic.host.memory.unmap(rig.nic.buffer);
    rig.nic.host.assert_caught("mkey");
}

#[test]
fn no_state_can_be_skipped() {
    let mut rig = Rig::created(Cx5, CHUNK);
    assert_ne!(rig.modify(RTR2RTS), 0);
    rig.nic.host.assert_caught("in state Reset");

    let mut rig = Rig::created(Cx5, CHUNK);
    assert_eq!(rig.modify(RST2INIT), 0);
    assert_eq!(rig.post(rig.last(0)).0, UNWRITTEN);
    rig.nic.host.assert_caught("before the queue was ready");
}

#[test]
fn an_error_flushes_what_follows_until_the_queue_pair_is_reset() {
    let mut rig = Rig::ready(Cx5, CHUNK);
    rig.nic.host.model.fault(Fault::SendError {
        syndrome: 6,
        vendor: 0,
    });
    assert_eq!(rig.post(rig.last(0)), (SEND_ERROR, 6));
    assert_eq!(rig.nic.completion(1), (SEND_ERROR, 5, 3));
    rig.nic
        .host
        .run(command(TO_RESET, 0, 16).set(8, rig.nic.sq.number));
    rig.start();
    rig.nic.submit(&rig.last(0));
    assert_eq!(rig.nic.completion(2), (SENT, 0, 0));
    assert!(rig.is_readable(0));
    rig.nic.host.assert_blameless();
}

#[test]
fn a_hung_queue_pair_executes_nothing() {
    let mut rig = Rig::ready(Cx5, CHUNK);
    rig.nic.host.model.fault(Fault::HangUmr);
    assert_eq!(rig.post(rig.last(0)).0, UNWRITTEN);
    assert!(!rig.is_readable(0));
    rig.nic.host.assert_blameless();
}

#[test]
fn a_ksm_key_takes_entries_of_sixteen_bytes_and_must_be_whole() {
    for first in [0, 1] {
        let mut rig = Rig::ready(Profile::Cx8, 8);
        let nic = &mut rig.nic;
        let ksm = command(CREATE_MKEY, 0, 0x110)
            .set(0x10, 1 << 30 | 1 << 15 | 0xf << 8)
            .set(0x14, 0xffff_ff00)
            .set(0x1c, nic.pd)
            .set(0x44, CHUNK);
        rig.key = nic.host.run(ksm) << 8;
        let entry = Words::new(16).set(4, nic.key).set64(8, nic.buffer);
        nic.host.memory.write(rig.list, &entry.0.repeat(256));
        if first == 0 {
            assert_eq!(rig.post(rig.chunk(0)), (SENT, 0));
        }
        rig.post(rig.last(1).set64(0x58, 512 * 4096));
        if first == 0 {
            let key = rig.nic.host.model.keys().pop().unwrap();
            assert_eq!((key.free, key.entry_keys), (false, vec![rig.nic.key]));
            rig.nic.host.assert_blameless();
        } else {
            rig.nic.host.assert_caught("KSM entry 0 names key 0x0");
        }
    }
}
