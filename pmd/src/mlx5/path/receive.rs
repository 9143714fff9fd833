//! An RQ and its completions, plain or compressed.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::cq::{self, CompletionQueue};
use super::{change_state, findings};
use crate::bus::barrier;
use crate::datapath::{
    self, Alarm, Bounds, Completions, Details, DoorbellRecord, Length, Setup, Tally, Target, Watch,
};
use crate::error::{Error, Result};
use crate::ether::QueueError;
use crate::layout::{Layout, Value};
use crate::mem::{Circle, Packet, Ring, Status};
use crate::mlx5::Card;
use crate::mlx5::backend::{Backend, Command};
use crate::mlx5::backend::{Dependencies, Object, QueueMemory};
use crate::mlx5::clock::timestamp_format;
use crate::mlx5::layout::descriptors::*;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::queues::*;
use crate::mlx5::layout::setup::Number;
use crate::mlx5::rqt::RqSet;
use crate::object::Dependency;
use crate::reg::Registration;
use crate::stats::QueueCounters;

pub(crate) type Receiver = datapath::Receiver<ReceiveQueue>;

#[repr(C)]
pub(crate) struct ReceiveQueue {
    cq: CompletionQueue,
    details: Details,
    /// With any details, the title of the session that is being delivered.
    title: Option<Findings>,
    counters: Arc<QueueCounters>,
    object: Arc<Object>,
    rqs: Arc<RqSet>,
    /// Its number among the port's receive queues.
    number: usize,
    plan: Box<Plan>,
}

/// How the queue is made on the card, at first and after its CQ has failed.
struct Plan {
    /// Without the CQ and the doorbell record.
    context: RqContext,
    compressed: bool,
    parents: Vec<Arc<Object>>,
    key: Arc<Registration>,
    backend: Arc<dyn Backend>,
}

impl Plan {
    /// A CQ, and an RQ in the reset state.
    fn build(
        &self,
        wqes: &Ring<SEGMENT>,
        record: &DoorbellRecord,
    ) -> Result<(CompletionQueue, Arc<Object>)> {
        let cq = CompletionQueue::create(&self.backend, wqes.len() as usize, self.compressed)?;
        let mut ctx = self.context;
        ctx.cqn = cq.object.number;
        let created = self.backend.create_rq(ctx, &QueueMemory::new(wqes, record));
        let dependencies = Dependencies::objects([&cq.object].into_iter().chain(&self.parents))
            .with_object(self.key.clone())
            .with_memory((wqes.memory(), record.memory()));
        let rq = Object::adopt(&self.backend, created, opcode::DESTROY_RQ, dependencies)?;
        Ok((cq, Arc::new(rq)))
    }
}

impl ReceiveQueue {
    pub(in crate::mlx5) fn create(
        card: &Card,
        setup: &Setup,
        counter: Option<&Arc<Object>>,
        rqs: &Arc<RqSet>,
    ) -> Result<Receiver> {
        let (general, len) = (&card.backend.caps().general, setup.config.rx_ring);
        let details = Details::of(&setup.config);
        details.check(card.nic(), card.capabilities())?;
        let clock = setup.config.timestamps;
        // The completions of a compressed session would share one timestamp.
        let compressed =
            general.cqe_compression && card.options.compress_completions && clock.is_none();
        let (wqes, record) = (
            Ring::new(card.domain(), len)?,
            DoorbellRecord::new(card.domain())?,
        );
        let context = RqContext {
            keep_vlan: !details.vlan,
            flush_in_error_en: true,
            ts_format: timestamp_format(clock, general.rq_ts_format),
            cqn: 0,
            counter_set_id: counter.map_or(0, |counter| counter.number as u8),
            wq: WorkQueue {
                wq_type: WQ_CYCLIC,
                pd: card.pd.number,
                log_wq_stride: SEGMENT.ilog2() as u8,
                log_wq_sz: len.ilog2() as u8,
                ..WorkQueue::ZERO
            },
        };
        let plan = Box::new(Plan {
            context,
            compressed,
            parents: [&card.pd].into_iter().chain(counter).cloned().collect(),
            key: setup.key.clone(),
            backend: card.backend.clone(),
        });
        let (cq, object) = plan.build(&wqes, &record)?;
        let counters = Arc::<QueueCounters>::default();
        let queue = ReceiveQueue {
            rqs: rqs.clone(),
            number: rqs.push(object.clone()),
            object,
            cq,
            details,
            title: details.any().then_some(Findings::ZERO),
            counters: counters.clone(),
            plan,
        };
        Receiver::new(queue, wqes, record, setup, counters)
    }

    fn change_state(&self, from: u8, to: u8) -> Result<()> {
        change_state(
            &self.plan.backend,
            opcode::MODIFY_RQ,
            self.object.number,
            from,
            to,
        )
    }

    /// The length of the session whose title is in the next slot, if that many are posted.
    #[inline(always)]
    fn session_len(&self, posted: usize) -> Option<usize> {
        Some(self.cq.slot().field(Cqe::byte_cnt) as usize).filter(|len| (2..=posted).contains(len))
    }

    /// Takes the last `count` packets of a compressed session, from its title or a later array on.
    ///
    /// The first array of lengths is in the slot after the title, and later ones in every eighth
    /// slot from the title. The card skips the session's other slots.
    #[inline(never)]
    fn collect_session(&mut self, lengths: &mut Circle<Length>, count: usize, title: bool) {
        let (ring, mut index) = (&self.cq.ring, self.cq.next);
        let (mut source, end) = (
            index.wrapping_add(title.into()),
            index.wrapping_add(count as u32),
        );
        if let Some(findings) = &mut self.title {
            *findings = Findings::decode(&ring.at(index).to_array());
        }
        let odd_lap = ring.odd_lap(index);
        // Whole arrays, as far as the ring goes.
        let slots = ring.run(index, count).as_chunks::<MINIS_PER_ARRAY>().0;
        for (slots, lengths) in slots
            .iter()
            .zip(lengths.run_mut(index, count).as_chunks_mut().0)
        {
            *lengths = Length::array(ring.at(source).to_array());
            slots.iter().for_each(|slot| cq::vacate(slot, odd_lap));
            index = index.wrapping_add(MINIS_PER_ARRAY as u32);
            source = index;
        }
        while index != end {
            let left = end.wrapping_sub(index) as usize;
            for &length in Length::array(ring.at(source).to_array()).iter().take(left) {
                lengths.set(index, length);
                cq::vacate(ring.at(index), ring.odd_lap(index));
                index = index.wrapping_add(1);
            }
            source = index;
        }
        self.cq.next = end;
    }

    #[cold]
    fn collect_error(
        &mut self,
        lengths: &mut Circle<Length>,
        op_own: OpOwn,
    ) -> Result<bool, QueueError> {
        let error = cq::decode_error(self.cq.slot());
        lengths.set(self.cq.next, Length::INVALID);
        self.cq.advance(1);
        match op_own.opcode() {
            CQE_RECEIVE_ERROR if error.stops_receiving() => Err(error),
            CQE_RECEIVE_ERROR => Ok(true),
            _ => Err(QueueError::BadCompletion),
        }
    }
}

// SAFETY: the CQ advances only over slots that the card has written, and over a session only if
// that many buffers are posted. An RQ in the reset state holds no buffer.
unsafe impl Completions for ReceiveQueue {
    #[inline(always)]
    fn next(&self) -> u32 {
        self.cq.next
    }

    #[inline(always)]
    fn watch(&self) -> &Watch {
        self.cq.watch()
    }

    #[inline(always)]
    fn prefetch(&self, count: usize) {
        self.cq.prefetch(count);
    }

    #[inline(always)]
    fn alert(&mut self) {
        self.cq.alert();
    }

    #[inline(always)]
    fn gather(&mut self, target: Target, lengths: &mut Circle<Length>, posted: usize) -> Tally {
        let Target {
            buffers,
            out,
            bounds,
            kernels,
        } = target;
        let (cq, odd_lap) = (&self.cq, self.cq.ring.odd_lap(self.cq.next));
        let (first, good) = (cq::op_own(cq.slot()), OpOwn::plain(CQE_RECEIVED, odd_lap));
        let slots = cq.ring.run(cq.next, buffers.len());
        if first == good {
            let tally = kernels.gather(slots, good.0, buffers, bounds, out);
            self.cq.advance(tally.0);
            return tally;
        } else if first != good.compressed() || self.title.is_some() {
            return (0, 0);
        }
        barrier::from_device();
        let Some(count) = self.session_len(posted) else {
            return (0, 0);
        };
        let (slots, vacant) = (
            &slots[..count.min(slots.len())],
            OpOwn::plain(CQE_INVALID, odd_lap),
        );
        let tally @ (done, _) = kernels.unpack(slots, vacant.0, buffers, bounds, out);
        self.cq.advance(done);
        if done < count {
            self.collect_session(lengths, count - done, done == 0);
        }
        self.counters.compressed.add(count);
        tally
    }

    #[inline(always)]
    fn collect(
        &mut self,
        lengths: &mut Circle<Length>,
        _: usize,
        posted: usize,
    ) -> Result<bool, QueueError> {
        let Some(op_own) = self.cq.peek() else {
            return Ok(false);
        };
        let received = op_own.opcode() == CQE_RECEIVED;
        if received && !op_own.is_compressed() {
            lengths.set(
                self.cq.next,
                Length::new(self.cq.slot().field(Cqe::byte_cnt)),
            );
            self.cq.advance(1);
        } else if let Some(count) = self.session_len(posted).filter(|_| received) {
            self.collect_session(lengths, count, true);
            self.counters.compressed.add(count);
        } else {
            return self.collect_error(lengths, op_own);
        }
        Ok(true)
    }

    #[inline(always)]
    fn take_lone(&mut self, bounds: &Bounds) -> Option<u32> {
        self.cq.take_lone(|slot, odd_lap, behind| {
            let plain = cq::op_own(slot).in_lap(odd_lap) == OpOwn::plain(CQE_RECEIVED, false);
            if !plain || !OpOwn(behind).in_lap(odd_lap).odd_lap() {
                return None;
            }
            barrier::from_device();
            Some(slot.field(Cqe::byte_cnt)).filter(|&len| bounds.allows(len))
        })
    }

    #[inline(always)]
    fn annotate(&self, index: u32, length: Length, packet: &mut Packet) {
        let slot = self.cq.ring.at(index);
        // A session's slots have been vacated, and the next is not taken before it is delivered.
        let found = match self
            .title
            .filter(|_| cq::op_own(slot).opcode() == CQE_INVALID)
        {
            Some(title) => Findings {
                rss_hash_result: length.status(),
                ..title
            },
            None => Findings::decode(&slot.to_array()),
        };
        let mut status = findings::note(&found, self.details, packet);
        if self.details.timestamp {
            packet.notes_mut().timestamp = cq::timestamp(slot);
            status.0 |= Status::STAMPED;
        }
        packet.set_status(status);
    }

    #[inline(always)]
    fn publish(&self) {
        self.cq.publish();
    }

    fn start(&self) -> Result<()> {
        self.change_state(STATE_RESET, STATE_READY)
    }

    fn halt(&self) -> Result<()> {
        let number = self.object.number;
        let query = Command::new(opcode::QUERY_RQ, &Number { number });
        match self.plan.backend.query::<QueryRqOut>(&query)?.state {
            STATE_RESET => Ok(()),
            state => self.change_state(state, STATE_RESET),
        }
    }

    #[inline(always)]
    fn alarm(&self) -> &Alarm {
        &self.cq.alarm
    }

    #[inline(always)]
    fn poll_alarm(&mut self) -> bool {
        self.cq.watch_events()
    }

    fn renew(&mut self, requests: &Ring<SEGMENT>, record: &DoorbellRecord) -> Result<()> {
        let (cq, object) = self.plan.build(requests, record)?;
        self.rqs
            .replace(&self.plan.backend, self.number, object.clone())?;
        (self.cq, self.object) = (cq, object);
        Ok(())
    }

    fn abandon(&self, buffers: Dependency, cause: &Error) {
        self.plan.backend.free_when_dma_stops(vec![buffers], cause);
    }
}
