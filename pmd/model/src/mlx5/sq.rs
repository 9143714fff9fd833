//! Send queues: their commands and their doorbells.

use super::caps::{Caps, INLINE_BY_VPORT};
use super::command::{Command, CommandResult, ensure, not_modelled};
use super::layout::{
    control_segment, create_sq_in, ethernet, general, modify_sq_in, object, sqc, wq,
};
use super::registry::{ObjectId, ObjectType, Registry, object_name};
use super::table::ObjectTable;
use super::tis::TisTable;
use super::work_queue::{State, WorkQueue, parse_work_queue};
use crate::iommu::dma::Dma;

const CYCLIC: u32 = 1;
pub const WQEBB: usize = 64;
pub const DS_SIZE: usize = 16;
/// The count of a request's segments has six bits.
pub const MAX_DS: usize = 63;

pub struct Sq {
    pub queue: WorkQueue,
    /// An SQ, or the QP that it is part of.
    pub kind: ObjectType,
    pub sqn: u32,
    pub uar: u32,
    /// That of its TIS. A queue without one cannot send frames.
    pub transport_domain: Option<u32>,
    pub tisn: Option<u32>,
    pub reg_umr: bool,
    /// Linux rings such a queue through the fast-path registers only.
    pub latency_sensitive: bool,
    pub unfenced: UnfencedKeys,
    /// The end of the last request that a completion has covered.
    pub completed: u16,
    /// Where a multi-packet request that waits for the wire goes on, and its frames so far.
    pub mpw_resume: Option<(usize, u64)>,
    /// Where in the BAR a BlueFlame copy that began with its last doorbell would go on.
    pub blueflame_offset: u64,
    /// The request being executed.
    pub wqe: [u8; (MAX_DS + 1) * DS_SIZE],
}

/// The SQs of a function, by SQN.
pub type SqTable = ObjectTable<Box<Sq>>;

/// The blocks that a request takes. One that claims no segment still takes its first.
pub fn wqebbs(control: &[u8]) -> u16 {
    (control_segment::ds.get(control) as usize & MAX_DS)
        .div_ceil(WQEBB / DS_SIZE)
        .max(1) as u16
}

impl Sq {
    pub fn new(
        queue: WorkQueue,
        (kind, sqn): ObjectId,
        uar: u32,
        transport_domain: Option<u32>,
        reg_umr: bool,
    ) -> Sq {
        Sq {
            queue,
            kind,
            sqn,
            uar,
            transport_domain,
            tisn: None,
            reg_umr,
            latency_sensitive: false,
            unfenced: UnfencedKeys::default(),
            completed: 0,
            mpw_resume: None,
            blueflame_offset: 0,
            wqe: [0; _],
        }
    }

    pub fn name(&self) -> String {
        object_name((self.kind, self.sqn))
    }

    /// The queue was reset.
    pub fn discard_wqes(&mut self) {
        (self.completed, self.mpw_resume) = (0, None);
        self.unfenced = UnfencedKeys::default();
    }

    /// Opens the queue up to the end of the request that `doorbell` starts.
    pub fn ring_doorbell(&mut self, dma: Dma, doorbell: &[u8]) -> Result<(), String> {
        let queue = &mut self.queue;
        if queue.state == State::Reset {
            return Err(
                "a doorbell was rung in the reset state, or before the queue was ready".into(),
            );
        }
        let index = control_segment::index.get(doorbell) as u16;
        let end = index.wrapping_add(wqebbs(doorbell));
        if end == queue.producer {
            return Ok(());
        }
        let ahead = |counter: u16| u32::from(counter.wrapping_sub(self.completed));
        let size = queue.ring.entries();
        if ahead(end) > size || ahead(end) < ahead(queue.producer) {
            return Err(format!(
                "the doorbell names block {index}, but the ring has {size} and completions reach only {}",
                self.completed
            ));
        }
        let recorded = dma
            .load_acquire(queue.doorbell_record.0 + 4)
            .map_err(|error| error.to_string())? as u16;
        if ahead(recorded) < ahead(end) || ahead(recorded) > size {
            return Err(format!(
                "the doorbell's request ends at block {end}, but the record says {recorded}"
            ));
        }
        let mut posted = [0; 8];
        dma.read(queue.ring.entry(index.into()), &mut posted)
            .map_err(|error| error.to_string())?;
        if posted != doorbell {
            return Err(format!(
                "the doorbell differs from the start of the request at block {index}"
            ));
        }
        queue.producer = end;
        Ok(())
    }
}

/// The keys that a queue has changed, and that its later requests may not count on without a fence.
#[derive(Default)]
pub struct UnfencedKeys(Vec<(u32, Option<u16>)>);

impl UnfencedKeys {
    pub fn add(&mut self, key: u32) {
        self.0.retain(|&(index, _)| index != key >> 8);
        self.0.push((key >> 8, None));
    }

    /// A completion was written. Whatever is posted from `producer` on may have waited for it.
    #[inline]
    pub fn completed(&mut self, producer: u16) {
        for (_, safe_from) in &mut self.0 {
            safe_from.get_or_insert(producer);
        }
    }

    /// The request at `index` starts.
    #[inline]
    pub fn reach(&mut self, index: u16, fenced: bool) {
        self.0
            .retain(|&(_, safe_from)| !fenced && safe_from != Some(index));
    }

    #[inline]
    pub fn contains(&self, key: u32) -> bool {
        self.0.iter().any(|&(index, _)| index == key >> 8)
    }
}

impl SqTable {
    pub fn create(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
        tises: &TisTable,
    ) -> CommandResult {
        let context = &cmd.input[create_sq_in::ctx..];
        let ring = &context[sqc::ring..];
        ensure!(
            wq::wq_type.get(ring) == CYCLIC,
            BadParameter,
            "a send queue is cyclic"
        );
        ensure!(
            wq::log_wq_stride.get(ring) == WQEBB.ilog2(),
            BadParameter,
            "a send queue's stride is 64 bytes"
        );
        ensure!(
            sqc::tis_lst_sz.get(context) <= 1,
            BadParameter,
            "a send queue has at most one TIS"
        );
        let tis = sqc::tis_lst_sz
            .is_set(context)
            .then(|| sqc::tis_num_0.get(context));
        if tis.is_some() && caps.ethernet(ethernet::wqe_inline_mode) == INLINE_BY_VPORT {
            ensure!(
                sqc::min_wqe_inline_mode.is_set(context),
                BadParameter,
                "min_wqe_inline_mode is below the vport's, which is L2"
            );
        }
        let reg_umr = sqc::reg_umr.is_set(context);
        ensure!(
            !reg_umr || caps.ethernet(ethernet::reg_umr_sq) != 0,
            BadParameter,
            "this card's send queues take no UMR"
        );
        let queue = parse_work_queue(cmd, general::sq_ts_format, caps)?;
        let uar = wq::uar_page.get(ring);
        let mut dependencies = vec![
            (ObjectType::Cq, queue.cqn),
            (ObjectType::Pd, queue.key_scope.pd),
            (ObjectType::Uar, uar),
        ];
        dependencies.extend(tis.map(|tisn| (ObjectType::Tis, tisn)));
        let sqn = registry.create(cmd, ObjectType::Sq, &dependencies, caps)?;
        let transport_domain = tis.and_then(|tisn| Some(tises.get(tisn)?.transport_domain));
        let sq = Sq {
            tisn: tis,
            ..Sq::new(queue, (ObjectType::Sq, sqn), uar, transport_domain, reg_umr)
        };
        self.insert(sqn, Box::new(sq));
        Ok(())
    }

    pub fn modify(&mut self, cmd: &mut Command) -> CommandResult {
        let sq = self.require_mut(ObjectType::Sq, modify_sq_in::sqn.get(cmd.input))?;
        let selected = modify_sq_in::modify_bitmask.get64(cmd.input);
        if selected != 0 {
            return Err(not_modelled(format!("fields {selected:#x}")));
        }
        if sq
            .queue
            .transition(cmd, modify_sq_in::sq_state.get(cmd.input))?
        {
            sq.discard_wqes();
        }
        Ok(())
    }

    pub fn query(&mut self, cmd: &mut Command) -> CommandResult {
        self.require_mut(ObjectType::Sq, object::id.get(cmd.input))?
            .queue
            .query(cmd);
        Ok(())
    }

    /// A BlueFlame copy that arrives in pieces is only a doorbell: the request is read from the
    /// ring. Linux tests for write combining by just that.
    pub fn continue_blueflame_copy(&mut self, offset: u64) -> bool {
        let mut queues = self.values_mut();
        let copying_sq = queues.find(|sq| sq.blueflame_offset == offset);
        copying_sq.map(|sq| sq.blueflame_offset += 8).is_some()
    }
}
