//! One send queue and one receive queue on a raw host.

use mlx_pmd_model::Profile;

use crate::host::*;

/// The logarithm of the entries in every ring.
const LOG_SIZE: u32 = 6;
pub const SIZE: u32 = 1 << LOG_SIZE;
/// The last byte of a completion that the card has not written.
pub const INVALID: u8 = 0xf1;
const BUFFER: u32 = 4096;

/// Opcodes of completions.
pub const SENT: u8 = 0;
pub const SEND_ERROR: u8 = 13;
pub const UNWRITTEN: u8 = 15;

pub const RESET: u32 = 0;
pub const READY: u32 = 1;
pub const ERROR: u32 = 3;

#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub number: u32,
    pub ring: u64,
    pub record: u64,
}

pub struct Nic {
    pub host: Host,
    pub uar: u32,
    pub doorbell: u64,
    pub cq: Queue,
    pub sq: Queue,
    pub buffer: u64,
    /// The `self_lb_block` of the next TIR.
    pub loopback: u32,
    /// The counter set of the next receive queue.
    pub counter_set: u32,
    /// The latest TIR.
    pub tir: u32,
    /// The first word of the next TIS's context.
    pub tis_flags: u32,
    /// The latest TIS.
    pub tis: u32,
    pub pd: u32,
    pub domain: u32,
    eqn: u32,
    pub key: u32,
}

/// A frame for an address that no card has.
pub fn frame(len: usize) -> Vec<u8> {
    (0..len).map(|at| (2 * at) as u8).collect()
}

impl Nic {
    /// Ready to send, with the link up.
    pub fn new(profile: Profile) -> Nic {
        Nic::on(Host::running(profile, 0), 4096)
    }

    /// A ConnectX-5 whose next queues have compressed completions.
    pub fn compressing() -> Nic {
        let mut nic = Nic::new(Profile::Cx5);
        let (input, cq) = nic.completion_queue(INVALID);
        let number = nic.host.run(input.set(0x10, 1 << 14));
        nic.cq = Queue { number, ..cq };
        nic
    }

    pub fn on(mut host: Host, uar_spacing: u64) -> Nic {
        let [uar, pd, domain] =
            [ALLOC_UAR, ALLOC_PD, 0x816].map(|opcode| host.run(command(opcode, 0, 16)));
        let eqn = host.event_queue(uar, 0);
        let physical = command(CREATE_MKEY, 0, 0x110)
            .set(0x10, 0xc << 8)
            .set(0x14, 0xffff_ff00)
            .set(0x1c, 1 << 31 | pd);
        let key = host.run(physical) << 8;
        let buffer = host.memory.alloc(BUFFER as usize);
        host.memory.write(buffer, &frame(64));
        let doorbell = u64::from(uar) * uar_spacing + 0x800;
        let (cq, sq) = Default::default();
        let mut nic = Nic {
            host,
            uar,
            doorbell,
            cq,
            sq,
            buffer,
            loopback: 0,
            counter_set: 0,
            tir: 0,
            tis_flags: 0,
            tis: 0,
            pd,
            domain,
            eqn,
            key,
        };

        let (input, cq) = nic.completion_queue(INVALID);
        nic.cq = Queue {
            number: nic.host.run(input),
            ..cq
        };
        assert_eq!(nic.open_sq(0), 0);
        nic.link(true);
        nic
    }

    /// Goes on with a new send queue that has `flags` in its context. Returns the status.
    pub fn open_sq(&mut self, flags: u32) -> u8 {
        let input = command(0x912, 0, 0xc0).set(0x20, self.tis_flags);
        self.tis = self.host.run(input.set(0x44, self.domain));
        let (input, sq) = self.work_queue(0x904, 6);
        // Flush on error, and inline the L2 header.
        let input = input
            .set(0x20, 1 << 28 | 1 << 24 | flags)
            .set(0x40, 1 << 16)
            .set(0x4c, self.tis)
            .set(0x5c, self.uar);
        let output = self.host.call(input, 16);
        if output[0] != 0 {
            return output[0];
        }
        self.sq = Queue {
            number: word(&output, 8),
            ..sq
        };
        self.move_sq(RESET, READY)
    }

    /// Ready to receive every frame into plain buffers.
    pub fn listen(&mut self) {
        let root = self.receive_path();
        self.host.run(root);
        self.promiscuous(true);
    }

    /// CREATE_CQ for a ring whose entries end in `last`.
    pub fn completion_queue(&mut self, last: u8) -> (Words, Queue) {
        let (ring, record) = (self.host.ring_of(LOG_SIZE, last), self.host.memory.alloc(8));
        let input = command(0x400, 0, 0x118)
            .set(0x1c, LOG_SIZE << 24 | self.uar)
            .set(0x24, self.eqn)
            .set64(0x48, record)
            .set64(0x110, ring);
        (
            input,
            Queue {
                number: 0,
                ring,
                record,
            },
        )
    }

    /// CREATE_SQ or CREATE_RQ for a cyclic ring, with mapped memory past its end.
    pub fn work_queue(&mut self, opcode: u32, log_stride: u32) -> (Words, Queue) {
        let (ring, record) = (self.host.memory.alloc(8192), self.host.memory.alloc(8));
        let input = command(opcode, 0, 0x118)
            .set(0x28, self.cq.number)
            .set(0x50, 1 << 28)
            .set(0x58, self.pd)
            .set64(0x60, record)
            .set(0x70, log_stride << 16 | LOG_SIZE)
            .set64(0x110, ring);
        (
            input,
            Queue {
                number: 0,
                ring,
                record,
            },
        )
    }

    pub fn move_sq(&mut self, from: u32, to: u32) -> u8 {
        self.host.status(
            command(0x905, 0, 0x110)
                .set(8, from << 28 | self.sq.number)
                .set(0x20, to << 20),
        )
    }

    /// Writes PAOS.
    pub fn link(&mut self, up: bool) {
        let status = if up { 1 } else { 2 };
        self.host.run(
            command(0x805, 0, 0x20)
                .set(8, 0x5006)
                .set(0x10, 1 << 16 | status << 8)
                .set(0x14, 1 << 31),
        );
    }

    /// Writes PMTU.
    pub fn port_mtu(&mut self, mtu: u32) {
        self.host.run(
            command(0x805, 0, 0x20)
                .set(8, 0x5003)
                .set(0x10, 1 << 16)
                .set(0x18, mtu << 16),
        );
    }

    pub fn vport_mtu(&mut self, mtu: u32) {
        self.host
            .run(command(0x755, 0, 0x200).set(0xc, 1 << 6).set(0x124, mtu));
    }

    pub fn promiscuous(&mut self, on: bool) {
        self.host.run(
            command(0x755, 0, 0x200)
                .set(0xc, 1 << 4)
                .set(0x1f0, u32::from(on) << 29),
        );
    }

    /// Posts buffers and leads a flow table to them. Returns the command that makes it the root.
    pub fn receive_path(&mut self) -> Words {
        let (input, rq) = self.work_queue(0x908, 4);
        let request = self.data(Words::new(16), 0, 0, BUFFER);
        self.receive_into(input, rq, &request.0.repeat(SIZE as usize), SIZE)
    }

    /// As `receive_path`, for any queue, with `posted` of its `requests`.
    pub fn receive_into(&mut self, input: Words, rq: Queue, requests: &[u8], posted: u32) -> Words {
        let host = &mut self.host;
        let rqn = host.run(input.set(0x2c, self.counter_set << 24));
        host.run(command(0x909, 0, 0x110).set(8, rqn).set(0x20, READY << 20));
        host.memory.write(rq.ring, requests);
        host.memory.write(rq.record, &posted.to_be_bytes());
        self.tir = host.run(
            command(0x900, 0, 0x110)
                .set(0x3c, rqn)
                .set(0x44, self.loopback << 24 | self.domain),
        );
        let table = host.run(command(0x930, 0, 0x40));
        let group = host.run(command(0x933, 0, 0x400).set(0x14, table));
        host.run(
            command(0x936, 0, 0x348)
                .set(0x14, table)
                .set(0x44, group)
                .set(0x4c, 4)
                .set(0x50, 1)
                .set(0x340, 2 << 24 | self.tir),
        );
        command(0x92f, 0, 0x40).set(0x14, table)
    }

    /// Whether a frame of this length is delivered.
    pub fn receives(&self, len: usize) -> bool {
        let model = &self.host.model;
        let before = model.counters().frames_received;
        model.inject(&frame(len));
        model.settle();
        model.counters().frames_received > before
    }

    /// Puts a data segment for part of the buffer at `offset`.
    pub fn data(&self, request: Words, offset: usize, start: u32, end: u32) -> Words {
        request
            .set(offset, end - start)
            .set(offset + 4, self.key)
            .set64(offset + 8, self.buffer + u64::from(start))
    }

    /// A request of `segments` that asks for a completion. Its opcode is that of a NOP.
    pub fn nop(&self, index: u32, segments: u32) -> Words {
        Words::new(segments as usize * 16)
            .set(0, (index & 0xffff) << 8)
            .set(4, self.sq.number << 8 | segments)
            .set(8, 2 << 2)
    }

    /// A request for the 64-byte frame in the buffer, with its first bytes inline.
    pub fn send(&self, index: u32, inline: u32) -> Words {
        let data = (30 + inline as usize).next_multiple_of(16);
        let request = self
            .nop(index, data as u32 / 16 + 1)
            .bytes(3, &[0x0a])
            .set(0x1c, inline << 16)
            .bytes(30, &frame(inline as usize));
        self.data(request, data, inline, 64)
    }

    /// Copies a request to the block that it names, heedless of the ring's end.
    pub fn place(&self, request: &Words) {
        let block = (word(&request.0, 0) >> 8) % SIZE;
        self.host
            .memory
            .write(self.sq.ring + u64::from(block) * 64, &request.0);
    }

    pub fn record(&self, request: &Words) {
        let end = (word(&request.0, 0) >> 8) + request.0.len().div_ceil(64) as u32;
        self.host
            .memory
            .write(self.sq.record + 4, &(end & 0xffff).to_be_bytes());
    }

    pub fn knock(&self, request: &Words) {
        self.host.store(self.doorbell, &request.0[..8]);
        self.host.model.settle();
    }

    pub fn submit(&self, request: &Words) {
        self.place(request);
        self.record(request);
        self.knock(request);
    }

    pub fn entry(&self, counter: u32) -> Vec<u8> {
        self.host
            .memory
            .read(self.cq.ring + u64::from(counter % SIZE) * 64, 64)
    }

    /// The opcode, syndrome and request counter of a completion.
    pub fn completion(&self, counter: u32) -> (u8, u8, u32) {
        let entry = self.entry(counter);
        let opcode = entry[63] >> 4;
        let syndrome = if matches!(opcode, 13 | 14) {
            entry[55]
        } else {
            0
        };
        (opcode, syndrome, word(&entry, 60) >> 16)
    }

    pub fn consumed(&self, count: u32) {
        self.host.memory.write(self.cq.record, &count.to_be_bytes());
    }
}
