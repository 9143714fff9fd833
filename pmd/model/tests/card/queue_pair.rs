//! Changing an mkey by UMR from a QP.

use mlx_pmd_model::Fault;
use mlx_pmd_model::Profile::{self, Cx4, Cx5};

use crate::host::*;
use crate::queues::*;

/// The service type REG_UMR, in the migrated state.
const SERVICE: u32 = 0xc << 16 | 3 << 11;
/// The UMR mask that selects the length, the page size, the start, the key byte and `free`.
const ENABLE: u64 = 1 | 1 << 1 | 1 << 6 | 1 << 13 | 1 << 29;
const CHUNK: u32 = 512;

struct UmrQp {
    nic: Nic,
    key: u32,
    /// The address of one chunk of translations, which all point to the buffer.
    list: u64,
    posted: u32,
}

impl UmrQp {
    /// Creates a QP in the place of the SQ, and a free mkey with room for `pages`.
    fn created(profile: Profile, pages: u32) -> UmrQp {
        let mut nic = Nic::new(profile);
        let memory = &mut nic.host.memory;
        let [ring, doorbell_record, list] = [8192, 8, 4096].map(|len| memory.alloc(len));
        memory.write(list, &(nic.buffer | 3).to_be_bytes().repeat(CHUNK as usize));
        let qp = command(CREATE_QP, 0, 0x118)
            .set(0x18, SERVICE)
            .set(0x20, SIZE.ilog2() << 11)
            .set(0x24, nic.uar)
            .set(0x94, nic.cq.number)
            .set64(0xb8, doorbell_record)
            .set(0xc4, 3 << 24)
            .set64(0x110, ring);
        let number = nic.host.run(qp);
        nic.sq = Queue {
            number,
            ring,
            doorbell_record,
        };
        let key = create_mkey(0x110, 1 << 30 | 1 << 15 | 0x1d << 8, nic.pd)
            .set(0x44, pages / 2)
            .set(0x48, 21);
        let key = nic.host.run(key) << 8 | 7;
        UmrQp {
            nic,
            key,
            list,
            posted: 0,
        }
    }

    fn ready(profile: Profile, pages: u32) -> UmrQp {
        let mut umr = UmrQp::created(profile, pages);
        umr.start();
        umr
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
            [RST2INIT_QP, INIT2RTR_QP, RTR2RTS_QP].map(|step| self.modify(step)),
            [0; 3]
        );
    }

    /// Builds a UMR WQE that writes one chunk of translations. The mkey must be free.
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

    /// Like `chunk`, but also enables the mkey up to the end of that chunk.
    fn last(&self, number: u32) -> Words {
        self.chunk(number)
            .set64(0x18, ENABLE)
            .set(0x44, self.key & 0xff)
            .set64(0x58, u64::from((number + 1) * CHUNK) * 4096)
            .set(0x78, 12)
    }

    /// Posts a WQE, and returns its CQE's opcode and syndrome. Each is padded to four WQEBBs, so
    /// that none crosses the end of the ring.
    fn post(&mut self, wqe: Words) -> (u8, u8) {
        let index = self.posted * 4;
        self.nic
            .submit(&wqe.bytes(1, &(index as u16).to_be_bytes()));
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
    let mut umr = UmrQp::ready(Cx5, 512 * CHUNK);
    for number in 0..511 {
        assert_eq!(umr.post(umr.chunk(number)), (CQE_REQ, 0));
    }
    assert!(!umr.is_readable(0));
    assert_eq!(umr.post(umr.last(511)), (CQE_REQ, 0));
    assert!(umr.is_readable(0) && umr.is_readable((1 << 30) - 4096));

    let revoke = umr.chunk(0).set(0x10, 0x80 << 24).set(0x14, 0);
    let revoke = revoke
        .set64(0x18, 1 << 29)
        .set(0x40, 1 << 30)
        .bytes(7, &[8]);
    umr.nic.submit(&Words(
        revoke.bytes(1, &2048u16.to_be_bytes()).0[..128].to_vec(),
    ));
    assert!(!umr.is_readable(0));
    assert_eq!(umr.nic.host.model.counters().umr_requests, 513);
    umr.nic.host.memory.unmap(umr.nic.buffer);
    umr.nic.host.assert_no_violation();
}

#[test]
fn each_bad_wqe_fails_is_named_and_leaves_the_key_free() {
    type BuildWqe = fn(&mut UmrQp) -> Words;
    let cases: [(BuildWqe, &str); 8] = [
        (|umr| umr.last(1), "translation 0 was never written"),
        (|umr| umr.last(2), "has room for 8192"),
        (
            |umr| umr.last(0).set64(0x88, umr.list + 64),
            "not aligned to 2048",
        ),
        (|umr| umr.last(0).set(0x80, 64), "points to 64"),
        (|umr| umr.last(0).set(0x84, umr.key), "is not valid"),
        (|umr| umr.last(0).set(0x20, 1), "offsets have 16 bits"),
        (
            |umr| umr.last(0).set64(0x18, ENABLE | 1 << 25),
            "relaxed ordering",
        ),
        (
            |umr| {
                umr.nic.host.memory.unmap(umr.nic.buffer);
                umr.last(0)
            },
            "is not mapped",
        ),
    ];
    for (build_wqe, cause) in cases {
        let mut umr = UmrQp::ready(Cx4, 2 * CHUNK);
        let wqe = build_wqe(&mut umr);
        assert_eq!(umr.post(wqe).0, CQE_REQ_ERR, "{cause}");
        umr.nic.host.assert_violation(cause);
        assert!(umr.nic.host.model.keys().iter().any(|info| info.free));
    }
}

#[test]
fn an_enabled_key_holds_its_pages() {
    let mut umr = UmrQp::ready(Cx5, CHUNK);
    assert_eq!(umr.post(umr.last(0)), (CQE_REQ, 0));
    umr.nic.host.memory.unmap(umr.nic.buffer);
    umr.nic.host.assert_violation("mkey");
}

#[test]
fn no_state_can_be_skipped() {
    let mut umr = UmrQp::created(Cx5, CHUNK);
    assert_ne!(umr.modify(RTR2RTS_QP), 0);
    umr.nic.host.assert_violation("in state Reset");

    let mut umr = UmrQp::created(Cx5, CHUNK);
    assert_eq!(umr.modify(RST2INIT_QP), 0);
    assert_eq!(umr.post(umr.last(0)).0, CQE_INVALID);
    umr.nic.host.assert_violation("before the queue was ready");
}

#[test]
fn an_error_flushes_what_follows_until_the_queue_pair_is_reset() {
    let mut umr = UmrQp::ready(Cx5, CHUNK);
    umr.nic.host.model.fault(Fault::SendError {
        syndrome: 6,
        vendor: 0,
    });
    assert_eq!(umr.post(umr.last(0)), (CQE_REQ_ERR, 6));
    assert_eq!(umr.nic.completion(1), (CQE_REQ_ERR, 5, 3));
    umr.nic
        .host
        .run(command(QP_2RST, 0, 16).set(8, umr.nic.sq.number));
    umr.start();
    umr.nic.submit(&umr.last(0));
    assert_eq!(umr.nic.completion(2), (CQE_REQ, 0, 0));
    assert!(umr.is_readable(0));
    umr.nic.host.assert_no_violation();
}

#[test]
fn a_hung_queue_pair_executes_nothing() {
    let mut umr = UmrQp::ready(Cx5, CHUNK);
    umr.nic.host.model.fault(Fault::HangUmr);
    assert_eq!(umr.post(umr.last(0)).0, CQE_INVALID);
    assert!(!umr.is_readable(0));
    umr.nic.host.assert_no_violation();
}

#[test]
fn a_ksm_key_takes_entries_of_sixteen_bytes_and_must_be_whole() {
    for first in [0, 1] {
        let mut umr = UmrQp::ready(Profile::Cx8, 8);
        let nic = &mut umr.nic;
        let ksm = create_mkey(0x110, 1 << 30 | 1 << 15 | 0xf << 8, nic.pd).set(0x44, CHUNK);
        umr.key = nic.host.run(ksm) << 8;
        let entry = Words::new(16).set(4, nic.key).set64(8, nic.buffer);
        nic.host.memory.write(umr.list, &entry.0.repeat(256));
        if first == 0 {
            assert_eq!(umr.post(umr.chunk(0)), (CQE_REQ, 0));
        }
        umr.post(umr.last(1).set64(0x58, 512 * 4096));
        if first == 0 {
            let key = umr.nic.host.model.keys().pop().unwrap();
            assert_eq!((key.free, key.entry_keys), (false, vec![umr.nic.key]));
            umr.nic.host.assert_no_violation();
        } else {
            umr.nic.host.assert_violation("KSM entry 0 names key 0x0");
        }
    }
}
