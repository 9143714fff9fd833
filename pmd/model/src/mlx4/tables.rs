//! The parameters of INIT_HCA: where the driver put each context table in ICM, and which modes it
//! chose.

use std::fmt;
use std::ops::Range;

use super::caps::{self, Limits};
use crate::icm::PAGE;
use crate::icm::command::{CommandResult, ensure, not_modelled};
use crate::icm::mpt_table::MptGeometry;
use crate::icm::mtt::{self, Mtt};
use crate::icm::space::Icm;
use crate::iommu::dma::Dma;
use crate::layout::{be64, layout};
use crate::range::{overlap, range_at};

const SPECIAL_QPS: u32 = 8;

layout! {
    init_hca[0x200] {
        version @ 0x00[31:24],
        managed_steering @ 0x14[6],
        big_endian @ 0x14[1],
        wide_cqes @ 0x58[30],
        wide_eqes @ 0x58[29],
        strides @ 0x58[7:0],
        system_eqs @ 0x88[15:0],
        unicast_steering @ 0xd8[27],
        log_mpts @ 0xf8[5:0],
        log_uars @ 0x128[15:8],
        log_uar_page @ 0x128[7:0],
    };
    /// The parameters of the steering table. Each steering mode has them at an offset of its own.
    steering[0x1c] {
        base @ 0x00[63:0],
        log_entry @ 0x10[7:0],
        log_buckets @ 0x14[7:0],
        log_count @ 0x18[7:0],
    };
}

pub const SIZE: usize = init_hca::SIZE;
/// The offsets of the tables' base addresses. Most have log2 of the table's size in their last
/// byte.
const QPC: usize = 0x30;
const SRQC: usize = 0x48;
const CQC: usize = 0x50;
const ALTC: usize = 0x60;
const AUXC: usize = 0x70;
const EQC: usize = 0x80;
const RDMARC: usize = 0x90;
const GROUPS: usize = 0xc0;
const DMPT: usize = 0xf0;
const MTT: usize = 0x100;
const CMPT: usize = 0x108;
const RULES: usize = 0x1d0;
/// The cMPT has one part of 2^24 entries for each of QPs, SRQs, CQs and EQs.
const CMPT_PART: u64 = caps::CMPT_ENTRY << 24;
/// The first UAR page for queues, unless QUERY_FUNC gives it. The pages below it hold the EQ
/// doorbells.
const FIRST_UAR: u32 = 128;
/// This size of the EQ table says that the driver gives the count in `system_eqs`, and learns its own
/// EQs and UAR pages from QUERY_FUNC.
const EQS_BY_COUNT: u32 = 0x1f;

/// An EQ, CQ or QP, with its number.
#[derive(Clone, Copy)]
pub enum Object {
    Eq(u32),
    Cq(u32),
    Qp(u32),
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Object::Eq(number) => write!(f, "EQ {number:#x}"),
            Object::Cq(number) => write!(f, "CQ {number:#x}"),
            Object::Qp(number) => write!(f, "QP {number:#x}"),
        }
    }
}

/// One context table in ICM.
#[derive(Clone, Copy)]
pub struct Table {
    name: &'static str,
    base: u64,
    pub entry: u64,
    pub count: u32,
    /// How many entries at the start belong to firmware. They must stay mapped while the HCA is
    /// open.
    reserved: u32,
}

impl Table {
    fn new(name: &'static str, base: u64, log_count: u32, limits: Limits) -> CommandResult<Table> {
        ensure!(
            (limits.log_reserved..=limits.log_max).contains(&log_count),
            BadParameter,
            "the {name} cannot have 2^{log_count} entries"
        );
        Ok(Table {
            name,
            base,
            entry: limits.entry,
            count: 1 << log_count,
            reserved: 1 << limits.log_reserved,
        })
    }

    /// Returns another table with an entry for each of the same objects.
    fn with_base(self, name: &'static str, base: u64, entry: u64) -> Table {
        Table {
            name,
            base,
            entry,
            ..self
        }
    }

    /// Returns the ICM addresses of the first `count` entries.
    fn first(&self, count: u32) -> Range<u64> {
        range_at(self.base, u64::from(count) * self.entry)
    }

    /// Returns the ICM addresses of one entry.
    pub fn entry_range(&self, index: u32) -> Range<u64> {
        range_at(self.first(index).end, self.entry)
    }
}

pub struct Tables {
    /// The input mailbox of INIT_HCA, which QUERY_HCA returns.
    pub parameters: Vec<u8>,
    qp: [Table; 5],
    srq: [Table; 2],
    cq: [Table; 2],
    eq: [Table; 2],
    mpt: Table,
    /// Only the reserved part of the MTT, because INIT_HCA does not give the MTT's size.
    mtt: Table,
    /// The MTT is taken to end where the next table starts.
    mtt_size: u64,
    pub steering: Table,
    /// How many of the steering table's entries a hash can select, in B0 mode.
    pub buckets: Option<u32>,
    pub cqe_size: u64,
    pub eqe_size: u64,
    /// The EQs and the UAR pages that a driver may use.
    eqs: Range<u32>,
    uars: Range<u32>,
    /// The QPNs that CONF_SPECIAL_QP has set aside.
    pub special_qps: Range<u32>,
}

fn steering_table(input: &[u8]) -> CommandResult<(Table, Option<u32>)> {
    let managed = init_hca::managed_steering.is_set(input);
    if !managed && !init_hca::unicast_steering.is_set(input) {
        return Err(not_modelled("A0 steering"));
    }
    let input = &input[if managed { RULES } else { GROUPS }..];
    let log_entry = steering::log_entry.get(input);
    ensure!(
        (7..=12).contains(&log_entry),
        BadParameter,
        "a steering entry cannot have 2^{log_entry} bytes"
    );
    // An entry has 32 bytes of its own and four for each QP.
    ensure!(
        !managed || 1 << log_entry >= 32 + 4 * caps::QPS_PER_RULE,
        BadParameter,
        "a steering entry of 2^{log_entry} bytes cannot hold the {} QPs of a rule",
        caps::QPS_PER_RULE
    );
    let limits = Limits {
        log_max: caps::LOG_MAX_GROUPS,
        log_reserved: 0,
        entry: 1 << log_entry,
    };
    let (base, log_count) = (steering::base.get64(input), steering::log_count.get(input));
    let mut table = Table::new("steering table", base, log_count, limits)?;
    // Firmware may use any entry for a DMFS rule, so all must be mapped. A B0 group needs only its
    // own.
    table.reserved = if managed { table.count } else { 0 };
    let log_buckets = steering::log_buckets.get(input);
    ensure!(
        managed || log_buckets <= log_count.min(16),
        BadParameter,
        "the steering table cannot have 2^{log_buckets} buckets"
    );
    Ok((table, (!managed).then(|| 1 << log_buckets)))
}

/// Returns the table of all the card's EQs. Firmware shares them out, so all must be mapped.
fn system_eq_table(input: &[u8], base: u64) -> CommandResult<Table> {
    let count = init_hca::system_eqs.get(input);
    ensure!(
        count == caps::SYSTEM_EQS,
        BadParameter,
        "the card has {} EQs, not {count}",
        caps::SYSTEM_EQS
    );
    Ok(Table {
        name: "EQ table",
        base,
        entry: caps::EQS.entry,
        count,
        reserved: count,
    })
}

impl Tables {
    pub fn new(input: &[u8], icm: &Icm) -> CommandResult<Tables> {
        let icm_size = icm.size()?;
        let version = init_hca::version.get(input);
        ensure!(
            version == 2,
            BadParameter,
            "its version is {version}, not 2"
        );
        ensure!(
            init_hca::big_endian.is_set(input) == cfg!(target_endian = "big"),
            BadParameter,
            "it misstates the host's byte order"
        );
        if init_hca::strides.is_set(input) {
            return Err(not_modelled("strides for CQEs and EQEs"));
        }
        if init_hca::log_uar_page.is_set(input) {
            return Err(not_modelled("UAR pages of more than 4 KiB"));
        }
        let log_uars = init_hca::log_uars.get(input);
        ensure!(
            (FIRST_UAR.ilog2() + 1..=(caps::UAR_AREA / PAGE).ilog2()).contains(&log_uars),
            BadParameter,
            "there cannot be 2^{log_uars} UAR pages"
        );
        let base = |at| be64(input, at) & !0xff;
        let log = |at: usize| u32::from(input[at + 7] & 0x1f);
        let table = |name, at, limits| Table::new(name, base(at), log(at), limits);
        let with_cmpt = |table: Table, part: u64| {
            let cmpt = base(CMPT).saturating_add(part * CMPT_PART);
            [table, table.with_base("cMPT", cmpt, caps::CMPT_ENTRY)]
        };
        let [qp, qp_cmpt] = with_cmpt(table("QP table", QPC, caps::QPS)?, 0);
        let (eq, eqs, first_uar) = if log(EQC) == EQS_BY_COUNT {
            let first_uar = caps::FUNCTION_EQS.start / caps::EQS_PER_PAGE;
            (
                system_eq_table(input, base(EQC))?,
                caps::FUNCTION_EQS,
                first_uar,
            )
        } else {
            let eq = table("EQ table", EQC, caps::EQS)?;
            (eq, eq.reserved..eq.count, FIRST_UAR)
        };
        let rdmarc = caps::RDMARC_ENTRY << (log(RDMARC) & 7);
        let reserved_mtts = 1 << caps::LOG_RESERVED_MTTS;
        let (steering, buckets) = steering_table(input)?;
        let width = |wide: bool| if wide { 64 } else { 32 };
        let mut tables = Tables {
            parameters: input.to_vec(),
            qp: [
                qp,
                qp_cmpt,
                qp.with_base("auxiliary QP table", base(AUXC), caps::AUX_ENTRY),
                qp.with_base("alternate path table", base(ALTC), caps::ALT_ENTRY),
                qp.with_base("RDMARC table", base(RDMARC), rdmarc),
            ],
            srq: with_cmpt(table("SRQ table", SRQC, caps::SRQS)?, 1),
            cq: with_cmpt(table("CQ table", CQC, caps::CQS)?, 2),
            eq: with_cmpt(eq, 3),
            mpt: Table::new("MPT", base(DMPT), init_hca::log_mpts.get(input), caps::MPTS)?,
            mtt: Table {
                name: "MTT",
                base: base(MTT),
                entry: mtt::ENTRY,
                count: reserved_mtts,
                reserved: reserved_mtts,
            },
            mtt_size: 0,
            steering,
            buckets,
            cqe_size: width(init_hca::wide_cqes.is_set(input)),
            eqe_size: width(init_hca::wide_eqes.is_set(input)),
            eqs,
            uars: first_uar..1 << log_uars,
            special_qps: 0..0,
        };
        tables.check(icm, icm_size)?;
        let later = tables.all().map(|table| table.base);
        let end = later.filter(|&start| start > tables.mtt.base).min();
        tables.mtt_size = end.unwrap_or(icm_size) - tables.mtt.base;
        Ok(tables)
    }

    /// Checks that the tables are aligned, fit in ICM and do not overlap, and that firmware's
    /// entries are mapped.
    fn check(&self, icm: &Icm, icm_size: u64) -> CommandResult {
        for (position, table) in self.all().enumerate() {
            let (name, range) = (table.name, table.first(table.count));
            ensure!(range.end <= icm_size, BadParameter, "the {name} leaves ICM");
            ensure!(
                range.start.is_multiple_of(range.end - range.start),
                BadParameter,
                "the {name} is not aligned to its size"
            );
            for other in self.all().take(position) {
                ensure!(
                    !overlap(&range, &other.first(other.count)),
                    BadParameter,
                    "the {name} overlaps the {}",
                    other.name
                );
            }
            let what = format!("firmware's part of the {name}");
            icm.require(&table.first(table.reserved), &what)?;
        }
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &Table> {
        let queues = [&self.qp[..], &self.srq, &self.cq, &self.eq];
        let others = [&self.mpt, &self.mtt, &self.steering];
        queues.into_iter().flatten().chain(others)
    }

    /// Returns the tables in which an object has a context, and the object's number.
    fn of(&self, object: Object) -> (&[Table], u32) {
        match object {
            Object::Eq(number) => (&self.eq, number),
            Object::Cq(number) => (&self.cq, number),
            Object::Qp(number) => (&self.qp, number),
        }
    }

    /// Fails a command unless a driver may use this object, and has mapped all of its contexts.
    pub fn require(&self, icm: &Icm, object: Object) -> CommandResult {
        let (tables, number) = self.of(object);
        let usable = match object {
            Object::Eq(_) => self.eqs.clone(),
            _ => tables[0].reserved..tables[0].count,
        };
        ensure!(number < usable.end, BadIndex, "there is no {object}");
        ensure!(
            number >= usable.start,
            BadResource,
            "{object} is reserved for firmware"
        );
        tables.iter().try_for_each(|table| {
            let what = format!("{object} in the {}", table.name);
            icm.require(&table.entry_range(number), &what)
        })
    }

    pub fn require_uar(&self, uar: u32) -> CommandResult {
        ensure!(
            self.uars.contains(&uar),
            BadParameter,
            "UAR page {uar} is not among those for queues, {} to {}",
            self.uars.start,
            self.uars.end - 1
        );
        Ok(())
    }

    /// Whether any context of `object` is in this range of ICM.
    pub fn has_context_in(&self, object: Object, range: &Range<u64>) -> bool {
        let (tables, number) = self.of(object);
        let mut ranges = tables.iter().map(|table| table.entry_range(number));
        ranges.any(|entry_range| overlap(&entry_range, range))
    }

    /// Whether any of firmware's own entries is in this range of ICM.
    pub fn has_reserved_in(&self, range: &Range<u64>) -> bool {
        self.all()
            .any(|table| table.reserved != 0 && overlap(&table.first(table.reserved), range))
    }

    pub fn mpt_geometry(&self) -> MptGeometry {
        MptGeometry {
            base: self.mpt.base,
            entry_size: self.mpt.entry,
            count: self.mpt.count,
            reserved: self.mpt.reserved,
            rotated: true,
        }
    }

    #[inline]
    pub fn mtt<'a>(&self, icm: &'a Icm, dma: Dma<'a>) -> Mtt<'a> {
        Mtt {
            store: icm,
            dma,
            base: self.mtt.base,
            reserved: mtt::ENTRY << caps::LOG_RESERVED_MTTS,
            size: self.mtt_size,
        }
    }

    /// Executes CONF_SPECIAL_QP.
    pub fn place_special_qps(&mut self, base: u32) -> CommandResult {
        ensure!(
            base.is_multiple_of(SPECIAL_QPS) && base >> caps::QPS.log_max == 0,
            BadParameter,
            "the special QPs cannot start at {base:#x}"
        );
        self.special_qps = base..if base == 0 { 0 } else { base + SPECIAL_QPS };
        Ok(())
    }
}
