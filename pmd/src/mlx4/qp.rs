//! Raw Ethernet queue pairs.

use std::sync::{Arc, Mutex};

use super::Card;
use super::layout::opcode::*;
use super::layout::queues::*;
use crate::datapath::DoorbellRecord;
use crate::error::Result;
use crate::icm::{Block, Command, Hca, Object};
use crate::layout::{Layout, Value};
use crate::mem::Dma;
use crate::object::{CommandInterface, Dependencies};
use crate::sync::lock;

/// Where a queue pair belongs.
pub(super) struct Place<'a> {
    /// Counted from 1.
    pub port: u8,
    /// It has the `nth` of these numbers.
    pub numbers: &'a Arc<Block>,
    pub nth: usize,
    pub cq: &'a Arc<Object>,
}

pub(super) struct QueuePair {
    pub object: Object,
    pub context: QpContext,
    pub rss: Option<RssContext>,
    pub hca: Arc<Hca>,
    /// The CQ that it was last started with, which its object keeps too.
    cq: Arc<Mutex<Arc<Object>>>,
}

impl QueuePair {
    /// A queue pair in the reset state, with a send ring of one block and no receive ring.
    pub fn new(
        card: &Card,
        place: Place,
        ring: Arc<Dma>,
        record: &DoorbellRecord,
    ) -> Result<QueuePair> {
        let number = place.numbers.start + place.nth;
        let (qpn, hca) = (number as u32, card.hca.clone());
        let (mtt_addr, dependencies) = card.mr_table.mtt.write_ring_mtts(ring)?;
        let cq = Arc::new(Mutex::new(place.cq.clone()));
        let dependencies = dependencies
            .with_object(cq.clone())
            .with_memory((place.numbers.clone(), record.memory()));
        let dependencies = card.map_contexts(&card.tables.qp, number, dependencies)?;
        let counters = if card.caps.counters {
            card.caps.max_counters
        } else {
            0
        };
        let context = QpContext {
            service: RAW,
            pd: card.limits.reserved_pds.into(),
            mtu_msgmax: 0xff,
            log_sq_stride: (BLOCK / 16).ilog2() as u8,
            usr_page: card.uar,
            local_qpn: qpn,
            // The last counter counts nothing.
            counter_index: counters.wrapping_sub(1) as u8,
            ackto: 1,
            sched_queue: schedule_queue(place.port),
            cqn_send: place.cq.number,
            cqn_recv: place.cq.number,
            db_rec_addr: record.address(),
            keep_vlan: true,
            mtt_addr,
            ..QpContext::ZERO
        };
        Ok(QueuePair {
            object: Object::new(&hca, Ok((qpn, reset(qpn))), dependencies)?,
            context,
            rss: None,
            hca,
            cq,
        })
    }

    pub fn number(&self) -> u32 {
        self.object.number
    }

    pub fn keep(&mut self, dependencies: Dependencies) {
        self.object.add_dependencies(dependencies);
    }

    /// Takes it from the reset state to ready, with another CQ.
    pub fn start_on(&self, cq: &Arc<Object>) -> Result<()> {
        *lock(&self.cq) = cq.clone();
        self.start()
    }

    /// Likewise with the CQ that it has.
    pub fn start(&self) -> Result<()> {
        self.start_with(self.rss.as_ref())
    }

    /// Likewise with other RSS settings than those that it was made with.
    pub fn start_with(&self, rss: Option<&RssContext>) -> Result<()> {
        let cqn = lock(&self.cq).number;
        for (transition, state) in [
            (RST2INIT_QP, STATE_INIT),
            (INIT2RTR_QP, STATE_RECEIVING),
            (RTR2RTS_QP, STATE_SENDING),
        ] {
            let mut bytes = vec![0; CONTEXT_OFFSET + QpContext::SIZE];
            QpContext {
                state,
                cqn_send: cqn,
                cqn_recv: cqn,
                ..self.context
            }
            .encode(&mut bytes[CONTEXT_OFFSET..]);
            if let Some(rss) = rss {
                rss.encode(&mut bytes[CONTEXT_OFFSET + RSS_OFFSET..]);
            }
            self.hca.run(
                &Command::new(transition)
                    .modifier(self.number())
                    .bytes(bytes),
            )?;
        }
        Ok(())
    }

    /// Once this succeeds, the card has let go of the rings and their buffers.
    pub fn halt(&self) -> Result<()> {
        self.hca.run(&reset(self.number()))
    }
}

fn reset(qpn: u32) -> Command {
    Command::new(ANY2RST_QP).modifier(qpn).op_mod(DIRECTLY)
}

/// The send ring of a queue pair that never sends: one block that the card does not own.
pub(super) fn idle_send_ring() -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    Control {
        owner: true,
        ..Control::ZERO
    }
    .encode(&mut block);
    block
}
