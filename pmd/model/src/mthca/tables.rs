//! The parameters of INIT_HCA: where the driver put each context table, and the checks of that
//! layout.

use std::ops::Range;

use super::caps::{self, ContextType, DDR_START};
use super::layout::init_hca;
use super::memory::Memory;
use crate::icm::PAGE;
use crate::icm::command::{CommandResult, ensure, not_modelled};
use crate::icm::mtt::{self, Mtt};
use crate::iommu::dma::Dma;
use crate::layout::Field;
use crate::range::{overlap, range_at};

/// A table of contexts.
#[derive(Clone, Copy)]
pub struct Table {
    pub kind: ContextType,
    pub base: u64,
    pub count: u32,
}

impl Table {
    fn parse(input: &[u8], kind: ContextType, base: Field, log: Field) -> CommandResult<Table> {
        let log = log.get(input);
        ensure!(
            (kind.log_reserved..=kind.log_max).contains(&log),
            BadParameter,
            "the {} table has 2^{log} entries, not 2^{} to 2^{}",
            kind.name,
            kind.log_reserved,
            kind.log_max
        );
        Ok(Table {
            kind,
            base: base.get64(input) & !0x1f,
            count: 1 << log,
        })
    }

    fn entries(&self, first: u32, count: u32) -> Range<u64> {
        let size = self.kind.entry;
        range_at(self.base + u64::from(first) * size, u64::from(count) * size)
    }

    /// Returns the index of an object's context. Linux varies the upper bits of an object's number,
    /// and only the lower bits select the entry.
    pub fn index(&self, number: u32) -> u32 {
        number & (self.count - 1)
    }

    pub fn entry(&self, number: u32) -> Range<u64> {
        self.entries(self.index(number), 1)
    }

    pub fn reserved(&self) -> u32 {
        1 << self.kind.log_reserved
    }

    /// Fails a command unless a driver may create this object.
    pub fn require_usable(&self, memory: &Memory, number: u32) -> CommandResult {
        let name = self.kind.name;
        ensure!(
            self.index(number) >= self.reserved(),
            BadResource,
            "{name} {number} is reserved for firmware"
        );
        memory.require(&self.entry(number), &format!("{name} {number}"))
    }
}

pub struct Tables {
    pub qp: Table,
    pub extended_qp: Table,
    pub cq: Table,
    pub eq: Table,
    pub mpt: Table,
    /// The addresses of the MTT. INIT_HCA gives no length, so it is taken to end where the next
    /// table starts.
    pub mtt: Range<u64>,
    /// The alignment of a key's first MTT entry, in bytes.
    pub mtt_segment: u64,
    /// The entries that firmware keeps for itself, with the name of their table.
    reserved: Vec<(&'static str, Range<u64>)>,
}

impl Tables {
    pub fn parse(memory: &Memory, input: &[u8]) -> CommandResult<Tables> {
        use init_hca::*;
        if big_endian_host.is_set(input) || log_uar_pages.is_set(input) {
            return Err(not_modelled("big-endian hosts and UARs above 4 KiB"));
        }
        let (room, mtt_segment, uars) = match memory {
            Memory::Ddr { .. } => (
                DDR_START..caps::FIRMWARE_START,
                64 << tavor_log_segment.get(input),
                caps::UAR_SIZE / PAGE,
            ),
            Memory::Icm(icm) => (0..icm.size()?, mtt::ENTRY, 1 << arbel_log_uars.get(input)),
        };
        let qp = Table::parse(input, caps::QP, qp_base, log_qps)?;
        let extended_qp = Table::parse(input, caps::EXTENDED_QP, extended_qp_base, log_qps)?;
        let cq = Table::parse(input, caps::CQ, cq_base, log_cqs)?;
        let eq = Table::parse(input, caps::EQ, eq_base, log_eqs)?;
        let mpt = Table::parse(input, caps::MPT, mpt_base, log_mpts)?;
        let mut contexts = vec![qp, extended_qp, cq, eq, mpt];
        // Linux leaves the length of a table that it does not want at zero.
        if log_srqs.is_set(input) {
            contexts.push(Table::parse(input, caps::SRQ, srq_base, log_srqs)?);
        }

        let mtt_start = mtt_base.get64(input);
        let firmware_mtts = range_at(mtt_start, mtt_segment << caps::LOG_RESERVED_MTTS);
        let mut areas = vec![("MTT", firmware_mtts)];
        let mut reserved = areas.clone();
        let whole = |table: &Table| {
            (
                table.kind.name,
                range_at(table.base, table.kind.entry * u64::from(table.count)),
            )
        };
        areas.extend(contexts.iter().map(whole));
        let scratch = uars * caps::UAR_SCRATCH_ENTRY;
        areas.push((
            "UAR scratch",
            range_at(uar_scratch_base.get64(input), scratch),
        ));
        if log_groups.is_set(input) {
            let size = 1 << (log_groups.get(input) + log_group_entry.get(input));
            areas.push(("multicast", range_at(group_base.get64(input), size)));
        }
        if memory.icm().is_some() {
            let size = (PAGE << arbel_log_uar_context_pages.get(input)).saturating_mul(uars);
            areas.push((
                "UAR context",
                range_at(arbel_uar_context_base.get64(input), size),
            ));
        }
        check_areas(&room, &areas)?;

        let kept = |table: &Table| (table.kind.name, table.entries(0, table.reserved()));
        reserved.extend(contexts.iter().map(kept));
        for (name, range) in &reserved {
            memory.require(range, &format!("firmware's {name} entries"))?;
        }
        let starts = areas.iter().map(|(_, area)| area.start);
        let mtt_end = starts
            .chain([rdb_base.get64(input)])
            .filter(|&start| start > mtt_start)
            .fold(room.end, u64::min);
        Ok(Tables {
            qp,
            extended_qp,
            cq,
            eq,
            mpt,
            mtt: mtt_start..mtt_end,
            mtt_segment,
            reserved,
        })
    }

    pub fn mtt<'a>(&self, memory: &'a Memory, dma: Dma<'a>) -> Mtt<'a> {
        Mtt {
            store: memory,
            dma,
            base: self.mtt.start,
            reserved: self.mtt_segment << caps::LOG_RESERVED_MTTS,
            size: self.mtt.end - self.mtt.start,
        }
    }

    /// Converts an address that the driver gave to an offset in the MTT.
    pub fn mtt_offset(&self, address: u64) -> CommandResult<u64> {
        ensure!(
            self.mtt.contains(&address),
            BadParameter,
            "address {address:#x} is outside the MTT at {:x?}",
            self.mtt
        );
        Ok(address - self.mtt.start)
    }

    /// Names firmware's own entries in this range of ICM, if there are any.
    pub fn icm_user(&self, range: &Range<u64>) -> Option<String> {
        let (name, _) = self.reserved.iter().find(|(_, own)| overlap(own, range))?;
        Some(format!("firmware's {name} entries"))
    }
}

/// Checks that each table is inside `room`, is aligned to its size and overlaps no other.
fn check_areas(room: &Range<u64>, areas: &[(&str, Range<u64>)]) -> CommandResult {
    for (position, (name, area)) in areas.iter().enumerate() {
        ensure!(
            room.start <= area.start && area.start < area.end && area.end <= room.end,
            BadParameter,
            "the {name} table at {area:x?} is outside {room:x?}"
        );
        ensure!(
            area.start.is_multiple_of(area.end - area.start),
            BadParameter,
            "the {name} table at {area:x?} is not aligned to its size"
        );
        for (other, earlier) in &areas[..position] {
            ensure!(
                !overlap(area, earlier),
                BadParameter,
                "the {name} table overlaps the {other} table"
            );
        }
    }
    Ok(())
}
