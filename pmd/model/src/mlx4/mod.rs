//! ConnectX-3, with two Ethernet ports.
//!
//! Commands, tables and keys work as [`crate::icm`] describes. The driver numbers every object
//! itself, and maps the ICM for its context first.
//!
//! ```text
//! wire -> port filters -> steering -> (RSS QP ->) QP -> CQ -> EQ -> MSI-X
//! wire <- QP <- doorbell in a UAR page of BAR 2   QP -> CQ
//! ```
//!
//! A *QP* is a send and a receive ring of requests (*WQEs*). A send ring has no producer index:
//! the first word of each WQE says who owns it. Steering is either *B0*, a hash table of groups
//! that the driver keeps, or rules that firmware keeps.

mod bars;
mod caps;
mod commands;
mod cq;
mod eq;
mod ethernet;
mod groups;
mod layout;
mod qp;
mod receive;
mod ring;
mod rq;
mod rss;
mod rules;
mod send;
mod sq;
mod statistics;
mod steering;
mod tables;

use std::collections::BTreeMap;
use std::ops::Range;

use self::tables::Tables;
use crate::device::{Device, Host};
use crate::icm::keys::Keys;
use crate::icm::registers::{self, Registers};
use crate::icm::space::Icm;
use crate::iommu::dma::Dma;
use crate::key_info::{KeyInfo, Pieces};
use crate::pci::Identity;
use crate::port::Port;

const PORTS: usize = 2;

/// Everything that lives between INIT_HCA and CLOSE_HCA.
struct Hca {
    tables: Tables,
    keys: Keys,
    events: eq::Events,
    cqs: BTreeMap<u32, cq::Cq>,
    /// Those that are out of reset.
    qps: BTreeMap<u32, Box<qp::Qp>>,
    /// The send rings of QPs. They lie apart, because a send can end in any QP's receive ring.
    sqs: BTreeMap<u32, sq::Sq>,
    special_qps: Range<u32>,
    steering: steering::Steering,
    ports: [ethernet::Ethernet; PORTS],
    traffic: [statistics::Traffic; caps::COUNTERS],
    /// Buffers that are kept so that the packet path does not allocate.
    frame: Vec<u8>,
    stored: Vec<u8>,
    targets: Vec<steering::Target>,
}

pub struct Mlx4 {
    macs: [[u8; 6]; PORTS],
    /// Whether the ports say that they have only InfiniBand.
    infiniband: bool,
    registers: Registers,
    locks: bars::Locks,
    icm: Icm,
    hca: Option<Box<Hca>>,
    /// What was still there at CLOSE_HCA.
    abandoned: Vec<String>,
}

impl Mlx4 {
    pub fn new(macs: [[u8; 6]; PORTS], infiniband: bool) -> Mlx4 {
        Mlx4 {
            macs,
            infiniband,
            registers: Registers::new(true),
            locks: bars::Locks::default(),
            icm: Icm::new(caps::FIRMWARE_PAGES.into(), caps::MAX_ICM),
            hca: None,
            abandoned: Vec::new(),
        }
    }
}

impl Hca {
    fn new(tables: Tables) -> Hca {
        Hca {
            keys: Keys::new(tables.key_geometry()),
            events: eq::Events::default(),
            cqs: BTreeMap::new(),
            qps: BTreeMap::new(),
            sqs: BTreeMap::new(),
            special_qps: 0..0,
            steering: steering::Steering::new(&tables),
            ports: Default::default(),
            traffic: [statistics::Traffic::default(); caps::COUNTERS],
            frame: Vec::new(),
            stored: Vec::new(),
            targets: Vec::new(),
            tables,
        }
    }

    /// Every queue, with the memory that it holds.
    fn queues(&self) -> impl Iterator<Item = (tables::Object, Option<&ring::Ring>)> {
        use tables::Object::{Cq, Eq, Qp};
        let eqs = self.events.queues.iter();
        let eqs = eqs.map(|(&n, eq)| (Eq(n), Some(&eq.entries.ring)));
        let cqs = self.cqs.iter();
        let cqs = cqs.map(|(&n, cq)| (Cq(n), Some(&cq.entries.ring)));
        let qps = self.qps.iter().map(|(&n, qp)| (Qp(n), qp.ring.as_deref()));
        eqs.chain(cqs).chain(qps)
    }

    /// Names what needs any of this range of ICM.
    fn user(&self, range: &Range<u64>) -> Option<String> {
        let queue = self.queues().find(|&(object, ring)| {
            self.tables.holds(object, range) || ring.is_some_and(|ring| ring.is_listed_in(range))
        });
        queue
            .map(|(object, _)| object.to_string())
            .or_else(|| self.keys.user(range))
            .or_else(|| self.tables.reserves(range).then(|| "firmware".to_owned()))
    }

    fn leftovers(&self) -> Vec<String> {
        let mut names: Vec<_> = self.queues().map(|(queue, _)| queue.to_string()).collect();
        names.extend(self.keys.leftovers());
        names.extend(self.steering.leftovers());
        let open = (1..).zip(&self.ports).filter(|(_, port)| port.open);
        names.extend(open.map(|(number, _)| format!("port {number} is still open")));
        names
    }

    fn serve_ports(&mut self, host: &mut Host, icm: &Icm, ports: &mut [Port]) -> bool {
        let mut busy = self.watch_links(host);
        if host.bus_master {
            busy |= self.serve_send_queues(host, icm, ports);
            busy |= self.flush_receive_queues(host);
        }
        for (index, port) in ports.iter_mut().enumerate() {
            busy |= self.serve_wire(host, icm, index, port);
        }
        busy
    }
}

impl Device for Mlx4 {
    fn identity(&self) -> Identity {
        Identity {
            device: 0x1003,
            class: 0x02_0000,
            bars: [registers::BAR_SIZE, 2 * caps::UAR_AREA, 0],
            vectors: caps::VECTORS,
            msix_table: 0x7_c000,
            msix_pending: 0x7_d000,
            generation: 3,
            lanes: 8,
        }
    }

    fn read(&mut self, host: &mut Host, bar: u8, offset: u64, data: &mut [u8]) {
        let known =
            bar == 0 && (self.registers.read(host, offset, data) || self.locks.read(offset, data));
        if !known {
            let text = format_args!("{offset:#x} of BAR {bar} has nothing to read");
            host.report.violation(text);
        }
    }

    fn write(&mut self, host: &mut Host, bar: u8, offset: u64, data: &[u8]) {
        let result = match (bar, &mut self.hca) {
            (0, _) => self.write_register(host, offset, data),
            // A driver may cut DMA under queues that other threads still ring.
            _ if !host.bus_master => Ok(()),
            (_, Some(hca)) => hca.write_uar(host, offset, data),
            (_, None) => Err("a doorbell was rung outside INIT_HCA and CLOSE_HCA".to_owned()),
        };
        if let Err(text) = result {
            host.report.violation(text);
        }
    }

    fn is_doorbell(&self, bar: u8, offset: u64) -> bool {
        bar == 2 && offset < caps::UAR_AREA && offset % crate::icm::PAGE == bars::SEND
    }

    fn step(&mut self, host: &mut Host, port: &mut Port) -> bool {
        self.step_ports(host, std::slice::from_mut(port))
    }

    fn step_ports(&mut self, host: &mut Host, ports: &mut [Port]) -> bool {
        let busy = match &mut self.hca {
            Some(hca) => hca.serve_ports(host, &self.icm, ports),
            None => receive::discard_passing(host, ports),
        };
        self.serve_command(host) || busy
    }

    fn reset(&mut self) {
        let locks = self.locks.after_reset();
        *self = Mlx4::new(self.macs, self.infiniband);
        self.locks = locks;
    }

    fn holder(&self, range: &Range<u64>) -> Option<String> {
        let in_hca = self.hca.as_ref().and_then(|hca| {
            let mut queues = hca.queues();
            let ring = queues.find(|(_, ring)| ring.is_some_and(|ring| ring.overlaps(range)));
            ring.map(|(object, _)| object.to_string())
                .or_else(|| hca.record_holder(range))
                .or_else(|| hca.keys.holder(range))
        });
        in_hca
            .or_else(|| self.icm.holder(range))
            .or_else(|| self.registers.holds(range).then(|| "a command".to_owned()))
    }

    fn leftovers(&self) -> Vec<String> {
        let mut names = self.abandoned.clone();
        if let Some(hca) = &self.hca {
            names.extend(hca.leftovers());
            names.push("the HCA is still open".to_owned());
        }
        names.extend(self.icm.leftovers());
        names.extend(self.locks.leftovers());
        names
    }

    fn firmware_pages(&self) -> u64 {
        self.icm.firmware_pages()
    }

    fn icm_bytes(&self) -> u64 {
        self.icm.mapped_bytes()
    }

    fn keys(&self) -> Vec<KeyInfo> {
        self.hca.iter().flat_map(|hca| hca.keys.list()).collect()
    }

    fn translate_remote(
        &self,
        dma: Dma,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<Pieces, String> {
        let hca = self.hca.as_ref().ok_or("the HCA is not open")?;
        let mtt = hca.tables.mtt(&self.icm, dma);
        hca.keys.translate_remote(mtt, key, bytes, write)
    }
}
