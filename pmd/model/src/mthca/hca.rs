//! The open HCA: the tables of all objects, and the commands for keys and MTT entries.

use std::ops::Range;

use super::caps::Mode;
use super::cq::CqTable;
use super::eq::EqTable;
use super::layout::mpt;
use super::memory::Memory;
use super::ports::Ports;
use super::qp::{QpTable, SpecialQps};
use super::tables::Tables;
use crate::icm::command::{Command, CommandResult, Status, ensure, violation};
use crate::icm::mpt_table::{self, MptGeometry, MptTable, Paging};
use crate::icm::mtt::{self, Mtt};
use crate::layout::be64;
use crate::range::overlap;
use crate::report::Counters;

/// WRITE_MTT's mailbox starts with an address and a reserved word.
const WRITE_MTT_HEADER: usize = 16;

/// Everything that exists between INIT_HCA and CLOSE_HCA.
pub struct Hca {
    pub mode: Mode,
    pub tables: Tables,
    pub keys: MptTable,
    pub eqs: EqTable,
    pub cqs: CqTable,
    pub qps: QpTable,
    pub special_qps: SpecialQps,
    pub ports: Ports,
}

impl Hca {
    /// Executes INIT_HCA.
    pub fn open(mode: Mode, memory: &Memory, input: &[u8]) -> CommandResult<Hca> {
        let tables = Tables::parse(memory, input)?;
        let keys = MptTable::new(MptGeometry {
            base: tables.mpt.base,
            entry_size: tables.mpt.kind.entry,
            count: tables.mpt.count,
            reserved: tables.mpt.reserved(),
            rotated: mode == Mode::Arbel,
        });
        Ok(Hca {
            mode,
            tables,
            keys,
            eqs: EqTable::default(),
            cqs: CqTable::default(),
            qps: QpTable::default(),
            special_qps: SpecialQps::default(),
            ports: Ports::default(),
        })
    }

    /// Executes SW2HW_MPT.
    pub fn enable_key(
        &mut self,
        mtt: Mtt,
        command: &Command,
        counters: &mut Counters,
    ) -> CommandResult {
        let tables = &self.tables;
        self.keys.enable(mtt, command, |entry| {
            let table_offset = tables.mtt_offset(mpt_table::mpt::mtt_address.get64(entry))?;
            ensure!(
                table_offset.is_multiple_of(tables.mtt_segment),
                BadParameter,
                "the entries do not start on a multiple of {} bytes",
                tables.mtt_segment
            );
            Ok(Paging {
                log_page: 12 + mpt::log_pages.get(entry),
                table_offset,
            })
        })?;
        let record = (counters.largest_key_entries, counters.largest_key_fragments);
        (counters.largest_key_entries, counters.largest_key_fragments) =
            record.max(self.keys.mtt_size(command.in_mod));
        Ok(())
    }

    /// Executes HW2SW_MPT.
    pub fn disable_key(&mut self, mtt: Mtt, command: &Command) -> CommandResult {
        // Only an EQ protects its key. When a process dies, Linux may free the key of a CQ or QP
        // first.
        for (number, eq) in self.eqs.iter() {
            ensure!(
                self.keys.index(eq.key()) != command.in_mod,
                ResourceBusy,
                "EQ {number} still uses the key"
            );
        }
        self.keys.disable(mtt.dma, command)
    }

    pub fn write_mtt(&self, mtt: Mtt, command: &Command, counters: &mut Counters) -> CommandResult {
        let count = u64::from(command.in_mod);
        ensure!(count != 0, BadParameter, "no entries were given");
        let input = command.input(mtt.dma, WRITE_MTT_HEADER + (count * mtt::ENTRY) as usize)?;
        ensure!(
            be64(&input, 8) == 0,
            BadParameter,
            "the mailbox's second word is reserved"
        );
        let offset = self.tables.mtt_offset(be64(&input, 0))?;
        let entries = &input[WRITE_MTT_HEADER..];
        mtt.locate(offset, count)
            .and_then(|place| mtt.store.write(mtt.dma, place.start, entries))
            .map_err(|text| violation(Status::BadParameter, text))?;
        counters.write_mtt_commands += 1;
        Ok(())
    }

    /// Returns each queue's name and the ICM addresses of its contexts. Only a QP has two different
    /// ones.
    fn queues(&self) -> impl Iterator<Item = (String, [Range<u64>; 2])> {
        let Tables {
            eq,
            cq,
            qp,
            extended_qp,
            ..
        } = self.tables;
        let eqs = self.eqs.keys().map(move |&index| (index, eq, eq));
        let cqs = self.cqs.keys().map(move |&index| (index, cq, cq));
        let qps = self.qps.keys().map(move |&index| (index, qp, extended_qp));
        eqs.chain(cqs).chain(qps).map(|(index, first, second)| {
            let name = format!("{} {index}", first.kind.name);
            (name, [first.entry(index), second.entry(index)])
        })
    }

    /// Names an object that needs any of this range of ICM.
    pub fn icm_user(&self, range: &Range<u64>) -> Option<String> {
        let queue = || {
            self.queues()
                .find(|(_, places)| places.iter().any(|place| overlap(place, range)))
                .map(|(name, _)| name)
        };
        self.keys
            .icm_user(range)
            .or_else(queue)
            .or_else(|| self.tables.icm_user(range))
    }

    pub fn leftovers(&self) -> Vec<String> {
        let mut names = self.keys.leftovers();
        names.extend(self.queues().map(|(name, _)| name));
        names
    }
}
