//! ConnectX-4 and later.
//!
//! BAR 0 starts with the *init segment*, through which a driver finds the *command queue*.
//! Commands create every other object:
//!
//! ```text
//! wire -> vport filter -> flow tables -> TIR -> RQT -> RQ -> CQ -> EQ -> MSI-X
//! wire <- TIS <- SQ <- doorbell in a UAR               SQ -> CQ
//! ```
//!
//! A *UAR* is a page of doorbells. *SQ* and *RQ* are rings of work requests (*WQEs*), which name
//! memory by an address and a key (*mkey*). A *CQ* takes their completions (*CQEs*), an *EQ* takes
//! events. A *TIR* picks an RQ, directly or by hashing into an *RQT*.

mod caps;
mod clock;
mod command;
mod command_queue;
mod connectx4;
mod cq;
mod eq;
mod flow;
mod flow_commands;
mod hca;
mod init_segment;
mod lag;
mod layout;
mod link_modes;
mod loopback;
mod matching;
mod mkey;
mod module;
mod objects;
mod opcodes;
mod pages;
mod physical_port;
mod qp;
mod queues;
mod rdma;
mod receive;
mod registers;
mod ring;
mod rq;
mod send;
mod software;
mod sq;
mod statistics;
mod tir;
mod tis;
mod transmit;
mod uar;
mod umr;
mod user;
mod vport;
mod work_queue;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use self::lag::traffic::Partner;
use self::layout::general;
use self::mkey::Keys;
use self::objects::{Kind, Registry, Slab};
use self::software::watch::Watched;
use crate::device::{Device, Host, Sibling};
use crate::iommu::dma::{Dma, Path};
use crate::key_info::{KeyInfo, Pieces};
use crate::options::Options;
use crate::pci::Identity;
use crate::port::Port;
use crate::queue_info::QueueInfo;

const MSIX_VECTORS: u16 = 64;

/// Everything that lives between INIT_HCA and TEARDOWN_HCA.
#[derive(Default)]
struct Resources {
    registry: Registry,
    eqs: Slab<eq::Eq>,
    cqs: Slab<cq::Cq>,
    mkeys: Keys,
    sqs: Slab<Box<sq::Sq>>,
    qps: Slab<Box<qp::Qp>>,
    rqs: Slab<rq::Rq>,
    umems: Slab<user::Umem>,
    shared_queues: BTreeMap<objects::Object, rdma::IdleQueue>,
    /// The entries in use of the table of RoCE addresses.
    roce_addresses: BTreeSet<u32>,
    /// What the driver has put in the place of the card's own.
    node_description: Option<Vec<u8>>,
    rqts: Slab<tir::Rqt>,
    tirs: Slab<tir::Tir>,
    tises: Slab<tis::Tis>,
    lag: Option<lag::Lag>,
    /// The LAG's demux table.
    demux: Option<u32>,
    steering: flow::Steering,
    /// The `out_of_buffer` count of each queue counter set.
    q_counters: Slab<u32>,
    /// The addresses in the port's switch, by table index.
    l2_table: Vec<(u32, [u8; 6])>,
    /// The UDP ports that the parser takes for VXLAN, besides the standard one.
    vxlan_ports: Vec<u16>,
}

pub struct Mlx5 {
    options: Options,
    caps: caps::Caps,
    init_segment: init_segment::InitSegment,
    commands: command_queue::CommandQueue,
    hca: hca::Hca,
    pages: pages::Pages,
    live: Resources,
    vport: vport::Vport,
    physical: physical_port::PhysicalPort,
    link_modes: link_modes::LinkModes,
    statistics: statistics::Statistics,
    clock: clock::Clock,
    sighting: lag::Sighting,
    lag_commands: lag::Tally,
    late_reads: bool,
    watched: Vec<Watched>,
    /// Buffers that are kept so that the packet path does not allocate.
    frame: Vec<u8>,
    untagged: Vec<u8>,
    verdict: flow::Verdict,
}

impl Mlx5 {
    pub fn new(options: Options) -> Mlx5 {
        Mlx5 {
            caps: caps::Caps::new(&options),
            init_segment: Default::default(),
            commands: Default::default(),
            hca: Default::default(),
            pages: Default::default(),
            live: Default::default(),
            vport: vport::Vport::new(options.mac()),
            physical: physical_port::PhysicalPort::new(options.vf),
            link_modes: Default::default(),
            statistics: Default::default(),
            clock: Default::default(),
            sighting: Default::default(),
            lag_commands: Default::default(),
            late_reads: false,
            watched: Vec::new(),
            frame: Vec::new(),
            untagged: Vec::new(),
            verdict: Default::default(),
            options,
        }
    }

    /// One step. `partner` is the card's other function, if it has one.
    fn work(&mut self, host: &mut Host, port: &mut Port, mut partner: Option<Partner>) -> bool {
        self.look_at(partner.as_ref().map(|partner| &*partner.card));
        self.clock.begin_step(port.now);
        let mut busy = self.watch_link(host);
        self.statistics
            .port
            .count_pauses(std::mem::take(&mut host.faults.pause_frames));
        if !host.faults.dead_firmware {
            busy |= self.init_segment.tick();
            if host.bus_master {
                busy |= self.announce_page_request(host);
                busy |= self.serve_commands(host);
                self.lag_commands.move_to(&mut host.report.counters);
            }
        }
        busy |= self.watch_link(host);
        if host.bus_master {
            busy |= self.serve_send_queues(host, port, partner.as_mut());
            busy |= self.serve_queue_pairs(host, port);
            busy |= self.flush_receive_queues(host);
        }
        busy |= self.serve_wires(host, port, partner.as_mut());
        if busy {
            self.finish_completions(host);
        }
        busy
    }

    fn bar_size(&self) -> u64 {
        1 << (20 + self.caps.general(general::uar_sz).min(20))
    }
}

impl Device for Mlx5 {
    fn identity(&self) -> Identity {
        let card = caps::card(self.options.profile);
        Identity {
            device: if self.options.vf {
                card.vf_device
            } else {
                card.pf_device
            },
            class: if self.options.infiniband {
                0x02_0700
            } else {
                0x02_0000
            },
            bars: [self.bar_size(), 0, 0],
            vectors: MSIX_VECTORS,
            msix_table: 0x2000,
            msix_pending: 0x3000,
            generation: card.pcie_generation,
            lanes: card.pcie_lanes,
        }
    }

    fn read(&mut self, host: &mut Host, _bar: u8, offset: u64, data: &mut [u8]) {
        self.read_init_segment(host, offset, data);
    }

    fn write(&mut self, host: &mut Host, _bar: u8, offset: u64, data: &[u8]) {
        let result = if offset < init_segment::SIZE {
            self.write_init_segment(host, offset, data)
        } else {
            self.write_uar(host, offset, data)
        };
        if let Err(text) = result {
            host.report.violation(text);
        }
    }

    fn is_doorbell(&self, _bar: u8, offset: u64) -> bool {
        offset >= init_segment::SIZE
            && offset.is_multiple_of(8)
            && uar::SEND_DOORBELLS.contains(&(offset % 4096))
    }

    fn step(&mut self, host: &mut Host, port: &mut Port) -> bool {
        self.work(host, port, None)
    }

    fn step_beside(&mut self, host: &mut Host, port: &mut Port, sibling: Sibling) -> bool {
        self.work(host, port, Partner::new(sibling))
    }

    fn sense_link(&mut self, host: &mut Host) -> bool {
        self.watch_link(host)
    }

    fn reset(&mut self) {
        // The uplink belongs to the card's switch, not to the function.
        let uplink = self.physical.uplink;
        let late_reads = self.late_reads;
        *self = Mlx5::new(self.options.clone());
        self.physical.uplink = uplink;
        self.late_reads = late_reads;
    }

    fn holder(&self, range: &Range<u64>) -> Option<String> {
        let Resources {
            eqs,
            cqs,
            sqs,
            qps,
            shared_queues,
            rqs,
            mkeys,
            umems,
            ..
        } = &self.live;
        let object = None
            .or_else(|| {
                eqs.find(|eq| eq.ring.overlaps(range))
                    .map(|id| (Kind::Eq, id))
            })
            .or_else(|| cqs.find(|cq| cq.overlaps(range)).map(|id| (Kind::Cq, id)))
            .or_else(|| {
                sqs.find(|sq| sq.queue.overlaps(range))
                    .map(|id| (Kind::Sq, id))
            })
            .or_else(|| {
                rqs.find(|rq| rq.queue.overlaps(range))
                    .map(|id| (Kind::Rq, id))
            })
            .or_else(|| qps.find(|qp| qp.overlaps(range)).map(|id| (Kind::Qp, id)))
            .or_else(|| {
                umems
                    .find(|umem| umem.overlaps(range))
                    .map(|id| (Kind::Umem, id))
            })
            .or_else(|| {
                shared_queues
                    .iter()
                    .find_map(|(&object, queue)| queue.overlaps(range).then_some(object))
            })
            .or_else(|| mkeys.holder(Path::Own, range).map(|id| (Kind::Mkey, id)));
        let firmware =
            self.pages.overlaps(range) || self.commands.overlaps(range, self.hca.is_enabled());
        object
            .map(objects::name)
            .or_else(|| firmware.then(|| "firmware".to_owned()))
    }

    fn direct_holder(&self, range: &Range<u64>) -> Option<String> {
        let index = self.live.mkeys.holder(Path::Direct, range)?;
        Some(objects::name((Kind::Mkey, index)))
    }

    fn leftovers(&self) -> Vec<String> {
        let mut leftovers = self.live.names();
        if self.pages.held() != 0 {
            leftovers.push(format!("{} firmware pages", self.pages.held()));
        }
        if self.hca.is_enabled() {
            leftovers.push("the HCA is still enabled".to_owned());
        }
        leftovers
    }

    fn firmware_pages(&self) -> u64 {
        self.pages.held()
    }

    fn icm_bytes(&self) -> u64 {
        let objects = self.live.steering.icm.objects.values();
        objects.map(|range| range.end - range.start).sum()
    }

    fn set_late_reads(&mut self, late: bool) {
        self.late_reads = late;
    }

    fn watch_steering(&mut self, frames: Vec<Vec<u8>>) {
        self.watch_frames(frames);
    }

    fn read_steering_memory(&self, address: u64, data: &mut [u8]) {
        self.live.steering.icm.read(address, data);
    }

    fn keys(&self) -> Vec<KeyInfo> {
        self.live.mkeys.list()
    }

    fn queues(&self, dma: Dma) -> Vec<QueueInfo> {
        self.locate_queues(dma)
    }

    fn translate_remote(
        &self,
        _dma: Dma,
        key: u32,
        bytes: Range<u64>,
        write: bool,
    ) -> Result<Pieces, String> {
        let pieces = self.live.mkeys.translate_remote(key, bytes, write);
        pieces.map_err(|denied| denied.to_string())
    }
}

impl Resources {
    fn names(&self) -> Vec<String> {
        let addresses = self
            .l2_table
            .iter()
            .map(|(index, _)| format!("L2 table entry {index}"));
        let ports = self
            .vxlan_ports
            .iter()
            .map(|port| format!("VXLAN port {port}"));
        self.registry
            .names()
            .chain(self.lag.iter().flat_map(lag::Lag::names))
            .chain(addresses)
            .chain(ports)
            .chain(
                self.roce_addresses
                    .iter()
                    .map(|index| format!("RoCE address {index}")),
            )
            .collect()
    }
}
