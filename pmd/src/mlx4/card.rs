//! Bringing the card up, in Linux's order, and what all its queues share.

use std::sync::{Arc, Mutex};

use super::events::EventQueue;
use super::layout::opcode::*;
use super::layout::setup::*;
use super::tables::{self, Tables};
use crate::bus::Function;
use crate::error::{Error, Feature, Resource, Result};
use crate::ether::{Capabilities, CardOptions, Event, Filters};
use crate::icm::layout::*;
use crate::icm::{
    Allocator, Block, Command, Dialect, Hca, MptConfig, MrTable, MttTable, Storage, TableId,
};
use crate::layout::Layout;
use crate::mem::Domain;
use crate::object::{CommandInterface, Dependencies, LeakGuard};
use crate::reg::DeferredRegions;
use crate::sync::lock;

/// The queue pairs of the management agents, which Ethernet does not use.
const SPECIAL_QPS: usize = 8;
/// Where firmware names no range for its fastest steering, Linux keeps this many free for it.
const DEFAULT_FAST_QPS: usize = 256;

pub(crate) struct Card {
    _leak_guard: LeakGuard,
    pub deferred_regions: DeferredRegions,
    pub(super) events: Mutex<EventQueue>,
    pub mr_table: MrTable,
    pub version: String,
    pub hca: Arc<Hca>,
    pub(super) limits: Limits,
    pub(super) caps: Caps,
    pub(super) tables: Tables,
    pub(super) qps: Allocator,
    pub(super) cqs: Allocator,
    pub(super) uars: Allocator,
    /// The UAR of all that never rings a doorbell.
    pub(super) uar: u32,
    pub(super) eqn: u32,
}

fn start_firmware(hca: &Hca) -> Result<Firmware> {
    let firmware: Firmware = hca.query(&Command::new(QUERY_FW))?;
    if firmware.interface != COMMAND_INTERFACE {
        return Err(hca.function.unsupported(
            Feature::Device,
            format!(
                "firmware speaks command interface {}, not {COMMAND_INTERFACE}",
                firmware.interface
            ),
        ));
    }
    log_info!("{}: firmware {}", hca.function.name(), firmware.version());
    hca.watch(2 * firmware.error_bar, firmware.error_buffer, 1);
    hca.run_firmware(&firmware)?;
    // As in Linux, a refusal is no error: the card's limits then tell whether its pages will do.
    match hca.run(&Command::new(MOD_STAT_CFG).with(&ModStatCfgIn { set_page_size: 1 })) {
        Err(error @ Error::Command { .. }) => log_warn!("{error}"),
        outcome => outcome?,
    }
    Ok(firmware)
}

/// The number of the first special queue pair, past all that firmware keeps.
fn first_special_qp(limits: &Limits, caps: &Caps) -> usize {
    let reserved = 1 << limits.reserved_qps;
    let fast_end = match (caps.fast_qps_base as usize, caps.fast_qps as usize) {
        (_, 0) => reserved + DEFAULT_FAST_QPS,
        (0, count) => reserved + count,
        (base, count) => base + count,
    };
    (fast_end.max(reserved + caps.fast_qps as usize) + 1).next_power_of_two()
}

impl Card {
    pub fn open(
        function: Arc<dyn Function>,
        domain: Domain,
        options: &CardOptions,
    ) -> Result<Card> {
        let hca = Hca::open(function, domain, Dialect::ConnectX, options)?;
        let firmware = start_firmware(&hca)?;
        let (limits, reply) = hca.limits()?;
        let caps = Caps::decode(&reply);
        if !caps.flow_steering {
            return Err((hca.function).unsupported(
                Feature::Device,
                "its firmware has no device-managed flow steering; update it",
            ));
        }
        let (tables, init) = tables::create(&hca, &limits, &caps)?;
        hca.run(&init)?;
        hca.undo_by(Command::new(CLOSE_HCA));

        let segments = limits.reserved_segments()..tables.mtt.0.count;
        let translations = MttTable::new(&hca, Storage::Host(tables.mtt), segments, 0);
        let eqn = match caps.system_eqs {
            0 => (1 << caps.log_reserved_eqs).max(4 * u32::from(limits.reserved_uars)),
            _ => hca
                .query::<QueryFuncOut>(&Command::new(QUERY_FUNC))?
                .reserved_eqs
                .into(),
        };
        let events = EventQueue::create(&hca, &translations, eqn)?;
        let special = first_special_qp(&limits, &caps);
        hca.run(&Command::new(CONF_SPECIAL_QP).modifier(special as u32))?;
        hca.undo_by(Command::new(CONF_SPECIAL_QP));

        let facts = MptConfig {
            count: tables.mpt.0.count,
            reserved: 1 << limits.reserved_mpts,
            table: Some(tables.mpt),
            pd: limits.reserved_pds.into(),
            rotation: 8,
            // Linux sends it only to a physical function's driver, never to firmware.
            write_mtt: false,
            describe: |enable, entity_size, mtt_addr| {
                enable.with(&MptPages {
                    invalidation: 3,
                    mtt_addr,
                    entity_size,
                })
            },
        };
        Ok(Card {
            _leak_guard: hca.leaked_objects().guard(),
            deferred_regions: DeferredRegions::default(),
            events: Mutex::new(events),
            mr_table: MrTable::new(&hca, translations, facts),
            version: firmware.version(),
            qps: Allocator::new(special + SPECIAL_QPS..tables.qp[0].0.count / 2),
            cqs: Allocator::new(1 << limits.reserved_cqs..tables.cq[0].0.count),
            uars: Allocator::new(EQ_UARS + 1..limits.uars()),
            uar: EQ_UARS as u32,
            hca,
            limits,
            caps,
            tables,
            eqn,
        })
    }

    pub fn ports(&self) -> usize {
        self.limits.ports.min(2).into()
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities {
            rx_checksum: true,
            rx_packet_type: true,
            tx_checksum: true,
            vlan_insert: true,
            pause: true,
            wire_counters: true,
            pause_counters: self.caps.pause_counters,
            max_macs: Filters::MAX_UNICAST,
            max_multicast: Filters::MAX_MULTICAST,
            ..Capabilities::default()
        }
    }

    pub fn poll(&self) -> Result<Option<Event>> {
        self.deferred_regions.release_idle();
        self.hca.check_health()?;
        Ok(lock(&self.events).next(&*self.hca.function, self.ports()))
    }

    /// `count` numbers of `what` in a row.
    pub(super) fn allocate_numbers(
        &self,
        from: &Allocator,
        count: usize,
        what: &str,
    ) -> Result<Block> {
        from.take(count).ok_or_else(|| {
            self.hca
                .function
                .exhausted(Resource::Queues, format!("it has no more {what}"))
        })
    }

    /// Backs the contexts of an object for as long as `needs` lives.
    pub(super) fn map_contexts(
        &self,
        tables: &[TableId],
        number: usize,
        dependencies: Dependencies,
    ) -> Result<Dependencies> {
        tables
            .iter()
            .try_fold(dependencies, |dependencies, &table| {
                Ok(dependencies.with_object(self.hca.lease(table, number..number + 1)?))
            })
    }
}
