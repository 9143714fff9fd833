//! A receive queue (RQ), with one buffer in each WQE.
//!
//! The card fills the posted buffers in order and writes a CQE, or a mini-CQE, for each. So the next
//! completion is always that of the oldest buffer, and only its byte count is taken from the card.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::backend::{Backend, Command, Dependencies, Object, QueueMemory};
use super::clock::timestamp_format;
use super::cq::Cq;
use super::cqe::{self, CqEntry};
use super::cqe_compression::Session;
use super::layout::descriptors::*;
use super::layout::opcode;
use super::layout::queues::*;
use super::layout::setup::Number;
use super::rqt::RqSet;
use crate::bus::barrier;
use crate::datapath::{Counts, DoorbellRecord, QueueSetup, RxMetadata, RxRing, Simd};
use crate::error::Result;
use crate::ether::QueueError;
use crate::layout::{Layout, Value};
use crate::mem::{Burst, Packet, Ring};
use crate::reg::Registration;

// The CQ comes first, so that the idle check has one offset in every family and needs no match.
#[repr(C)]
pub(crate) struct Rq {
    pub cq: Cq,
    pub ring: RxRing,
    session: Session,
    /// Why the queue has stopped. Every call repeats it until `recover`.
    error: Option<QueueError>,
    metadata: Option<RxMetadata>,
    simd: Simd,
    object: Arc<Object>,
    /// Its number among the port's receive queues.
    number: usize,
    attributes: Box<RqAttributes>,
}

/// What the card's RQ and CQ are created from, at first and again after the CQ has failed.
#[derive(Clone)]
pub(super) struct RqAttributes {
    context: RqContext,
    compressed: bool,
    /// The PD and the queue counter that `context` names.
    named_objects: Vec<Arc<Object>>,
    pool_registration: Arc<Registration>,
    rqs: Arc<RqSet>,
    backend: Arc<dyn Backend>,
}

impl RqAttributes {
    /// `counter` counts the frames that find no buffer. Each RQ joins `rqs`.
    pub fn new(
        backend: &Arc<dyn Backend>,
        pd: &Arc<Object>,
        counter: Option<&Arc<Object>>,
        rqs: &Arc<RqSet>,
        setup: &QueueSetup,
    ) -> RqAttributes {
        let (general, config) = (&backend.caps().general, &setup.config);
        let context = RqContext {
            keep_vlan: !config.vlan_strip,
            flush_in_error_en: true,
            ts_format: timestamp_format(config.timestamps, general.rq_ts_format),
            cqn: 0,
            counter_set_id: counter.map_or(0, |counter| counter.number as u8),
            wq: WorkQueue {
                wq_type: WQ_CYCLIC,
                pd: pd.number,
                log_wq_stride: SEGMENT.ilog2() as u8,
                log_wq_sz: config.rx_ring.ilog2() as u8,
                ..WorkQueue::ZERO
            },
        };
        RqAttributes {
            context,
            // The packets of a compressed session would all get the title's timestamp.
            compressed: general.cqe_compression
                && setup.options.compress_completions
                && config.timestamps.is_none(),
            named_objects: [pd].into_iter().chain(counter).cloned().collect(),
            pool_registration: setup.pool_key.registration.clone(),
            rqs: rqs.clone(),
            backend: backend.clone(),
        }
    }

    /// A CQ, and an RQ in the reset state.
    fn create_objects(&self, ring: &RxRing) -> Result<(Cq, Arc<Object>)> {
        let cq = Cq::create(&self.backend, ring.wqes.len() as usize, self.compressed)?;
        let context = RqContext {
            cqn: cq.object.number,
            ..self.context
        };
        let memory = QueueMemory::new(&ring.wqes, &ring.record);
        let created = self.backend.create_rq(context, &memory);
        let dependencies =
            Dependencies::objects([&cq.object].into_iter().chain(&self.named_objects))
                .with_object(self.pool_registration.clone())
                .with_memory(memory);
        let rq = Object::adopt(&self.backend, created, opcode::DESTROY_RQ, dependencies)?;
        Ok((cq, Arc::new(rq)))
    }
}

/// Receiving.
impl Rq {
    /// Appends the packets that have arrived to `burst`, and returns how many. The caller may skip
    /// this while the CQ is idle.
    #[inline(always)]
    pub fn receive(&mut self, burst: &mut Burst) -> Result<u32, QueueError> {
        // SAFETY: `single_packet_len` checks both owner bits, and that the CQE is a good packet's.
        if unsafe {
            self.ring
                .receive_single(&mut self.cq, burst, single_packet_len)
        } {
            return Ok(1);
        }
        self.simd.dispatch(
            burst,
            #[inline(always)]
            move |burst, simd| self.receive_burst(burst, simd),
        )
    }

    #[inline(always)]
    fn receive_burst(&mut self, burst: &mut Burst, simd: Simd) -> Result<u32, QueueError> {
        let before = burst.len();
        self.cq.force_poll();
        if self.error.is_none() {
            self.poll_cq(burst, simd);
        }
        let count = burst.len() - before;
        let next_needs_only_len = || self.session.remaining == 0 && self.metadata.is_none();
        (self.ring).finish_burst(
            &mut self.cq,
            &mut self.error,
            burst,
            count,
            next_needs_only_len,
            simd,
        )
    }

    /// Consumes completions until the burst is full, the CQ is empty, or the queue stops.
    #[inline(always)]
    fn poll_cq(&mut self, burst: &mut Burst, simd: Simd) {
        if self.session.remaining > 0 {
            self.receive_mini_cqes(burst);
        }
        while !burst.is_full()
            && let Some(op_own) = self.cq.peek()
        {
            let received = match op_own {
                _ if op_own.is_received() => self.receive_cqes(op_own, burst, simd),
                _ if op_own.is_session() => self.receive_session(burst, simd),
                _ => false,
            };
            if !received && !self.drop_cqe(op_own) {
                break;
            }
        }
    }

    /// Takes the next CQE, and those after it that have the same `op_own`. Returns `false` if the
    /// very first has a bad length or no buffer.
    #[inline(always)]
    fn receive_cqes(&mut self, op_own: OpOwn, burst: &mut Burst, simd: Simd) -> bool {
        let out = burst.unused_entries();
        let buffers = self.ring.oldest_posted(out.len());
        let cqes = (self.cq.cqes).contiguous(self.cq.consumer_index, buffers.len());
        let counts = simd.packets_from_cqes(cqes, op_own.0, buffers, &self.ring.bounds, out);
        // SAFETY: these packets are those of the oldest buffers, whose CQEs had lengths in bounds.
        unsafe { self.ring.deliver(burst, counts) };
        if let Some(wanted) = &self.metadata {
            set_metadata_from_cqes(burst.newest_mut(counts.packets), cqes, wanted);
        }
        self.cq.advance(counts.packets);
        counts.packets > 0
    }

    /// Takes the compressed session whose title is the next CQE, as far as the burst has room.
    /// Returns `false` if its length cannot be true.
    #[inline(always)]
    fn receive_session(&mut self, burst: &mut Burst, simd: Simd) -> bool {
        let Some(len) = self.session_len(self.ring.posted()) else {
            return false;
        };
        self.ring.counters.compressed.add(len);
        let out = burst.unused_entries();
        let buffers = self.ring.oldest_posted(out.len().min(len));
        let cqes = (self.cq.cqes).contiguous(self.cq.consumer_index, buffers.len());
        let invalid = OpOwn::new(CQE_INVALID, self.cq.owner_bit()).0;
        let counts = match self.metadata {
            None => simd.packets_from_session(cqes, invalid, buffers, &self.ring.bounds, out),
            Some(_) => Counts::default(),
        };
        // SAFETY: the session completes `len` posted buffers, and these had lengths in bounds.
        unsafe { self.ring.deliver(burst, counts) };
        self.cq.advance(counts.packets);
        if counts.packets < len {
            self.session.start(&self.cq, len, counts.packets);
            self.receive_mini_cqes(burst);
        }
        true
    }

    /// The length of the session whose title is the next CQE, unless it is more than `posted`.
    #[inline(always)]
    fn session_len(&self, posted: usize) -> Option<usize> {
        let len = self.cq.next_cqe().field(Cqe::byte_cnt) as usize;
        (2..=posted).contains(&len).then_some(len)
    }

    /// Takes the rest of the current session, as far as the burst has room.
    #[inline(always)]
    fn receive_mini_cqes(&mut self, burst: &mut Burst) {
        self.simd.dispatch(
            burst,
            #[inline(always)]
            move |burst, simd| {
                while self.session.remaining > 0 && !burst.is_full() {
                    self.receive_mini_cqe_array(burst, simd);
                }
            },
        )
    }

    /// Takes packets of the current session up to the end of one array of mini-CQEs, or drops one
    /// that has a bad length.
    #[inline(always)]
    fn receive_mini_cqe_array(&mut self, burst: &mut Burst, simd: Simd) {
        let (title, out) = (self.session.title, burst.unused_entries());
        let mini_cqes = self.session.next_mini_cqes(&self.cq);
        let buffers = self.ring.oldest_posted(mini_cqes.len().min(out.len()));
        let mini_cqes = &mini_cqes[..buffers.len()];
        let counts = simd.packets_from_mini_cqes(mini_cqes, buffers, &self.ring.bounds, out);
        if counts.packets == 0 {
            self.session.consume(&mut self.cq, 1);
            // SAFETY: that mini-CQE completed the oldest buffer, with a bad length. It is posted,
            // since the session's length was checked against the posted buffers.
            return unsafe { self.ring.drop_oldest() };
        }
        // SAFETY: these packets are those of the oldest buffers, whose lengths were in bounds.
        unsafe { self.ring.deliver(burst, counts) };
        if let Some(wanted) = self.metadata {
            for (packet, mini_cqe) in burst.newest_mut(counts.packets).iter_mut().zip(mini_cqes) {
                let fields = CqeMetadata {
                    rss_hash_result: mini_cqe.first_word(),
                    ..title
                };
                cqe::set_metadata(packet, &fields, wanted);
            }
        }
        self.session.consume(&mut self.cq, counts.packets);
    }

    /// Consumes the next CQE, which gives no packet, and tells whether the queue can go on.
    #[cold]
    fn drop_cqe(&mut self, op_own: OpOwn) -> bool {
        // A CQE without a posted buffer cannot be true. It is looked at again once there is one.
        if self.ring.posted() == 0 {
            return false;
        }
        self.error = self.stopping_error(op_own);
        self.cq.advance(1);
        // SAFETY: the CQE stands for the oldest buffer. If it cannot be trusted, the queue has now
        // stopped, and the buffer stays in the ring until the RQ has been reset.
        unsafe { self.ring.drop_oldest() };
        self.error.is_none()
    }

    /// The error that the next CQE reports, unless the RQ goes on after it, as after a long frame.
    fn stopping_error(&self, op_own: OpOwn) -> Option<QueueError> {
        match op_own.opcode() {
            _ if op_own.is_received() => None,
            CQE_RECEIVE_ERROR => {
                Some(cqe::error(self.cq.next_cqe())).filter(|it| it.stops_receiving())
            }
            _ => Some(QueueError::BadCompletion),
        }
    }
}

/// The byte count of a CQE, if it is that of a good packet and the `following` entry is unwritten.
#[inline(always)]
fn single_packet_len(entry: &CqEntry, owner_bit: bool, following: u8) -> Option<u32> {
    let expected = OpOwn::new(CQE_RECEIVED, owner_bit);
    if OpOwn(following).is_written(owner_bit) || cqe::op_own(entry) != expected {
        return None;
    }
    barrier::from_device();
    Some(entry.field(Cqe::byte_cnt))
}

#[inline(never)]
fn set_metadata_from_cqes(packets: &mut [Packet], cqes: &[CqEntry], &wanted: &RxMetadata) {
    for (packet, entry) in packets.iter_mut().zip(cqes) {
        cqe::set_metadata(packet, &CqeMetadata::decode(&entry.to_array()), wanted);
        if wanted.timestamp {
            packet.set_timestamp(cqe::timestamp(entry));
        }
    }
}

/// Creating, recovering and stopping.
impl Rq {
    /// An RQ that is ready and full of buffers.
    pub(super) fn create(attributes: &RqAttributes, setup: &QueueSetup) -> Result<Rq> {
        let domain = attributes.backend.domain();
        let wqes = Ring::new(domain, setup.config.rx_ring)?;
        let ring = RxRing::new(wqes, DoorbellRecord::new(domain)?, setup);
        let (cq, object) = attributes.create_objects(&ring)?;
        let mut rq = Rq {
            cq,
            ring,
            session: Session::NONE,
            error: None,
            metadata: RxMetadata::wanted_by(&setup.config),
            simd: Simd::detect(setup.options.vector_receive),
            number: attributes.rqs.push(object.clone()),
            object,
            attributes: Box::new(attributes.clone()),
        };
        rq.start().map(|()| rq)
    }

    fn start(&mut self) -> Result<()> {
        self.modify_state(STATE_RESET, STATE_READY)?;
        self.error = None;
        self.ring.refill(&mut self.cq, self.simd);
        Ok(())
    }

    fn modify_state(&self, from: u8, to: u8) -> Result<()> {
        let number = self.object.number;
        let modify = Command::new(opcode::MODIFY_RQ, &ModifyQueueIn { from, number, to });
        self.attributes.backend.run(&modify)
    }

    /// Once this succeeds, the card has let go of every buffer.
    fn move_to_reset(&self) -> Result<()> {
        let number = self.object.number;
        let query = Command::new(opcode::QUERY_RQ, &Number { number });
        match self.attributes.backend.query::<QueryRqOut>(&query)?.state {
            STATE_RESET => Ok(()),
            state => self.modify_state(state, STATE_RESET),
        }
    }

    pub fn needs_recovery(&self) -> bool {
        self.error.is_some() || self.cq.idle.events.cq_has_failed()
    }

    /// Resets and refills a queue that needs it. After a failure it still does.
    pub fn recover(&mut self) -> Result<()> {
        self.move_to_reset()?;
        self.discard_completions();
        self.error.get_or_insert(QueueError::CompletionQueueFailed);
        self.cq.force_poll();
        self.cq.forbid_singles();
        // SAFETY: the RQ has just been moved to the reset state.
        unsafe { self.ring.reset() };
        if self.cq.idle.events.cq_has_failed() {
            // An RQ cannot change its CQ, so both are replaced, and the RQTs then name the new RQ.
            let RqAttributes { rqs, backend, .. } = &*self.attributes;
            let (cq, object) = self.attributes.create_objects(&self.ring)?;
            rqs.replace(backend, self.number, object.clone())?;
            (self.cq, self.object) = (cq, object);
        }
        self.start()
    }

    /// Passes the completions that an RQ wrote before it stopped, and counts their frames as lost.
    #[cold]
    fn discard_completions(&mut self) {
        let (mut posted, mut frames) = (self.ring.posted(), 0);
        let mut stopped = self.error.is_some();
        while posted > 0 {
            if self.session.remaining > 0 {
                let count = self.session.next_mini_cqes(&self.cq).len();
                self.session.consume(&mut self.cq, count);
                (posted, frames) = (posted - count, frames + count);
                continue;
            }
            let Some(op_own) = self.cq.peek() else { break };
            if let Some(len) = self.session_len(posted).filter(|_| op_own.is_session()) {
                self.session.start(&self.cq, len, 0);
                continue;
            }
            // The errors after the one that stopped the RQ only flush its empty buffers.
            let stops = self.stopping_error(op_own).is_some();
            frames += usize::from(!(stops && std::mem::replace(&mut stopped, true)));
            self.cq.advance(1);
            posted -= 1;
        }
        // After a CQ error, any other buffer may hold a frame whose CQE was never written.
        let unknown = posted * usize::from(self.cq.idle.events.cq_has_failed());
        self.ring.counters.maybe_lost.add(frames + unknown);
    }
}

impl Drop for Rq {
    /// RQTs may still name the RQ, so it is only stopped here, and destroyed after the last of them.
    fn drop(&mut self) {
        let stopped = self.move_to_reset();
        self.discard_completions();
        if let Err(error) = stopped {
            let buffers = Box::new(self.ring.take_buffers());
            self.attributes
                .backend
                .free_when_dma_stops(vec![buffers], &error);
        }
    }
}
