//! The profile: the tables that INIT_HCA gives to firmware, in the sizes that Linux uses by
//! default.

use super::Mode;
use super::layout::InitHcaRest;
use crate::error::Result;
use crate::icm::layout::{DevCap, INIT_HCA, InitHca, MTT_SEGMENT, PAGE, TableBase};
use crate::icm::{Command, Hca, TableLayout, assign_addresses, check_entry_sizes};

const QPS: usize = 1 << 16;
const TAVOR_MPT_ENTRY: u16 = 0x40;

pub(super) struct Tables {
    qp: TableLayout,
    extended_qp: TableLayout,
    ee: TableLayout,
    extended_ee: TableLayout,
    srq: TableLayout,
    cq: TableLayout,
    eq: TableLayout,
    rdb: TableLayout,
    multicast: TableLayout,
    uar_scratch: TableLayout,
    uar_context: TableLayout,
    pub mpt: TableLayout,
    pub mtt: TableLayout,
}

impl Tables {
    /// Places the tables from `start` on. Also returns how many bytes they take.
    pub fn new(limits: &DevCap, mode: Mode, start: u64) -> (Tables, u64) {
        let arbel = mode == Mode::Arbel;
        let srqs = if limits.srq { 1 << limits.max_srqs } else { 0 };
        let mut tables = Tables {
            qp: TableLayout::new(limits.qpc_entry, QPS),
            extended_qp: TableLayout::new(limits.alt_entry, QPS),
            ee: TableLayout::new(limits.rdmarc_or_eec_entry, 0),
            extended_ee: TableLayout::new(limits.aux_entry, 0),
            srq: TableLayout::new(limits.srq_entry, srqs),
            cq: TableLayout::new(limits.cqc_entry, 1 << 16),
            eq: TableLayout::new(limits.eqc_entry, 32),
            rdb: TableLayout::new(0x20u16, 4 * QPS),
            multicast: TableLayout::new(0x100u16, 1 << 13),
            uar_scratch: TableLayout::new(limits.cmpt_or_uar_scratch_entry, limits.uars()),
            uar_context: TableLayout::new(1usize << 18, if arbel { limits.uars() } else { 0 }),
            mpt: TableLayout::new(
                if arbel {
                    limits.mpt_entry
                } else {
                    TAVOR_MPT_ENTRY
                },
                1 << 17,
            ),
            mtt: TableLayout::new(MTT_SEGMENT, 1 << 20),
        };
        let all = &mut [
            &mut tables.qp,
            &mut tables.extended_qp,
            &mut tables.ee,
            &mut tables.extended_ee,
            &mut tables.srq,
            &mut tables.cq,
            &mut tables.eq,
            &mut tables.rdb,
            &mut tables.multicast,
            &mut tables.uar_scratch,
            &mut tables.uar_context,
            &mut tables.mpt,
            &mut tables.mtt,
        ];
        let size = assign_addresses(all, start);
        (tables, size)
    }

    /// Maps firmware's reserved entries in the tables that this driver does not otherwise use.
    pub fn map_reserved_entries(&self, hca: &Hca, limits: &DevCap) -> Result<()> {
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
            qpc: self.qp.base_field(),
            srqc: self.srq.base_field(),
            cqc: self.cq.base_field(),
            alt_base: self.extended_qp.base,
            aux_base: self.extended_ee.base,
            eqc: self.eq.base_field(),
            rdmarc: TableBase {
                base: self.rdb.base,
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
