//! An open function and the objects that all its queues share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::backend::Object;
use super::backend::{Backend, Vfio, allocate};
use super::flow::FlowLimits;
use super::lag::{self, Failover};
use super::layout::opcode;
use super::layout::port::Pcam;
use super::mkey::Keys;
use crate::bus::{Function, Nic};
use crate::error::Result;
use crate::ether::{Capabilities, CardOptions, ClockFormat, Event, Steering};
use crate::mem::Domain;
use crate::object::Keeper;
use crate::reg::DeferredRegions;
use crate::sync::lock;

pub(crate) struct Card {
    _keeper: Keeper,
    pub deferred_regions: DeferredRegions,
    pub keys: Arc<Keys>,
    pub(super) pd: Arc<Object>,
    pub(super) transport_domain: Arc<Object>,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) options: CardOptions,
    /// Whether the link has yet to go down and up for its new settings.
    pub(super) retrain_owed: AtomicBool,
    pub(super) pcam: Pcam,
    /// Each claim on the memory for software steering has a clone, until the card gives it up.
    pub(super) steering_claims: Arc<()>,
    /// Set while the function is in a bond.
    pub(super) failover: Mutex<Option<Arc<Failover>>>,
}

impl Card {
    pub fn open(
        function: Arc<dyn Function>,
        domain: Domain,
        options: &CardOptions,
    ) -> Result<Card> {
        let backend: Arc<dyn Backend> = Arc::new(Vfio::open(function, domain)?);
        if options.steering == Steering::Software {
            super::flow::software::check(&backend)?;
        }
        let pd = allocate(&backend, opcode::ALLOC_PD, opcode::DEALLOC_PD)?;
        Ok(Card {
            _keeper: backend.remnants().keeper(),
            deferred_regions: DeferredRegions::default(),
            keys: Arc::new(Keys::new(&backend, &pd, options)?),
            pd,
            pcam: super::registers::features(&backend)?,
            transport_domain: allocate(
                &backend,
                opcode::ALLOC_TRANSPORT_DOMAIN,
                opcode::DEALLOC_TRANSPORT_DOMAIN,
            )?,
            backend,
            options: options.clone(),
            retrain_owed: false.into(),
            steering_claims: Arc::default(),
            failover: Mutex::default(),
        })
    }

    pub fn firmware_version(&self) -> &str {
        &self.backend.caps().version
    }

    /// Whether the function manages the physical port, which a virtual function does not.
    pub fn owns_port(&self) -> bool {
        self.backend.caps().general.vport_group_manager
    }

    pub fn capabilities(&self) -> Capabilities {
        let caps = &self.backend.caps();
        let steering = FlowLimits::of(caps);
        Capabilities {
            multi_packet_send: caps.ethernet.enhanced_multi_pkt_send_wqe,
            compressed_completions: caps.general.cqe_compression,
            rx_checksum: caps.ethernet.csum_cap,
            rx_packet_type: true,
            rx_hash: true,
            rx_mark: true,
            vlan_strip: caps.ethernet.vlan_cap,
            tx_checksum: caps.ethernet.csum_cap,
            tso: caps.ethernet.csum_cap && caps.ethernet.max_lso_cap != 0,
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
            software_steering: super::flow::software::lack(caps).is_none(),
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

    pub fn nic(&self) -> &dyn Nic {
        self.backend.nic()
    }

    pub fn domain(&self) -> &Domain {
        self.backend.domain()
    }

    pub fn poll(&self) -> Result<Option<Event>> {
        self.deferred_regions.release_idle();
        match &*lock(&self.failover) {
            Some(failover) => failover.poll(&self.backend),
            None => self.backend.poll(),
        }
    }

    pub fn close(self) -> Result<()> {
        let backend = self.backend.clone();
        drop(self);
        backend.shut_down()
    }
}
