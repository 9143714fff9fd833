//! An RC QP that is connected to itself, and the software ICM that it writes to.

use mlx_pmd_model::Model;
use mlx_pmd_model::Profile::{Cx5, Cx6dx};

use crate::host::*;
use crate::queues::*;

pub const LOG_ICM: u32 = 29;
const WRITE: u8 = 0x08;
const READ: u8 = 0x10;
const REMOTE_ACCESS_ERROR: u8 = 0x13;
/// The most bytes that one WQE moves.
const STAGING: usize = 1 << 16;

/// A function that builds a faulty command or STE, and the text that its violation must contain.
pub type Mistake<T> = (fn(&mut T) -> Words, &'static str);

pub struct IcmWriter {
    /// Its SQ is the QP's send queue. Its CQ is left free for frames.
    pub nic: Nic,
    completions: Queue,
    pub icm: u64,
    pub object: u32,
    pub key: u32,
    staging: u64,
    posted: u32,
}

pub fn sw_icm(start: u64, log_size: u32) -> Words {
    command(CREATE_GENERAL_OBJECT, 8, 0x50)
        .set(0x18, log_size)
        .set64(0x20, start)
}

pub fn long(bytes: &[u8], offset: usize) -> u64 {
    u64::from(word(bytes, offset)) << 32 | u64::from(word(bytes, offset + 4))
}

/// Creates a queue pair as Linux's `dr_send.c` does. Returns the status of INIT2RTR_QP.
fn connect(nic: &mut Nic, cqn: u32) -> u8 {
    let [buffer, doorbell_record] = [8192, 8].map(|len| nic.host.memory.alloc(len));
    let number = nic.host.run(
        command(CREATE_QP, 0, 0x120)
            .set(0x18, 3 << 11)
            .set(0x1c, nic.pd)
            .set(0x20, 2 << 19 | SIZE.ilog2() << 11)
            .set(0x24, nic.uar)
            .set(0x94, cqn)
            .set(0xb4, cqn)
            .set64(0xb8, doorbell_record)
            .set64(0x110, buffer)
            .set64(0x118, buffer + 4096),
    );
    // Four receive WQEs of 16 bytes come first.
    let ring = buffer + 64;
    nic.sq = Queue {
        number,
        ring,
        doorbell_record,
    };
    let modify = |opcode| command(opcode, 0, 0x110).set(8, number).set(0x54, 1 << 16);
    nic.host
        .run(modify(RST2INIT_QP).set(0x18, 3 << 11).set(0xa8, 3 << 14));
    let path = modify(INIT2RTR_QP).set(0x20, 3 << 29 | 20 << 24);
    let status = nic.host.status(path.set(0x2c, number).set(0x30, 1 << 31));
    if status == 0 {
        nic.host
            .run(modify(RTR2RTS_QP).set(0x88, 7 << 16 | 7 << 13));
    }
    status
}

impl IcmWriter {
    pub fn on(mut nic: Nic) -> IcmWriter {
        let (input, completions) = nic.completion_queue(INVALID);
        // This CQ ignores overruns.
        let cqn = nic.host.run(input.set(0x10, 1 << 17));
        assert_eq!(connect(&mut nic, cqn), 0);
        let icm = long(&nic.host.capabilities(0xf << 1 | 1), 0x18);
        let object = nic.host.run(sw_icm(icm, LOG_ICM));
        let mut writer = IcmWriter {
            staging: nic.host.memory.alloc(STAGING),
            nic,
            completions,
            icm,
            object,
            key: 0,
            posted: 0,
        };
        writer.key = writer.nic.host.run(writer.icm_key(icm, 1 << LOG_ICM)) << 8;
        writer
    }

    fn icm_key(&self, start: u64, len: u64) -> Words {
        create_mkey(0x110, 1 << 26 | 0xf << 10, self.nic.pd)
            .set64(0x20, start)
            .set64(0x28, len)
    }

    /// Builds a signalled RDMA WQE between the staging buffer and ICM.
    fn wqe(&self, opcode: u8, offset: u64, len: usize) -> Words {
        self.nic
            .nop(self.posted, 3)
            .bytes(3, &[opcode])
            .set64(0x10, offset)
            .set(0x18, self.key)
            .set(0x20, len as u32)
            .set(0x24, self.nic.key)
            .set64(0x28, self.staging)
    }

    /// Posts a WQE and rings the doorbell, without stepping the model.
    fn post(&mut self, wqe: &Words) {
        self.nic.write_wqe(wqe);
        self.nic.update_doorbell_record(wqe);
        self.nic.host.store(self.nic.doorbell, &wqe.0[..8]);
        self.posted += wqe.0.len().div_ceil(64) as u32;
    }

    pub fn post_write(&mut self, offset: u64, data: &[u8]) {
        self.nic.host.memory.write(self.staging, data);
        self.post(&self.wqe(WRITE, offset, data.len()));
    }

    /// Executes a write that asks for no CQE.
    pub fn write_unsignalled(&mut self, offset: u64, data: &[u8]) {
        self.nic.host.memory.write(self.staging, data);
        self.post(&self.wqe(WRITE, offset, data.len()).set(8, 0));
        self.nic.host.model.settle();
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) {
        for (at, piece) in (offset..).step_by(STAGING).zip(data.chunks(STAGING)) {
            self.post_write(at, piece);
            self.nic.host.model.settle();
        }
    }

    /// Returns the opcode and the syndrome of a CQE.
    fn completion(&self, number: u64) -> (u8, u8) {
        let entry = self.completions.ring + number * 64;
        let entry = self.nic.host.memory.read(entry, 64);
        let opcode = entry[63] >> 4;
        (opcode, if opcode == CQE_REQ_ERR { entry[55] } else { 0 })
    }

    fn staged(&self, len: usize) -> Vec<u8> {
        self.nic.host.memory.read(self.staging, len)
    }
}

#[test]
fn writes_by_pointer_and_inline_reach_icm_and_a_read_brings_them_back() {
    let mut writer = IcmWriter::on(Nic::new(Cx6dx));
    let far = (1 << LOG_ICM) - 200;
    writer.write(far, &frame(100));
    let inline = writer
        .nic
        .nop(writer.posted, 7)
        .bytes(3, &[WRITE])
        .set(8, 0);
    let inline = inline.set64(0x10, far + 100).set(0x18, writer.key);
    writer.post(&inline.set(0x20, 1 << 31 | 64).bytes(0x24, &[7; 64]));
    writer.post(&writer.wqe(READ, far, 200));
    let model = &writer.nic.host.model;
    model.settle();
    let expected = [frame(100), vec![7; 64], vec![0; 36]].concat();
    assert_eq!(model.steering_memory(writer.icm + far, 200), expected);
    assert_eq!(writer.staged(200), expected);
    let completions = [0, 1, 2].map(|number| writer.completion(number).0);
    assert_eq!(completions, [CQE_REQ, CQE_REQ, CQE_INVALID]);
    writer.nic.host.assert_no_violation();
}

#[test]
fn a_late_read_waits_for_the_completion_that_covers_it() {
    let mut writer = IcmWriter::on(Nic::new(Cx6dx));
    let model = writer.nic.host.model.clone();
    writer.post_write(0, &[1; 64]);
    writer.post(&writer.wqe(READ, 0, 64).set(8, 0));
    model.settle();
    assert_eq!(writer.completion(0), (CQE_REQ, 0));

    // The read now overwrites what the next write was to carry.
    writer.post_write(64, &[2; 64]);
    writer.post(&writer.wqe(WRITE, 128, 64));
    assert_eq!(writer.staged(64), [2; 64]);
    model.step();
    assert_eq!(model.steering_memory(writer.icm + 64, 64), [1; 64]);
    assert_eq!(
        [1, 2].map(|n| writer.completion(n).0),
        [CQE_REQ, CQE_INVALID]
    );
    writer.nic.host.assert_no_violation();
}

#[test]
fn a_lenient_model_reads_at_once() {
    let mut writer = IcmWriter::on(Nic::new(Cx6dx));
    writer.nic.host.model.make_lenient();
    writer.write(0, &[1; 64]);
    writer.post(&writer.wqe(READ, 64, 64).set(8, 0));
    writer.nic.host.model.settle();
    assert_eq!(writer.staged(64), [0; 64]);
}

#[test]
fn a_write_that_its_key_does_not_cover_fails_and_stores_nothing() {
    let end = 1 << LOG_ICM;
    // An mkey's addresses start at zero, not at the card's address of the ICM.
    for offset in [|_| (1 << LOG_ICM) - 32, |icm| icm] {
        let mut writer = IcmWriter::on(Nic::new(Cx6dx));
        writer.write(offset(writer.icm), &[1; 64]);
        assert_eq!(writer.completion(0), (CQE_REQ_ERR, REMOTE_ACCESS_ERROR));
        let host = &writer.nic.host;
        assert_eq!(
            host.model.steering_memory(writer.icm + end - 32, 32),
            [0; 32]
        );
        host.assert_violation("does not cover");
    }
}

#[test]
fn icm_and_its_keys_stay_inside_what_was_offered() {
    let mistakes: [Mistake<IcmWriter>; 5] = [
        (|writer| sw_icm(writer.icm + 4096, 12), "overlap"),
        (
            |writer| sw_icm(writer.icm - 4096, 12),
            "outside the windows",
        ),
        (|writer| sw_icm(writer.icm + (1 << LOG_ICM), 6), "blocks"),
        (
            |writer| writer.icm_key(writer.icm + 64, 1 << LOG_ICM),
            "not inside",
        ),
        (
            |writer| command(DESTROY_GENERAL_OBJECT, 8, 16).set(8, writer.object),
            "in use by mkey",
        ),
    ];
    for (mistake, cause) in mistakes {
        let mut writer = IcmWriter::on(Nic::new(Cx6dx));
        let input = mistake(&mut writer);
        assert_ne!(writer.nic.host.status(input), 0);
        writer.nic.host.assert_violation(cause);
    }
}

#[test]
fn force_loopback_needs_the_capability_for_the_state_of_roce() {
    for (lacking, state) in [("disabled", 0), ("enabled", 1)] {
        for roce in [0, 1] {
            let name = format!("fl_rc_qp_when_roce_{lacking}");
            let model = Model::builder(Cx6dx).capability(&name, 0).build();
            let mut nic = Nic::on(Host::running_on(model), 4096);
            nic.host.run(
                command(MODIFY_NIC_VPORT_CONTEXT, 0, 0x200)
                    .set(0xc, 2)
                    .set(0x100, roce),
            );
            let cqn = nic.cq.number;
            assert_eq!(connect(&mut nic, cqn) != 0, roce == state);
        }
    }
}

#[test]
fn a_connectx_5_has_no_software_icm() {
    let mut host = Host::running(Cx5, 0);
    host.assert_refused(sw_icm(1 << 32, 20), BAD_PARAMETER, "no SW_ICM");
}
