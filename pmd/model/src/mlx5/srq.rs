//! TODO

use std::collections::BTreeMap;
use std::ops::Range;

use super::caps::Caps;
use super::command::{Call, Outcome, ensure};
use super::layout::{create_rmp_in, create_xrc_srq_in, general, wq};
use super::registry::{Kind, Object, Registry};
use super::ring::{LOG_SEGMENT, Record, Ring};
use super::work_queue::State;

const LINKED_LIST: u32 = 0;
/// A link to the next request, and one buffer.
const LOG_SMALLEST_REQUEST: u32 = 5;

/// The memory of a receive queue that nothing is delivered to.
pub struct IdleQueue {
    ring: Ring,
    record: Record,
}

/// The RMPs and XRC SRQs of a function.
#[derive(Default)]
pub struct SrqTable(BTreeMap<Object, IdleQueue>);

fn parse_srq(
    call: &Call,
    [log_size, log_stride, log_page]: [u32; 3],
    record: u64,
    caps: &Caps,
) -> Outcome<IdleQueue> {
    ensure!(
        log_size <= caps.general(general::log_max_srq_sz),
        BadParameter,
        "2^{log_size} entries are too many"
    );
    ensure!(
        log_stride >= LOG_SMALLEST_REQUEST
            && 1 << log_stride <= caps.general(general::max_wqe_sz_rq),
        BadParameter,
        "a shared queue cannot have requests of 2^{log_stride} bytes"
    );
    ensure!(log_page < 32, BadParameter, "log_page_size is {log_page}");
    Ok(IdleQueue {
        ring: Ring::new(call, log_size, log_stride, log_page)?,
        record: Record::new(call, record)?,
    })
}

pub fn alloc_xrcd(call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
    ensure!(caps.has(general::xrc), BadOpcode, "this card has no XRC");
    registry.create(call, Kind::Xrcd, &[], caps).map(drop)
}

impl SrqTable {
    pub fn create_rmp(&mut self, call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
        let ring = &call.input[create_rmp_in::ring..];
        ensure!(
            create_rmp_in::state.get(call.input) == State::Ready as u32,
            BadParameter,
            "an RMP is created in the ready state"
        );
        ensure!(
            wq::wq_type.get(ring) == LINKED_LIST,
            BadParameter,
            "an RMP is a linked list"
        );
        let shape =
            [wq::log_wq_sz, wq::log_wq_stride, wq::log_wq_pg_sz].map(|field| field.get(ring));
        let queue = parse_srq(call, shape, wq::dbr_addr.get64(ring), caps)?;
        let rmpn = registry.create(call, Kind::Rmp, &[(Kind::Pd, wq::pd.get(ring))], caps)?;
        self.0.insert((Kind::Rmp, rmpn), queue);
        Ok(())
    }

    pub fn create_xrc_srq(
        &mut self,
        call: &mut Call,
        caps: &Caps,
        registry: &mut Registry,
    ) -> Outcome {
        use create_xrc_srq_in as srq;
        let input = call.input;
        let shape = [
            srq::log_xrc_srq_size.get(input),
            srq::log_rq_stride.get(input) + LOG_SEGMENT,
            srq::log_page_size.get(input),
        ];
        let queue = parse_srq(call, shape, srq::db_record_addr.get64(input), caps)?;
        let uses = [
            (Kind::Pd, srq::pd.get(input)),
            (Kind::Cq, srq::cqn.get(input)),
            (Kind::Xrcd, srq::xrcd.get(input)),
        ];
        let srqn = registry.create(call, Kind::XrcSrq, &uses, caps)?;
        self.0.insert((Kind::XrcSrq, srqn), queue);
        Ok(())
    }

    pub fn remove(&mut self, srq: Object) {
        self.0.remove(&srq);
    }

    /// Finds a queue whose ring or doorbell record overlaps `range`.
    pub fn holder(&self, range: &Range<u64>) -> Option<Object> {
        let overlaps = |srq: &IdleQueue| srq.ring.overlaps(range) || srq.record.overlaps(range);
        self.0
            .iter()
            .find_map(|(&object, srq)| overlaps(srq).then_some(object))
    }
}
