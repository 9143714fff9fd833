//! The profile: the tables in ICM that INIT_HCA gives to firmware, in the sizes that Linux uses by
//! default.

use super::layout::setup::{Caps, InitHcaRest, STEER_UDP_AND_TCP};
use crate::error::Result;
use crate::icm::layout::{DevCap, INIT_HCA, InitHca, MTT_SEGMENT, TableBase};
use crate::icm::{Command, Hca, IcmTable, TableLayout, assign_addresses, check_entry_sizes};

const QPS: usize = 1 << 18;
const LOG_RDMARC_PER_QP: u8 = 4;
/// Enough for 128 GiB of 4 KiB pages.
const MTT_SEGMENTS: usize = 1 << 22;
/// The control MPT (cMPT) has a part of this many entries for each of QPs, SRQs, CQs and EQs, in
/// that order.
const CMPT_ENTRIES_PER_TYPE: usize = 1 << 24;
/// With the 1 KiB entries of real firmware this is 128 MiB, all of it mapped from the start. The
/// driver needs far fewer rules, but Linux asks for this many even in its low-memory profile, so
/// nothing shows that firmware steers with fewer.
const STEERING_ENTRIES: usize = 1 << 17;
const PHYSICAL_EQS: usize = 1024;
const MAX_EQS: usize = 128;
/// This `log_count` of the EQ table tells firmware to take the count from `system_eqs` instead.
const EQS_BY_COUNT: u8 = 0x1f;

/// The tables that the driver's objects have entries in.
pub(super) struct Tables {
    /// A QP has an entry in each of QPC, AUXC, ALTC, RDMARC and cMPT.
    pub qp: [IcmTable; 5],
    /// A CQ has an entry in CQC and in cMPT.
    pub cq: [IcmTable; 2],
    pub mpt: IcmTable,
    pub mtt: IcmTable,
}

/// The smallest steering entry that holds as many queue pairs as a rule may have.
fn steering_entry(caps: &Caps) -> usize {
    (32 + 4 * usize::from(caps.qps_per_rule))
        .next_power_of_two()
        .max(128)
}

/// Log2 of how many EQs to ask for, from firmware that does not report `system_eqs`.
pub(super) fn log_eqs(caps: &Caps) -> u8 {
    caps.log_max_eqs.min(MAX_EQS.ilog2() as u8)
}

/// Places the tables, maps the entries that firmware reserves, and builds INIT_HCA.
pub(super) fn create(hca: &Hca, limits: &DevCap, caps: &Caps) -> Result<(Tables, Command)> {
    check_entry_sizes(&*hca.function, limits)?;
    let eqs = match caps.system_eqs {
        0 => PHYSICAL_EQS,
        count => count.into(),
    };
    let [mut qp, mut aux, mut alt] = [limits.qpc_entry, limits.aux_entry, limits.alt_entry]
        .map(|entry| TableLayout::new(entry, QPS));
    let mut rdmarc = TableLayout::new(
        usize::from(limits.rdmarc_or_eec_entry) << LOG_RDMARC_PER_QP,
        QPS,
    );
    let mut srq = TableLayout::new(limits.srq_entry, 1 << 16);
    let mut cq = TableLayout::new(limits.cqc_entry, 1 << 16);
    let mut eq = TableLayout::new(limits.eqc_entry, eqs.next_power_of_two());
    let mut mpt = TableLayout::new(limits.mpt_entry, 1 << 19);
    let mut cmpt = TableLayout::new(limits.cmpt_or_uar_scratch_entry, 4 * CMPT_ENTRIES_PER_TYPE);
    let mut mtt = TableLayout::new(MTT_SEGMENT, MTT_SEGMENTS);
    let mut steering = TableLayout::new(steering_entry(caps), STEERING_ENTRIES).in_large_chunks();
    let all = &mut [
        &mut qp,
        &mut aux,
        &mut alt,
        &mut rdmarc,
        &mut srq,
        &mut cq,
        &mut eq,
        &mut mpt,
        &mut cmpt,
        &mut mtt,
        &mut steering,
    ];
    hca.init_icm(assign_addresses(all, 0), limits)?;

    let cmpt_for = |part: usize, table: TableLayout| TableLayout {
        base: cmpt.base + (part * CMPT_ENTRIES_PER_TYPE * cmpt.entry) as u64,
        count: table.count,
        ..cmpt
    };
    let add = |table, log_reserved: u8| hca.add_table(table, 1 << log_reserved);
    for table in [srq, cmpt_for(1, srq)] {
        add(table, limits.reserved_srqs)?;
    }
    for table in [eq, cmpt_for(3, eq), steering] {
        hca.add_table(table, table.count)?;
    }
    let add_qp_table = |table| add(table, limits.reserved_qps);
    let tables = Tables {
        qp: [
            add_qp_table(qp)?,
            add_qp_table(aux)?,
            add_qp_table(alt)?,
            add_qp_table(rdmarc)?,
            add_qp_table(cmpt_for(0, qp))?,
        ],
        cq: [
            add(cq, limits.reserved_cqs)?,
            add(cmpt_for(2, cq), limits.reserved_cqs)?,
        ],
        mpt: add(mpt, limits.reserved_mpts)?,
        mtt: hca.add_table(mtt, limits.reserved_mtt_segments())?,
    };

    let common = InitHca {
        check_port: true,
        qpc: qp.base_field(),
        srqc: srq.base_field(),
        cqc: cq.base_field(),
        alt_base: alt.base,
        aux_base: aux.base,
        eqc: TableBase {
            base: eq.base,
            log_count: match caps.system_eqs {
                0 => log_eqs(caps),
                _ => EQS_BY_COUNT,
            },
        },
        rdmarc: TableBase {
            base: rdmarc.base,
            log_count: LOG_RDMARC_PER_QP,
        },
        mpt_base: mpt.base,
        log_mpts: mpt.log_count(),
        mtt_base: mtt.base,
        log_uars: limits.uars().ilog2() as u8,
    };
    let rest = InitHcaRest {
        version: 2,
        log_cache_line: 2,
        set_cache_line: true,
        rss_fragments: caps.rss_fragments,
        flow_steering: true,
        counters: caps.counters,
        ipoib_csum: limits.ipoib_csum,
        system_eqs: caps.system_eqs,
        cmpt_base: cmpt.base,
        steering_base: steering.base,
        log_steering_entry: steering.entry.ilog2() as u8,
        log_steering_table: steering.log_count(),
        steer_ethernet: STEER_UDP_AND_TCP,
        ethernet_addresses: 8,
        steer_ipoib: STEER_UDP_AND_TCP,
        ipoib_addresses: 8,
    };
    Ok((tables, Command::new(INIT_HCA).with(&common).with(&rest)))
}
