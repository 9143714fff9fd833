//! An open function and the objects that all its queues share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::firmware::{Command, Firmware};
use super::keys::Keys;
use super::lag::{self, Failover};
use super::layout::opcode::{self, Opcode};
use super::layout::port::Pcam;
use super::object::{Needs, Object};
use super::steering::Limits;
use crate::bus::Function;
use crate::error::Result;
use crate::ether::{Capabilities, CardOptions, ClockFormat, Event, Steering};
use crate::mem::Domain;
use crate::object::{Commander, Keeper};
use crate::reg::DeferredRegions;
use crate::sync::lock;

pub(crate) struct Card {
    _keeper: Keeper,
    pub deferred_regions: DeferredRegions,
    pub keys: Arc<Keys>,
    pub(super) pd: Arc<Object>,
    pub(super) transport_domain: Arc<Object>,
    pub(super) firmware: Arc<Firmware>,
    pub(super) options: CardOptions,
    /// Whether the link has yet to go down and up for its new settings.
    pub(super) retrain_owed: AtomicBool,
    pub(super) pcam: Pcam,
    /// Each claim on the memory for software steering has a clone, until the card gives it up.
    pub(super) steering_claims: Arc<()>,
    /// Set while the function is in a bond.
    pub(super) failover: Mutex<Option<Arc<Failover>>>,
}

/// Allocates an object that has no settings.
pub(super) fn allocate(
    firmware: &Arc<Firmware>,
    alloc: Opcode,
    free: Opcode,
) -> Result<Arc<Object>> {
    Object::create(firmware, &Command::bare(alloc), free, Needs::default()).map(Arc::new)
}

impl Card {
    pub fn open(
        function: Arc<dyn Function>,
        domain: Domain,
        options: &CardOptions,
    ) -> Result<Card> {
        let firmware = Arc::new(Firmware::start(function, domain)?);
        if options.steering == Steering::Software {
            super::steering::software::check(&firmware)?;
        }
        let pd = allocate(&firmware, opcode::ALLOC_PD, opcode::DEALLOC_PD)?;
        Ok(Card {
            _keeper: firmware.remnants().keeper(),
            deferred_regions: DeferredRegions::default(),
            keys: Arc::new(Keys::new(&firmware, &pd, options)?),
            pd,
            pcam: super::registers::features(&firmware)?,
            transport_domain: allocate(
                &firmware,
                opcode::ALLOC_TRANSPORT_DOMAIN,
                opcode::DEALLOC_TRANSPORT_DOMAIN,
            )?,
            firmware,
            options: options.clone(),
            retrain_owed: false.into(),
            steering_claims: Arc::default(),
            failover: Mutex::default(),
        })
    }

    pub fn firmware_version(&self) -> &str {
        &self.firmware.facts.version
    }

    /// Whether the function manages the physical port, which a virtual function does not.
    pub fn owns_port(&self) -> bool {
        self.firmware.facts.general.vport_group_manager
    }

    pub fn capabilities(&self) -> Capabilities {
        let facts = &self.firmware.facts;
        let steering = Limits::of(facts);
        Capabilities {
            multi_packet_send: facts.ethernet.enhanced_multi_pkt_send_wqe,
            compressed_completions: facts.general.cqe_compression,
            rx_checksum: facts.ethernet.csum_cap,
            rx_packet_type: true,
            rx_hash: true,
            rx_mark: true,
            vlan_strip: facts.ethernet.vlan_cap,
            tx_checksum: facts.ethernet.csum_cap,
            tso: facts.ethernet.csum_cap && facts.ethernet.max_lso_cap != 0,
            vlan_insert: true,
            joined_send: true,
            relaxed_ordering: self.keys.relaxed.any(),
            data_direct: self.keys.has_data_direct(),
            rss_table_len: steering.rss_table,
            rss_update: true,
            max_macs: steering.unicast,
            max_multicast: steering.multicast,
            vlan_filter: true,
            flow_rules: true,
            rule_counters: steering.counters > 0,
            software_steering: super::steering::software::lack(facts).is_none(),
            free_running_clock: self.has_clock(ClockFormat::FreeRunning),
            real_time_clock: self.has_clock(ClockFormat::RealTime),
            speeds: true,
            set_speed: self.owns_port(),
            fec: self.owns_port() && self.pcam.pplm,
            pause: self.owns_port(),
            module: self.owns_port(),
            wire_counters: self.sees_wire(),
            pause_counters: self.sees_wire(),
            bond: lag::lacks(self).is_none(),
        }
    }

    pub fn function(&self) -> &(dyn Function + 'static) {
        &*self.firmware.function
    }

    pub fn domain(&self) -> &Domain {
        &self.firmware.domain
    }

    pub fn poll(&self) -> Result<Option<Event>> {
        self.deferred_regions.release_idle();
        match &*lock(&self.failover) {
            Some(failover) => failover.poll(&self.firmware),
            None => self.firmware.poll(),
        }
    }

    pub fn close(self) -> Result<()> {
        let firmware = self.firmware.clone();
        drop(self);
        firmware.shut_down()
    }
}
