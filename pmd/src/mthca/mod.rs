//! InfiniHost: bring-up, registration and teardown. These cards have no Ethernet, and the driver
//! has no InfiniBand data path. The `icm` module has the glossary.
//!
//! A card in Tavor mode keeps its tables in its own memory, which BAR 4 shows unless firmware hides
//! it. One in Arbel mode keeps them in ICM.

mod layout;
mod tables;

use std::sync::Arc;

use layout::*;
use tables::Tables;

use crate::bus::{Function, Identity, Window};
use crate::error::{Error, Result};
use crate::ether::CardOptions;
use crate::icm::layout::*;
use crate::icm::{Command, Dialect, Hca, MptConfig, MrTable, MttTable, Storage, TableId};
use crate::mem::Domain;
use crate::object::{CommandInterface, LeakGuard};

const TOPSPIN: u16 = 0x1867;
/// More of the error buffer than any card has.
const MAX_ERROR_WORDS: u32 = 64;

/// Only the id tells the two modes apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Tavor,
    Arbel,
}

pub(crate) fn product(identity: Identity) -> Option<(&'static str, Mode)> {
    if ![Identity::MELLANOX, TOPSPIN].contains(&identity.vendor) {
        return None;
    }
    Some(match identity.device {
        0x5a44 => ("InfiniHost", Mode::Tavor),
        0x6278 => ("InfiniHost III Ex", Mode::Tavor),
        0x6282 => ("InfiniHost III Ex", Mode::Arbel),
        0x5e8c | 0x6274 => ("InfiniHost III Lx", Mode::Arbel),
        _ => return None,
    })
}

pub(crate) struct Card {
    _leak_guard: LeakGuard,
    pub mr_table: MrTable,
    pub version: String,
    pub hca: Arc<Hca>,
}

/// Where the tables are, and how the driver reaches those of the keys and the translations.
struct Started {
    tables: Tables,
    limits: Limits,
    mpt: Option<TableId>,
    mtt: Storage,
    reserved_segments: usize,
}

impl Card {
    pub fn open(
        function: Arc<dyn Function>,
        domain: Domain,
        mode: Mode,
        options: &CardOptions,
    ) -> Result<Card> {
        let hca = Hca::open(function, domain, Dialect::InfiniHost, options)?;
        if mode == Mode::Tavor {
            hca.run(&Command::new(SYS_EN))?;
            hca.undo_by(Command::new(SYS_DIS));
        }
        let firmware: Firmware = hca.query(&Command::new(QUERY_FW))?;
        let buffer = offset_in_bar(&hca, CONTROL_BAR, firmware.error_buffer);
        hca.watch(
            CONTROL_BAR,
            buffer,
            firmware.error_words.min(MAX_ERROR_WORDS),
        );
        let Started {
            tables,
            limits,
            mpt,
            mtt,
            reserved_segments,
        } = match mode {
            Mode::Tavor => start_tavor(&hca, &firmware)?,
            Mode::Arbel => start_arbel(&hca, &firmware)?,
        };
        hca.run(&tables.init_hca(mode))?;
        hca.undo_by(Command::new(CLOSE_HCA));

        let segments = reserved_segments..tables.mtt.count;
        let translations = MttTable::new(&hca, mtt, segments, tables.mtt.base);
        let facts = MptConfig {
            count: tables.mpt.count,
            reserved: 1 << limits.reserved_mpts,
            table: mpt,
            pd: limits.reserved_pds.into(),
            rotation: if mode == Mode::Arbel { 8 } else { 0 },
            write_mtt: true,
            describe: |enable, log_page_size, mtt_seg| {
                let page_size = log_page_size - PAGE.ilog2();
                enable.with(&MptPages { page_size, mtt_seg })
            },
        };
        Ok(Card {
            _leak_guard: hca.leaked_objects().guard(),
            mr_table: MrTable::new(&hca, translations, facts),
            version: firmware.version(),
            hca,
        })
    }
}

/// Firmware gives addresses of which only the bits inside a BAR count.
fn offset_in_bar(hca: &Hca, bar: u8, address: u64) -> u64 {
    address & hca.function.bar_size(bar).wrapping_sub(1)
}

fn start_tavor(hca: &Hca, firmware: &Firmware) -> Result<Started> {
    let memory: CardMemory = hca.query(&Command::new(QUERY_DDR))?;
    let limits = hca.limits()?.0;
    let (tables, size) = Tables::new(&limits, Mode::Tavor, memory.start);
    hca.check_room(size, firmware.start.saturating_sub(memory.start))?;
    let offset = offset_in_bar(hca, MEMORY_BAR, tables.mtt.base);
    let words = tables.mtt.count * MttTable::SEGMENT / 8;
    let window = Window::new(&hca.function, MEMORY_BAR, offset, words);
    Ok(Started {
        tables,
        mpt: None,
        mtt: window.map_or(Storage::Hidden, Storage::Card),
        reserved_segments: 1 << limits.reserved_mtts,
        limits,
    })
}

fn start_arbel(hca: &Hca, firmware: &Firmware) -> Result<Started> {
    match hca.query::<CardMemory>(&Command::new(ENABLE_LAM)) {
        Ok(_) => hca.undo_by(Command::new(DISABLE_LAM)),
        Err(Error::Command {
            status: STATUS_NO_LOCAL_MEMORY,
            ..
        }) => {}
        Err(error) => return Err(error),
    }
    hca.run_firmware(firmware)?;
    let limits = hca.limits()?.0;
    let (tables, size) = Tables::new(&limits, Mode::Arbel, 0);
    hca.open_icm(size, &limits)?;
    tables.map_firmwares_entries(hca, &limits)?;
    let reserved_segments = limits.reserved_segments();
    Ok(Started {
        mpt: Some(hca.add_table(tables.mpt, 1 << limits.reserved_mpts)?),
        mtt: Storage::Host(hca.add_table(tables.mtt, reserved_segments)?),
        reserved_segments,
        tables,
        limits,
    })
}
