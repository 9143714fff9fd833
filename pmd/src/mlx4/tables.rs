//! The tables that INIT_HCA names, in the sizes of Linux's default profile.

use super::layout::setup::{Caps, InitHcaRest, STEER_UDP_AND_TCP};
use crate::error::Result;
use crate::icm::layout::{INIT_HCA, InitHca, Limits, Placed};
use crate::icm::{Command, Hca, MttTable, TableId, TableSpec, check_entry_sizes, lay_out};

const QPS: usize = 1 << 18;
const LOG_RESPONDERS_PER_QP: u8 = 4;
/// Enough for 128 GiB of 4 KiB pages.
const MTT_SEGMENTS: usize = 1 << 22;
/// The control MPT has a part of this many entries for each of QPs, SRQs, CQs and EQs.
const CONTROL_PART: usize = 1 << 24;
const PHYSICAL_EQS: usize = 1024;
const MAX_EQS: usize = 128;
/// As `log_count` of the event queues: the count is in `system_eqs` instead.
const EQS_BY_COUNT: u8 = 0x1f;

/// The tables that the driver's objects have entries in.
pub(super) struct Tables {
    pub qp: [TableId; 5],
    pub cq: [TableId; 2],
    pub mpt: TableId,
    pub mtt: TableId,
}

/// The smallest steering entry that holds as many queue pairs as a rule may have.
fn steering_entry(caps: &Caps) -> usize {
    (32 + 4 * usize::from(caps.qps_per_rule))
        .next_power_of_two()
        .max(128)
}

/// Backs firmware's part of each table with memory, and returns the INIT_HCA that names them.
pub(super) fn create(hca: &Hca, limits: &Limits, caps: &Caps) -> Result<(Tables, Command)> {
    check_entry_sizes(&*hca.function, limits)?;
    let eqs = match caps.system_eqs {
        0 => PHYSICAL_EQS,
        count => count.into(),
    };
    let [mut qp, mut aux, mut alt] = [limits.qpc_entry, limits.aux_entry, limits.alt_entry]
        .map(|entry| TableSpec::new(entry, QPS));
    let mut responder = TableSpec::new(
        usize::from(limits.first_entry) << LOG_RESPONDERS_PER_QP,
        QPS,
    );
    let mut srq = TableSpec::new(limits.srq_entry, 1 << 16);
    let mut cq = TableSpec::new(limits.cqc_entry, 1 << 16);
    let mut eq = TableSpec::new(limits.eqc_entry, eqs.next_power_of_two());
    let mut mpt = TableSpec::new(limits.mpt_entry, 1 << 19);
    let mut control = TableSpec::new(limits.last_entry, 4 * CONTROL_PART);
    let mut mtt = TableSpec::new(MttTable::SEGMENT, MTT_SEGMENTS);
    let mut steering = TableSpec::new(steering_entry(caps), 1 << 17);
    let all = &mut [
        &mut qp,
        &mut aux,
        &mut alt,
        &mut responder,
        &mut srq,
        &mut cq,
        &mut eq,
        &mut mpt,
        &mut control,
        &mut mtt,
        &mut steering,
    ];
    hca.open_icm(lay_out(all, 0), limits)?;

    let control_of = |part: usize, table: TableSpec| TableSpec {
        base: control.base + (part * CONTROL_PART * control.entry) as u64,
        count: table.count,
        ..control
    };
    let add = |table, log_reserved: u8| hca.add_table(table, 1 << log_reserved);
    for table in [srq, control_of(1, srq)] {
        add(table, limits.reserved_srqs)?;
    }
    for table in [eq, control_of(3, eq), steering] {
        hca.add_table(table, table.count)?;
    }
    let of_qps = |table| add(table, limits.reserved_qps);
    let tables = Tables {
        qp: [
            of_qps(qp)?,
            of_qps(aux)?,
            of_qps(alt)?,
            of_qps(responder)?,
            of_qps(control_of(0, qp))?,
        ],
        cq: [
            add(cq, limits.reserved_cqs)?,
            add(control_of(2, cq), limits.reserved_cqs)?,
        ],
        mpt: add(mpt, limits.reserved_mpts)?,
        mtt: hca.add_table(mtt, limits.reserved_segments())?,
    };

    let common = InitHca {
        check_port: true,
        qpc: qp.placed(),
        srqc: srq.placed(),
        cqc: cq.placed(),
        alt_base: alt.base,
        aux_base: aux.base,
        eqc: Placed {
            base: eq.base,
            log_count: match caps.system_eqs {
                0 => caps.log_max_eqs.min(MAX_EQS.ilog2() as u8),
                _ => EQS_BY_COUNT,
            },
        },
        responder: Placed {
            base: responder.base,
            log_count: LOG_RESPONDERS_PER_QP,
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
        cmpt_base: control.base,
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
