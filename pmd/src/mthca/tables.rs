//! The tables that INIT_HCA names, in the sizes of Linux's default profile.

use super::Mode;
use super::layout::InitHcaRest;
use crate::error::Result;
use crate::icm::layout::{INIT_HCA, InitHca, Limits, PAGE, Placed};
use crate::icm::{Command, Hca, MttTable, TableSpec, check_entry_sizes, lay_out};

const QPS: usize = 1 << 16;
const TAVOR_MPT_ENTRY: u16 = 0x40;

pub(super) struct Tables {
    qp: TableSpec,
    extended_qp: TableSpec,
    ee: TableSpec,
    extended_ee: TableSpec,
    srq: TableSpec,
    cq: TableSpec,
    eq: TableSpec,
    responder: TableSpec,
    multicast: TableSpec,
    uar_scratch: TableSpec,
    uar_context: TableSpec,
    pub mpt: TableSpec,
    pub mtt: TableSpec,
}

impl Tables {
    /// Lays the tables out from `start` on, and tells how many bytes they take.
    pub fn new(limits: &Limits, mode: Mode, start: u64) -> (Tables, u64) {
        let arbel = mode == Mode::Arbel;
        let srqs = if limits.srq { 1 << limits.max_srqs } else { 0 };
        let mut t = Tables {
            qp: TableSpec::new(limits.qpc_entry, QPS),
            extended_qp: TableSpec::new(limits.alt_entry, QPS),
            ee: TableSpec::new(limits.first_entry, 0),
            extended_ee: TableSpec::new(limits.aux_entry, 0),
            srq: TableSpec::new(limits.srq_entry, srqs),
            cq: TableSpec::new(limits.cqc_entry, 1 << 16),
            eq: TableSpec::new(limits.eqc_entry, 32),
            responder: TableSpec::new(0x20u16, 4 * QPS),
            multicast: TableSpec::new(0x100u16, 1 << 13),
            uar_scratch: TableSpec::new(limits.last_entry, limits.uars()),
            uar_context: TableSpec::new(1usize << 18, if arbel { limits.uars() } else { 0 }),
            mpt: TableSpec::new(
                if arbel {
                    limits.mpt_entry
                } else {
                    TAVOR_MPT_ENTRY
                },
                1 << 17,
            ),
            mtt: TableSpec::new(MttTable::SEGMENT, 1 << 20),
        };
        let all = &mut [
            &mut t.qp,
            &mut t.extended_qp,
            &mut t.ee,
            &mut t.extended_ee,
            &mut t.srq,
            &mut t.cq,
            &mut t.eq,
            &mut t.responder,
            &mut t.multicast,
            &mut t.uar_scratch,
            &mut t.uar_context,
            &mut t.mpt,
            &mut t.mtt,
        ];
        let size = lay_out(all, start);
        (t, size)
    }

    /// Backs what firmware uses of the tables that this driver puts nothing in.
    pub fn map_firmwares_entries(&self, hca: &Hca, limits: &Limits) -> Result<()> {
        check_entry_sizes(&*hca.function, limits)?;
        let srqs = if limits.srq {
            1 << limits.reserved_srqs
        } else {
            0
        };
        for (table, entries) in [
            (self.eq, self.eq.count),
            (self.qp, 1 << limits.reserved_qps),
            (self.extended_qp, 1 << limits.reserved_qps),
            (self.cq, 1 << limits.reserved_cqs),
            (self.srq, srqs),
            (self.multicast, self.multicast.count),
        ] {
            hca.add_table(table, entries)?;
        }
        Ok(())
    }

    pub fn init_hca(&self, mode: Mode) -> Command {
        let arbel = mode == Mode::Arbel;
        let common = InitHca {
            check_port: true,
            qpc: self.qp.placed(),
            srqc: self.srq.placed(),
            cqc: self.cq.placed(),
            alt_base: self.extended_qp.base,
            aux_base: self.extended_ee.base,
            eqc: self.eq.placed(),
            responder: Placed {
                base: self.responder.base,
                log_count: 0,
            },
            mpt_base: self.mpt.base,
            log_mpts: self.mpt.log_count(),
            mtt_base: self.mtt.base,
            log_uars: self.uar_context.log_count(),
        };
        let rest = InitHcaRest {
            eec_base: self.ee.base,
            mc_base: self.multicast.base,
            log_mc_entry: self.multicast.entry.ilog2() as u16,
            mc_hash_size: (self.multicast.count / 2) as u16,
            log_mc_table: self.multicast.log_count(),
            log_uarc_pages: if arbel {
                (self.uar_context.entry / PAGE).ilog2() as u8
            } else {
                0
            },
            uar_scratch: self.uar_scratch.base,
            uarc_base: if arbel { self.uar_context.base } else { 0 },
        };
        Command::new(INIT_HCA).with(&common).with(&rest)
    }
}
