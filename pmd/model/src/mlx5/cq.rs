//! Completion queues (CQs): their commands, and writing plain and compressed CQEs to them.
//!
//! With CQE compression, a run of similar frames is written as one session: a full title CQE, and
//! arrays of mini CQEs. A session of `n` frames takes `n` slots in either layout:
//!
//! ```text
//! basic      title(n) | minis 0..8 | untouched ... | minis 8..16 at slot 8 | ...
//! enhanced   CQE 0    | minis 1..8 | skipped ...   | minis 8..15 at slot 8 | ...
//! ```

use std::ops::Range;

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure, not_modelled};
use super::eq::{COUNTER_MASK, EqTable, Event};
use super::layout::{cqc, cqe, create_cq_in, general, mini_cqe, modify_cq_in, object};
use super::registry::{ObjectType, Registry};
use super::ring::{DoorbellRecord, Ring};
use super::table::ObjectTable;
use crate::corruption::Statement;
use crate::device::Host;
use crate::iommu::dma::{Dma, DmaError};

pub type Cqe = [u8; cqe::SIZE];
type MiniCqe = [u8; mini_cqe::SIZE];

pub const CQE_REQ: u32 = 0;
pub const CQE_RESP_SEND: u32 = 2;
pub const CQE_REQ_ERR: u32 = 13;
pub const CQE_RESP_ERR: u32 = 14;
const CQE_INVALID: u32 = 15;
const FORMAT_COMPRESSED: u32 = 3;

/// The syndromes of error CQEs.
pub const LOCAL_LENGTH_ERR: u8 = 0x01;
pub const LOCAL_QP_OP_ERR: u8 = 0x02;
pub const LOCAL_PROT_ERR: u8 = 0x04;
pub const WR_FLUSH_ERR: u8 = 0x05;

/// The mini CQE formats, named after what each carries besides the byte count.
const MINI_HASH: u32 = 0;
const MINI_CHECKSUM: u32 = 1;
const MINI_CHECKSUM_AND_STRIDE: u32 = 3;

/// Why a CQ is in the error state. The value is the syndrome of its error event.
#[derive(Clone, Copy)]
enum CqFailure {
    Overrun = 1,
    Access = 2,
}

/// The frames of the open compression session. Their CQEs are held back until the session ends, at
/// the latest with the step.
struct CompressionSession {
    /// The CQE of the first frame.
    title: Cqe,
    /// The title without the fields that a mini CQE carries. A frame joins the session only if its
    /// CQE agrees with this.
    shared: Cqe,
    /// The `wqe_counter` that a driver infers for the next frame.
    next_counter: u16,
    minis: Vec<MiniCqe>,
}

pub struct Cq {
    pub uar: u32,
    cqn: u32,
    eqn: u32,
    context: Vec<u8>,
    pub ring: Ring,
    pub doorbell_record: DoorbellRecord,
    ignore_overrun: bool,
    pub enhanced: bool,
    mini_format: u32,
    /// The most frames in a session, or 1 if the CQ does not compress.
    pub max_session_len: usize,
    session: CompressionSession,
    producer: u32,
    /// The consumer index, as it was last read from the doorbell record.
    consumer: u32,
    armed_at: Option<u32>,
    pub event_forced: bool,
    failure: Option<CqFailure>,
    failure_reported: bool,
}

/// The CQs of a function, by CQN.
pub type CqTable = ObjectTable<Cq>;

impl Cq {
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.ring.overlaps(range) || self.doorbell_record.overlaps(range)
    }

    /// Handles the arm doorbell. An event is due once the producer index differs from `consumer`.
    pub fn arm(&mut self, consumer: u32) {
        self.armed_at = Some(consumer);
    }

    /// Returns the address of the CQE at an index. A 128-byte CQE has its fields in the second
    /// half.
    #[inline]
    fn slot(&self, counter: u32) -> u64 {
        self.ring.entry(counter) + (self.ring.stride() - cqe::SIZE) as u64
    }

    /// Whether a driver that polls this index would take it for a new CQE.
    #[inline]
    fn is_software_owned(&self, dma: Dma, counter: u32) -> Result<bool, DmaError> {
        let mut entry = [0; cqe::SIZE];
        entry[60..].copy_from_slice(&dma.load_acquire(self.slot(counter) + 60)?.to_be_bytes());
        let wrap_count = self.ring.wrap_count(counter);
        Ok(if self.enhanced {
            cqe::validity_iteration_count.get(&entry) == wrap_count & 0xff
        } else {
            cqe::owner.get(&entry) == wrap_count & 1 && cqe::opcode.get(&entry) != CQE_INVALID
        })
    }

    #[cold]
    fn fail(&mut self, host: &mut Host, failure: CqFailure, text: impl std::fmt::Display) {
        host.report
            .violation(format_args!("CQ {:#x}: {text}", self.cqn));
        self.failure = Some(failure);
    }

    /// Returns whether one more CQE fits. If it does not, the CQ has overrun and takes no more.
    #[inline]
    fn reserve(&mut self, host: &mut Host) -> bool {
        if self.failure.is_some() {
            return false;
        }
        if std::mem::take(&mut host.faults.cq_overrun) {
            self.end_session(host);
            self.failure = Some(CqFailure::Overrun);
            return false;
        }
        let next = self.producer.wrapping_add(self.session.minis.len() as u32);
        let fits = |cq: &Cq| next.wrapping_sub(cq.consumer) & COUNTER_MASK < cq.ring.entries();
        if self.ignore_overrun || fits(self) {
            return true;
        }
        match host.dma.load_acquire(self.doorbell_record.0) {
            Ok(consumer) => self.consumer = consumer & COUNTER_MASK,
            Err(error) => self.fail(host, CqFailure::Access, error),
        }
        if self.failure.is_none() && !fits(self) {
            let text = format!(
                "overrun: completion {next} is due, and the consumer index is {}",
                self.consumer
            );
            self.end_session(host);
            self.fail(host, CqFailure::Overrun, text);
        }
        self.failure.is_none()
    }

    /// Writes a CQE that is never compressed.
    #[inline]
    pub fn push(&mut self, host: &mut Host, entry: Cqe) {
        self.end_session(host);
        if self.reserve(host) {
            self.check_next_cqe_is_invalid(host);
            let result = self.write_cqe(host, self.producer, entry);
            self.advance(host, result, 1);
        }
    }

    /// Completes a frame of RQ `rqn`, compressing its CQE if it can. The frame consumed `advance`
    /// WQEs or strides.
    #[inline]
    pub fn push_frame(&mut self, host: &mut Host, entry: Cqe, advance: u16, rqn: u32) {
        if self.max_session_len == 1 {
            return self.push(host, entry);
        }
        let mut shared = entry;
        for field in [cqe::rss_hash_result, cqe::check_sum, cqe::wqe_counter] {
            field.set(&mut shared, 0);
        }
        // Frames of different RQs never share a session, even if the RQs share this CQ.
        cqe::byte_cnt.set(&mut shared, rqn);
        let counter = cqe::wqe_counter.get(&entry) as u16;
        let session = &self.session;
        if session.minis.len() == self.max_session_len
            || session.next_counter != counter
            || session.shared != shared
        {
            self.end_session(host);
        }
        if !self.reserve(host) {
            return;
        }
        let mut mini = [0; mini_cqe::SIZE];
        mini_cqe::byte_cnt.set(&mut mini, cqe::byte_cnt.get(&entry));
        if self.mini_format == MINI_HASH {
            mini_cqe::rx_hash_result.set(&mut mini, cqe::rss_hash_result.get(&entry));
        } else {
            mini_cqe::checksum.set(&mut mini, cqe::check_sum.get(&entry));
        }
        if self.mini_format == MINI_CHECKSUM_AND_STRIDE {
            mini_cqe::stridx.set(&mut mini, counter.into());
        }
        let session = &mut self.session;
        if session.minis.is_empty() {
            (session.title, session.shared) = (entry, shared);
        }
        session.next_counter = counter.wrapping_add(advance);
        session.minis.push(mini);
    }

    /// Writes the open session to the ring. A session of one frame becomes a plain CQE.
    #[inline]
    fn end_session(&mut self, host: &mut Host) {
        let count = self.session.minis.len() as u32;
        if count == 0 {
            return;
        }
        self.check_next_cqe_is_invalid(host);
        let result = match count {
            1 => self.write_cqe(host, self.producer, self.session.title),
            _ if self.enhanced => self.write_enhanced(host),
            _ => self.write_basic(host),
        };
        if count > 1 {
            let counters = &mut host.report.counters;
            let wraps = self.ring.wrap_count(self.producer)
                != self.ring.wrap_count(self.producer.wrapping_add(count - 1));
            counters.compressed_sessions += 1;
            counters.longest_session = counters.longest_session.max(count.into());
            counters.sessions_across_ring_end += u64::from(wraps);
            counters.long_sessions_across_ring_end += u64::from(wraps && count > 8);
        }
        self.session.minis.clear();
        self.advance(host, result, count);
    }

    /// Reports a violation if the slot that the driver polls next looks valid before it is written.
    #[inline]
    fn check_next_cqe_is_invalid(&self, host: &mut Host) {
        if !self.ignore_overrun
            && matches!(self.is_software_owned(host.dma, self.producer), Ok(true))
        {
            let (cqn, slot) = (self.cqn, self.producer);
            host.report.violation(format_args!("CQ {cqn:#x}: a stale owner byte made completion {slot} look valid before it was written"));
        }
    }

    /// Advances the producer index over `count` CQEs, unless writing them failed.
    #[inline]
    fn advance(&mut self, host: &mut Host, written: Result<(), DmaError>, count: u32) {
        match written {
            Ok(()) => self.producer = self.producer.wrapping_add(count),
            Err(error) => self.fail(host, CqFailure::Access, error),
        }
    }

    /// Sets the ownership fields of a CQE and writes it.
    #[inline]
    fn write_cqe(&self, host: &mut Host, counter: u32, mut entry: Cqe) -> Result<(), DmaError> {
        let wrap_count = self.ring.wrap_count(counter);
        cqe::owner.set(&mut entry, wrap_count);
        if self.enhanced {
            cqe::validity_iteration_count.set(&mut entry, wrap_count);
        }
        host.faults
            .corruption
            .apply(Statement::Completion, &mut entry);
        host.dma.publish(self.slot(counter), &entry)
    }

    fn write_basic(&self, host: &mut Host) -> Result<(), DmaError> {
        let CompressionSession {
            mut title,
            ref minis,
            ..
        } = self.session;
        for (index, minis) in (0..).zip(minis.chunks(8)) {
            let mut array = mini_array(minis);
            host.faults.corruption.apply(Statement::Lengths, &mut array);
            host.dma.publish(
                self.slot(self.producer.wrapping_add((index * 8).max(1))),
                &array,
            )?;
        }
        cqe::byte_cnt.set(&mut title, minis.len() as u32);
        cqe::format.set(&mut title, FORMAT_COMPRESSED);
        self.write_cqe(host, self.producer, title)
    }

    fn write_enhanced(&self, host: &mut Host) -> Result<(), DmaError> {
        for (index, minis) in (0..).zip(self.session.minis[1..].chunks(7)) {
            let first = self.producer.wrapping_add(1 + index * 7);
            // No driver rewrites the skipped slots. Without this write, a stale validity count
            // would look valid again after 256 trips around the ring.
            for skipped in (1..minis.len() as u32).map(|offset| first.wrapping_add(offset)) {
                host.dma.write(
                    self.slot(skipped) + 62,
                    &[self.ring.wrap_count(skipped) as u8],
                )?;
            }
            let mut array = mini_array(minis);
            cqe::opcode.set(&mut array, minis.len() as u32 - 1);
            cqe::format.set(&mut array, FORMAT_COMPRESSED);
            self.write_cqe(host, first, array)?;
        }
        self.write_cqe(host, self.producer, self.session.title)
    }
}

fn mini_array(minis: &[MiniCqe]) -> Cqe {
    let mut array = [0; cqe::SIZE];
    array[..minis.len() * mini_cqe::SIZE].copy_from_slice(minis.as_flattened());
    array
}

impl CqTable {
    /// Executes CREATE_CQ.
    pub fn create(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
    ) -> CommandResult {
        let context = &cmd.input[create_cq_in::ctx..][..cqc::SIZE];
        let (log_size, size_code) = (cqc::log_cq_size.get(context), cqc::cqe_sz.get(context));
        ensure!(
            log_size <= caps.general(general::log_max_cq_sz),
            BadParameter,
            "2^{log_size} entries are too many"
        );
        ensure!(
            size_code <= 2,
            BadParameter,
            "cqe_sz {size_code} is neither 64 nor 128 bytes"
        );
        let (layout, mini_format) = (
            cqc::cqe_compression_layout.get(context),
            cqc::mini_cqe_res_format.get(context),
        );
        let compressed = cqc::cqe_comp_en.is_set(context);
        if compressed {
            ensure!(
                caps.has(general::cqe_compression),
                BadParameter,
                "this card does not compress completions"
            );
            ensure!(
                size_code == 0 || caps.has(general::cqe_compression_128),
                BadParameter,
                "this card does not compress 128-byte completions"
            );
            ensure!(
                layout <= caps.general(general::enhanced_cqe_compression),
                BadParameter,
                "this card lacks compression layout {layout}"
            );
            match mini_format {
                MINI_HASH | MINI_CHECKSUM => {}
                MINI_CHECKSUM_AND_STRIDE => {
                    ensure!(
                        caps.has(general::mini_cqe_resp_stride_index),
                        BadParameter,
                        "this card's mini CQEs carry no stride index"
                    );
                }
                other => return Err(not_modelled(format!("mini CQE format {other}"))),
            }
        }
        let max_session_len = if compressed {
            caps.general(general::cqe_compression_max_num).max(1)
        } else {
            1
        };
        let mut cq = Cq {
            uar: cqc::uar_page.get(context),
            cqn: 0,
            eqn: cqc::c_eqn.get(context),
            context: context.to_vec(),
            ring: Ring::new(
                cmd,
                log_size,
                6 + size_code.min(1),
                cqc::log_page_size.get(context),
            )?,
            doorbell_record: DoorbellRecord::new(cmd, cqc::dbr_addr.get64(context))?,
            ignore_overrun: cqc::oi.is_set(context),
            enhanced: compressed && layout == 1,
            mini_format,
            max_session_len: max_session_len as usize,
            session: CompressionSession {
                title: [0; cqe::SIZE],
                shared: [0; cqe::SIZE],
                next_counter: 0,
                minis: Vec::new(),
            },
            producer: 0,
            consumer: 0,
            armed_at: None,
            event_forced: false,
            failure: None,
            failure_reported: false,
        };
        for index in 0..cq.ring.entries() {
            ensure!(
                !cq.is_software_owned(cmd.dma, index)?,
                BadParameter,
                "entry {index} already looks like a completion"
            );
        }
        cq.cqn = registry.create(
            cmd,
            ObjectType::Cq,
            &[(ObjectType::Uar, cq.uar), (ObjectType::Eq, cq.eqn)],
            caps,
        )?;
        self.insert(cq.cqn, cq);
        Ok(())
    }

    /// Executes QUERY_CQ.
    pub fn query(&mut self, cmd: &mut Command) -> CommandResult {
        let cq = self.require_mut(ObjectType::Cq, object::id.get(cmd.input))?;
        let context = &mut cmd.output[create_cq_in::ctx..][..cqc::SIZE];
        context.copy_from_slice(&cq.context);
        cqc::status.set(context, cq.failure.map_or(0, |failure| 8 + failure as u32));
        cqc::producer_counter.set(context, cq.producer);
        cqc::consumer_counter.set(context, cmd.dma.load_acquire(cq.doorbell_record.0)?);
        Ok(())
    }

    /// Executes MODIFY_CQ. The moderation settings are stored, but no event is delayed by them.
    pub fn modify(&mut self, cmd: &mut Command) -> CommandResult {
        let cq = self.require_mut(ObjectType::Cq, modify_cq_in::cqn.get(cmd.input))?;
        let selected = modify_cq_in::field_select.get(cmd.input);
        if selected >> 3 != 0 {
            return Err(not_modelled(format!("fields {selected:#x}")));
        }
        for (bit, field) in [cqc::cq_period, cqc::cq_max_count, cqc::oi]
            .into_iter()
            .enumerate()
        {
            if selected >> bit & 1 != 0 {
                field.set(&mut cq.context, field.at(modify_cq_in::ctx).get(cmd.input));
            }
        }
        cq.ignore_overrun = cqc::oi.is_set(&cq.context);
        Ok(())
    }

    /// Writes every open compression session, and posts the completion and error events that are
    /// due.
    pub fn finish_completions(&mut self, host: &mut Host, eqs: &mut EqTable) {
        for cqn in self.numbers() {
            let Some(cq) = self.get_mut(cqn) else {
                continue;
            };
            cq.end_session(host);
            let woken = cq
                .armed_at
                .take_if(|&mut seen| seen != cq.producer & COUNTER_MASK)
                .is_some();
            if (std::mem::take(&mut cq.event_forced) || woken)
                && let Some(eq) = eqs.get_mut(cq.eqn)
            {
                eq.post(host, Event::Completion { cqn });
            }
            if let Some(failure) = cq.failure
                && !std::mem::replace(&mut cq.failure_reported, true)
            {
                eqs.post_async(
                    host,
                    Event::CqError {
                        cqn,
                        syndrome: failure as u32,
                    },
                );
            }
        }
    }
}
