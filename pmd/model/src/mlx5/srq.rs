//! Shared receive queues (RMPs and XRC SRQs) and XRC domains, which Linux's `mlx5_ib` creates when
//! it starts. The model checks them and tracks their memory, but delivers nothing to them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure, not_modelled};
use super::layout::{create_rmp_in, create_xrc_srq_in, general, wq};
use super::registry::{ObjectId, ObjectType, Registry};
use super::ring::{DoorbellRecord, LOG_DS_SIZE, Ring};
use super::work_queue::State;

const LINKED_LIST: u32 = 0;
/// The smallest WQE has a link to the next WQE and one data segment.
const LOG_MIN_WQE_SIZE: u32 = 5;

/// The memory of a shared receive queue.
pub struct Srq {
    ring: Ring,
    doorbell_record: DoorbellRecord,
}

/// The RMPs and XRC SRQs of a function.
#[derive(Default)]
pub struct SrqTable(BTreeMap<ObjectId, Srq>);

fn parse_srq(
    cmd: &Command,
    [log_size, log_stride, log_page]: [u32; 3],
    doorbell_record: u64,
    caps: &Caps,
) -> CommandResult<Srq> {
    ensure!(
        log_size <= caps.general(general::log_max_srq_sz),
        BadParameter,
        "2^{log_size} entries are too many"
    );
    ensure!(
        log_stride >= LOG_MIN_WQE_SIZE && 1 << log_stride <= caps.general(general::max_wqe_sz_rq),
        BadParameter,
        "a shared queue cannot have requests of 2^{log_stride} bytes"
    );
    ensure!(log_page < 32, BadParameter, "log_page_size is {log_page}");
    Ok(Srq {
        ring: Ring::new(cmd, log_size, log_stride, log_page)?,
        doorbell_record: DoorbellRecord::new(cmd, doorbell_record)?,
    })
}

pub fn alloc_xrcd(cmd: &mut Command, caps: &Caps, registry: &mut Registry) -> CommandResult {
    ensure!(caps.has(general::xrc), BadOpcode, "this card has no XRC");
    registry.create(cmd, ObjectType::Xrcd, &[], caps).map(drop)
}

impl SrqTable {
    pub fn create_rmp(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
    ) -> CommandResult {
        let ring = &cmd.input[create_rmp_in::ring..];
        ensure!(
            create_rmp_in::state.get(cmd.input) == State::Ready as u32,
            BadParameter,
            "an RMP is created in the ready state"
        );
        ensure!(
            wq::wq_type.get(ring) == LINKED_LIST,
            BadParameter,
            "an RMP is a linked list"
        );
        let placements = [wq::page_offset, wq::wq_umem_valid, wq::dbr_umem_valid];
        if placements.iter().any(|field| field.is_set(ring)) {
            return Err(not_modelled("an RMP at a page offset or in a UMEM".into()));
        }
        let shape =
            [wq::log_wq_sz, wq::log_wq_stride, wq::log_wq_pg_sz].map(|field| field.get(ring));
        let queue = parse_srq(cmd, shape, wq::dbr_addr.get64(ring), caps)?;
        let rmpn = registry.create(
            cmd,
            ObjectType::Rmp,
            &[(ObjectType::Pd, wq::pd.get(ring))],
            caps,
        )?;
        self.0.insert((ObjectType::Rmp, rmpn), queue);
        Ok(())
    }

    pub fn create_xrc_srq(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
    ) -> CommandResult {
        use create_xrc_srq_in as srq;
        let input = cmd.input;
        let shape = [
            srq::log_xrc_srq_size.get(input),
            srq::log_rq_stride.get(input) + LOG_DS_SIZE,
            srq::log_page_size.get(input),
        ];
        let queue = parse_srq(cmd, shape, srq::db_record_addr.get64(input), caps)?;
        let dependencies = [
            (ObjectType::Pd, srq::pd.get(input)),
            (ObjectType::Cq, srq::cqn.get(input)),
            (ObjectType::Xrcd, srq::xrcd.get(input)),
        ];
        let srqn = registry.create(cmd, ObjectType::XrcSrq, &dependencies, caps)?;
        self.0.insert((ObjectType::XrcSrq, srqn), queue);
        Ok(())
    }

    pub fn remove(&mut self, srq: ObjectId) {
        self.0.remove(&srq);
    }

    /// Finds a queue whose ring or doorbell record overlaps `range`.
    pub fn dma_user(&self, range: &Range<u64>) -> Option<ObjectId> {
        let overlaps = |srq: &Srq| srq.ring.overlaps(range) || srq.doorbell_record.overlaps(range);
        self.0
            .iter()
            .find_map(|(&object, srq)| overlaps(srq).then_some(object))
    }
}
