//! Initialises an InfiniHost in either mode, in the order of Linux's `mthca_init_hca`.

use std::sync::Arc;

use super::layout::*;
use super::products::Mode;
use super::profile::Tables;
use crate::bus::{BarMemory, Function};
use crate::error::{Error, Result};
use crate::ether::CardOptions;
use crate::icm::layout::*;
use crate::icm::{Command, Generation, Hca, IcmTable, MptConfig, MrTable, MttStorage, MttTable};
use crate::mem::Domain;
use crate::object::{CommandInterface, LeakGuard};

/// No card's catastrophic error buffer is longer than this.
const MAX_ERROR_WORDS: u32 = 64;

pub(crate) struct Card {
    _leak_guard: LeakGuard,
    pub mr_table: MrTable,
    pub version: String,
    pub hca: Arc<Hca>,
}

/// What the mode-specific initialisation gives: the tables, and how the driver reaches the MPT and
/// the MTT.
struct TableSetup {
    tables: Tables,
    limits: DevCap,
    mpt: Option<IcmTable>,
    mtt: MttStorage,
    reserved_mtt_segments: usize,
}

impl Card {
    pub fn open(
        function: Arc<dyn Function>,
        domain: Domain,
        mode: Mode,
        options: &CardOptions,
    ) -> Result<Card> {
        let hca = Hca::open(function, domain, Generation::InfiniHost, options)?;
        if mode == Mode::Tavor {
            hca.run(&Command::new(SYS_EN))?;
            hca.add_teardown_command(Command::new(SYS_DIS));
        }
        let firmware: QueryFwOut = hca.query(&Command::new(QUERY_FW))?;
        let buffer = offset_in_bar(&hca, CONTROL_BAR, firmware.error_buffer);
        hca.set_error_buffer(
            CONTROL_BAR,
            buffer,
            firmware.error_words.min(MAX_ERROR_WORDS),
        );
        let TableSetup {
            tables,
            limits,
            mpt,
            mtt,
            reserved_mtt_segments,
        } = match mode {
            Mode::Tavor => init_tavor(&hca, &firmware)?,
            Mode::Arbel => init_arbel(&hca, &firmware)?,
        };
        hca.run(&tables.init_hca(mode))?;
        hca.add_teardown_command(Command::new(CLOSE_HCA));

        let segments = reserved_mtt_segments..tables.mtt.count;
        let mtt_table = MttTable::new(&hca, mtt, segments, tables.mtt.base);
        let mpt_config = MptConfig {
            count: tables.mpt.count,
            reserved: 1 << limits.reserved_mpts,
            table: mpt,
            pd: limits.reserved_pds.into(),
            rotation: if mode == Mode::Arbel { 8 } else { 0 },
            write_mtt: true,
            add_mtt_fields: |enable, log_page_size, mtt_seg| {
                let page_size = log_page_size - PAGE.ilog2();
                enable.with(&MptPages { page_size, mtt_seg })
            },
        };
        Ok(Card {
            _leak_guard: hca.leaked_objects().guard(),
            mr_table: MrTable::new(&hca, mtt_table, mpt_config),
            version: firmware.version(),
            hca,
        })
    }
}

/// Firmware reports bus addresses. Their low bits are the offset within the BAR.
fn offset_in_bar(hca: &Hca, bar: u8, address: u64) -> u64 {
    address & hca.function.bar_size(bar).wrapping_sub(1)
}

fn init_tavor(hca: &Hca, firmware: &QueryFwOut) -> Result<TableSetup> {
    let memory: CardMemory = hca.query(&Command::new(QUERY_DDR))?;
    let limits = hca.query_dev_cap()?.0;
    let (tables, size) = Tables::new(&limits, Mode::Tavor, memory.start);
    hca.check_table_space(size, firmware.start.saturating_sub(memory.start))?;
    let offset = offset_in_bar(hca, MEMORY_BAR, tables.mtt.base);
    let words = tables.mtt.count * MTT_SEGMENT / 8;
    let bar_memory = BarMemory::new(&hca.function, MEMORY_BAR, offset, words);
    Ok(TableSetup {
        tables,
        mpt: None,
        mtt: bar_memory.map_or(MttStorage::Hidden, MttStorage::Bar),
        reserved_mtt_segments: 1 << limits.reserved_mtts,
        limits,
    })
}

fn init_arbel(hca: &Hca, firmware: &QueryFwOut) -> Result<TableSetup> {
    match hca.query::<CardMemory>(&Command::new(ENABLE_LAM)) {
        Ok(_) => hca.add_teardown_command(Command::new(DISABLE_LAM)),
        Err(Error::Command {
            status: STATUS_NO_LOCAL_MEMORY,
            ..
        }) => {}
        Err(error) => return Err(error),
    }
    hca.run_firmware(firmware)?;
    let limits = hca.query_dev_cap()?.0;
    let (tables, size) = Tables::new(&limits, Mode::Arbel, 0);
    hca.init_icm(size, &limits)?;
    tables.map_reserved_entries(hca, &limits)?;
    let reserved_mtt_segments = limits.reserved_mtt_segments();
    Ok(TableSetup {
        mpt: Some(hca.add_table(tables.mpt, 1 << limits.reserved_mpts)?),
        mtt: MttStorage::Icm(hca.add_table(tables.mtt, reserved_mtt_segments)?),
        reserved_mtt_segments,
        tables,
        limits,
    })
}
