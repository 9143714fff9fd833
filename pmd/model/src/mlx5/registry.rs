//! Object numbers, and which object depends on which.

use std::collections::{BTreeMap, BTreeSet};

use super::caps::Caps;
use super::command::{Call, Outcome, Status, declined, ensure, violation};
use super::layout::{general, object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Uar,
    Pd,
    Td,
    Eq,
    Cq,
    Mkey,
    Sq,
    Rq,
    Qp,
    Xrcd,
    Rmp,
    XrcSrq,
    Rqt,
    Tir,
    Tis,
    QCounter,
    FlowTable,
    FlowGroup,
    FlowEntry,
    FlowCounter,
    SwIcm,
    UserContext,
    Umem,
}

impl Kind {
    /// The name and first number. The numbers differ so that a mixed-up one is caught.
    const fn describe(self) -> (&'static str, u32) {
        match self {
            Kind::Uar => ("UAR", 0x10),
            Kind::Pd => ("PD", 0x140),
            Kind::Td => ("transport domain", 0x180),
            Kind::Eq => ("EQ", 0x10),
            Kind::Cq => ("CQ", 0x400),
            Kind::Mkey => ("mkey", 0x1000),
            Kind::Sq => ("SQ", 0x800),
            Kind::Rq => ("RQ", 0xc00),
            Kind::Qp => ("QP", 0x680),
            Kind::Xrcd => ("XRC domain", 0x120),
            Kind::Rmp => ("RMP", 0x240),
            Kind::XrcSrq => ("XRC SRQ", 0x80_0000),
            Kind::Rqt => ("RQT", 0x1c0),
            Kind::Tir => ("TIR", 0x200),
            Kind::Tis => ("TIS", 0x280),
            Kind::QCounter => ("queue counter", 1),
            Kind::FlowTable => ("flow table", 0x300),
            Kind::FlowGroup => ("flow group", 0x380),
            Kind::FlowEntry => ("flow entry", 0),
            Kind::FlowCounter => ("flow counter", 0x600),
            Kind::SwIcm => ("SW_ICM object", 0x700),
            Kind::UserContext => ("user context", 0x40),
            Kind::Umem => ("UMEM", 0x780),
        }
    }
}

pub type Object = (Kind, u32);

pub fn object_name((kind, id): Object) -> String {
    format!("{} {id:#x}", kind.describe().0)
}

struct Record {
    uses: Vec<Object>,
    users: usize,
}

#[derive(Default)]
pub struct Registry {
    records: BTreeMap<Object, Record>,
    /// Numbers that were released, for reuse.
    free: BTreeSet<Object>,
}

impl Registry {
    pub fn contains(&self, object: Object) -> bool {
        self.records.contains_key(&object)
    }

    pub fn require(&self, object: Object) -> Outcome {
        ensure!(
            self.contains(object),
            BadResource,
            "there is no {}",
            object_name(object)
        );
        Ok(())
    }

    /// Numbers a new object that keeps `uses` alive, unless `limit` of its kind exist.
    pub fn allocate(&mut self, kind: Kind, uses: &[Object], limit: u64) -> Outcome<u32> {
        uses.iter().try_for_each(|&used| self.require(used))?;
        let first = kind.describe().1;
        let all = (kind, 0)..=(kind, u32::MAX);
        let reused = self.free.range(all.clone()).next().map(|&(_, id)| id);
        let fresh = self
            .records
            .range(all)
            .next_back()
            .map_or(first, |(&(_, id), _)| id + 1);
        let id = reused.unwrap_or(fresh);
        if u64::from(id - first) >= limit {
            return Err(declined(Status::LimitExceeded));
        }
        self.free.remove(&(kind, id));
        self.records.insert(
            (kind, id),
            Record {
                uses: Vec::new(),
                users: 0,
            },
        );
        self.relink((kind, id), uses).map(|()| id)
    }

    /// Replaces what an object depends on.
    pub fn relink(&mut self, object: Object, uses: &[Object]) -> Outcome {
        uses.iter().try_for_each(|&used| self.require(used))?;
        let record = self.records.get_mut(&object);
        let before = record.map(|record| std::mem::replace(&mut record.uses, uses.to_vec()));
        for &used in uses {
            self.records
                .entry(used)
                .and_modify(|record| record.users += 1);
        }
        for used in before.unwrap_or_default() {
            self.records
                .entry(used)
                .and_modify(|record| record.users -= 1);
        }
        Ok(())
    }

    pub fn destroy(&mut self, object: Object) -> Outcome {
        self.require(object)?;
        if self.records[&object].users != 0
            && let Some((&user, _)) = self
                .records
                .iter()
                .find(|(_, record)| record.uses.contains(&object))
        {
            return Err(violation(
                Status::ResourceBusy,
                format!("{} is in use by {}", object_name(object), object_name(user)),
            ));
        }
        self.relink(object, &[])?;
        self.records.remove(&object);
        self.free.insert(object);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.records.keys().copied().map(object_name)
    }

    /// Numbers a new object and puts the number in the reply.
    pub fn create(
        &mut self,
        call: &mut Call,
        kind: Kind,
        uses: &[Object],
        caps: &Caps,
    ) -> Outcome<u32> {
        let power = |field| 1u64 << caps.general(field);
        let first = u64::from(kind.describe().1);
        let limit = match kind {
            Kind::Uar => (caps.bar_size() >> caps.log_uar_spacing()).saturating_sub(first),
            Kind::Pd => power(general::log_max_pd),
            Kind::Td => power(general::log_max_transport_domain),
            Kind::Eq => power(general::log_max_eq).min(256 - first),
            Kind::Cq => power(general::log_max_cq),
            Kind::Mkey => power(general::log_max_mkey),
            Kind::Sq => power(general::log_max_sq),
            Kind::Rq => power(general::log_max_rq),
            // A doorbell names a QP or an SQ by its number alone.
            Kind::Qp => power(general::log_max_qp).min(u64::from(Kind::Sq.describe().1) - first),
            Kind::Xrcd => power(general::log_max_xrcd),
            Kind::Rmp => power(general::log_max_rmp),
            Kind::XrcSrq => power(general::log_max_srq),
            Kind::Rqt => power(general::log_max_rqt),
            Kind::Tir => power(general::log_max_tir),
            Kind::Tis => power(general::log_max_tis),
            Kind::QCounter => caps.general(general::max_qp_cnt).min(255).into(),
            Kind::FlowTable | Kind::FlowGroup | Kind::FlowEntry => u64::MAX,
            Kind::FlowCounter => caps.general(general::max_flow_counter_15_0).into(),
            Kind::SwIcm => u64::MAX,
            Kind::UserContext => power(general::log_max_uctx).min(0xffff - first),
            Kind::Umem => power(general::log_max_umem),
        };
        let id = self.allocate(kind, uses, limit.min((1 << 24) - first))?;
        object::id.set(call.output, id);
        Ok(id)
    }
}
