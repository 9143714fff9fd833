//! A raw Ethernet queue pair (QP), and its transitions between the reset state and ready.

use std::sync::{Arc, Mutex};

use super::Card;
use super::layout::opcode::*;
use super::layout::queues::*;
use crate::datapath::DoorbellRecord;
use crate::error::Result;
use crate::icm::{Block, Command, Hca, Object};
use crate::layout::{Layout, Value};
use crate::mem::DmaRegion;
use crate::object::CommandInterface;
use crate::sync::lock;

/// What a QP is created with.
pub(super) struct QpAttributes<'a> {
    /// Counted from 1.
    pub port: u8,
    /// A block of consecutive QP numbers, of which the QP takes the `nth`.
    pub qpns: &'a Arc<Block>,
    pub nth: usize,
    pub cq: &'a Arc<Object>,
}

pub(super) struct Qp {
    pub object: Object,
    pub context: QpContext,
    pub rss: Option<RssContext>,
    pub hca: Arc<Hca>,
    /// The CQ that it was last started with, which its object keeps too.
    cq: Arc<Mutex<Arc<Object>>>,
}

impl Qp {
    /// A QP in the reset state, with a send ring of one WQEBB and no receive ring.
    pub fn new(
        card: &Card,
        attributes: QpAttributes,
        ring: DmaRegion,
        record: &DoorbellRecord,
    ) -> Result<Qp> {
        let number = attributes.qpns.start + attributes.nth;
        let (qpn, hca) = (number as u32, card.hca.clone());
        let (mtt_addr, dependencies) = card.mr_table.mtt.write_ring_mtts(ring)?;
        let cq = Arc::new(Mutex::new(attributes.cq.clone()));
        let dependencies = dependencies
            .with_object(cq.clone())
            .with_memory((attributes.qpns.clone(), record.memory()));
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
            log_sq_stride: (WQEBB / 16).ilog2() as u8,
            usr_page: card.uar,
            local_qpn: qpn,
            // The last counter counts nothing.
            counter_index: counters.wrapping_sub(1) as u8,
            ackto: 1,
            sched_queue: schedule_queue(attributes.port),
            cqn_send: attributes.cq.number,
            cqn_recv: attributes.cq.number,
            db_rec_addr: record.address(),
            keep_vlan: true,
            mtt_addr,
            ..QpContext::ZERO
        };
        Ok(Qp {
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

    /// Takes it from the reset state to ready, with another CQ.
    pub fn start_with_cq(&self, cq: &Arc<Object>) -> Result<()> {
        *lock(&self.cq) = cq.clone();
        self.start()
    }

    /// Takes it from the reset state to ready, with the CQ that it has.
    pub fn start(&self) -> Result<()> {
        self.start_with_rss(self.rss.as_ref())
    }

    /// Takes it from the reset state to ready, with these RSS settings in place of its first ones.
    pub fn start_with_rss(&self, rss: Option<&RssContext>) -> Result<()> {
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
    pub fn move_to_reset(&self) -> Result<()> {
        self.hca.run(&reset(self.number()))
    }
}

fn reset(qpn: u32) -> Command {
    Command::new(ANY2RST_QP).modifier(qpn).op_mod(DIRECTLY)
}

/// The send ring of a QP that never sends: one WQEBB that the card does not own.
pub(super) fn unused_send_ring() -> [u8; WQEBB] {
    let mut wqebb = [0; WQEBB];
    Control {
        owner: true,
        ..Control::ZERO
    }
    .encode(&mut wqebb);
    wqebb
}
