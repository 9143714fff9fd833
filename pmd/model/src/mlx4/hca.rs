//! The open HCA: the tables of all objects, and the questions that concern several of them.

use std::ops::Range;

use super::caps::{self, PORTS};
use super::cq::CqTable;
use super::eq::EqTable;
use super::eth_port::EthPort;
use super::qp::QpTable;
use super::ring::Ring;
use super::sq::SqTable;
use super::statistics::TrafficCounter;
use super::steering::Steering;
use super::steering::destination::Destination;
use super::tables::{Object, Tables};
use crate::icm::mpt_table::MptTable;

/// Everything that exists between INIT_HCA and CLOSE_HCA.
pub struct Hca {
    pub tables: Tables,
    pub keys: MptTable,
    pub eqs: EqTable,
    pub cqs: CqTable,
    pub qps: QpTable,
    /// The SQs are kept apart from their QPs, because a frame that one sends can loop back into the
    /// RQ of any QP.
    pub sqs: SqTable,
    pub steering: Steering,
    pub ports: [EthPort; PORTS],
    pub traffic: [TrafficCounter; caps::COUNTERS],
    /// This and the next two fields are scratch space, kept so that the packet path does not
    /// allocate.
    pub frame: Vec<u8>,
    pub rewritten_frame: Vec<u8>,
    pub destinations: Vec<Destination>,
}

impl Hca {
    pub fn new(tables: Tables) -> Hca {
        Hca {
            keys: MptTable::new(tables.mpt_geometry()),
            eqs: EqTable::default(),
            cqs: CqTable::default(),
            qps: QpTable::default(),
            sqs: SqTable::default(),
            steering: Steering::new(&tables),
            ports: Default::default(),
            traffic: [TrafficCounter::default(); caps::COUNTERS],
            frame: Vec::new(),
            rewritten_frame: Vec::new(),
            destinations: Vec::new(),
            tables,
        }
    }

    /// Returns every EQ, CQ and QP, each with its ring if it has one.
    pub fn queues(&self) -> impl Iterator<Item = (Object, Option<&Ring>)> {
        let eqs = self.eqs.queues.iter();
        let eqs = eqs.map(|(&n, eq)| (Object::Eq(n), Some(&eq.entries.ring)));
        let cqs = self.cqs.iter();
        let cqs = cqs.map(|(&n, cq)| (Object::Cq(n), Some(&cq.entries.ring)));
        let qps = self
            .qps
            .iter()
            .map(|(&n, qp)| (Object::Qp(n), qp.ring.as_deref()));
        eqs.chain(cqs).chain(qps)
    }

    /// Names an object that needs any of this range of ICM.
    pub fn icm_user(&self, range: &Range<u64>) -> Option<String> {
        let queue = self.queues().find(|&(object, ring)| {
            self.tables.has_context_in(object, range)
                || ring.is_some_and(|ring| ring.has_mtt_in(range))
        });
        queue
            .map(|(object, _)| object.to_string())
            .or_else(|| self.keys.icm_user(range))
            .or_else(|| {
                self.tables
                    .has_reserved_in(range)
                    .then(|| "firmware".to_owned())
            })
    }

    pub fn leftovers(&self) -> Vec<String> {
        let mut names: Vec<_> = self.queues().map(|(queue, _)| queue.to_string()).collect();
        names.extend(self.keys.leftovers());
        names.extend(self.steering.leftovers());
        let open = (1..).zip(&self.ports).filter(|(_, port)| port.open);
        names.extend(open.map(|(number, _)| format!("port {number} is still open")));
        names
    }

    /// Names a queue whose doorbell record is in this range of bus addresses.
    pub(super) fn doorbell_record_user(&self, range: &Range<u64>) -> Option<String> {
        let cqs = self
            .cqs
            .iter()
            .map(|(&n, cq)| (Object::Cq(n), cq.doorbell_record));
        let qps = self.qps.iter();
        let qps = qps.filter_map(|(&n, qp)| Some((Object::Qp(n), qp.rq.as_ref()?.doorbell_record)));
        let (queue, _) = cqs
            .chain(qps)
            .find(|(_, doorbell_record)| range.contains(doorbell_record))?;
        Some(queue.to_string())
    }
}
