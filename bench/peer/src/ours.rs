//! Our driver. It is opened on the model through the public API, and then the emulated card takes
//! over its rings.
#![allow(unsafe_code)]

use anyhow::{Context, Result, bail, ensure};
use mlx_pmd::model::{Model, Profile, QueueInfo, RingInfo};
use mlx_pmd::*;

use crate::card::{self, EmulatedCard, FRAME_LEN, Layout};
use crate::workload::{BURST, Driver, Workload};

pub const COUNTED_FUNCTION: &str = "mlx_pmd_peer::ours::forward_burst";

pub struct Ours {
    pub rx: RxQueue,
    pub tx: TxQueue,
    pub burst: Burst,
    _card: Card,
}

fn queue(info: &QueueInfo) -> card::Queue {
    let ring = |ring: RingInfo| card::Ring {
        start: ring.start.as_ptr(),
        doorbell_record: ring.doorbell_record.as_ptr(),
        entries: ring.entries,
        stride: ring.stride as u32,
    };
    card::Queue {
        wq: ring(info.wq),
        cq: ring(info.cq),
        number: info.number,
    }
}

impl Ours {
    pub fn open(workload: Workload) -> Result<(Ours, EmulatedCard)> {
        let model = Model::builder(Profile::Cx6dx).build();
        let mut options = CardOptions::default();
        options.compress_completions = workload.compressed();
        let (mut config, ring) = (PortConfig::default(), workload.ring() as usize);
        (config.rx_ring, config.tx_ring) = (ring, ring);
        let domain = Domain::new(Hugepages::IfAvailable);
        let device = domain.attach_model(&model)?;
        let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
        let card = Card::open(device, &options)?;
        let Queues { mut rx, mut tx } = card.port(0)?.start(&config, &pool)?;

        let [receive, send] = model.queues()[..] else {
            bail!(
                "the emulated card needs one receive and one send queue, each in one piece of memory"
            );
        };
        ensure!(
            receive.basic_compression == workload.compressed(),
            "the receive queue did not take the setting for compression"
        );
        let buffer = pool.alloc(FRAME_LEN).context("the pool is empty")?;
        let address = buffer.as_ptr() as u64;
        let key = model.keys().into_iter().find(|key| {
            let covers = address.wrapping_sub(key.start) < key.len;
            covers && key.local_write && !key.free && key.page_size != 0
        });
        let key = key.context("no key covers the pool at its virtual address")?;
        let doorbell = send.doorbell.and_then(|offset| model.doorbell(0, offset));
        let doorbell = doorbell.context("the send queue has no doorbell")?;
        let layout = Layout {
            receive: queue(&receive),
            send: queue(&send),
            doorbell: doorbell.as_ptr().cast(),
            first_address: key.start,
            end_address: key.start + key.len,
            key: key.key,
        };
        let ours = Ours {
            rx: rx.remove(0),
            tx: tx.remove(0),
            burst: Burst::new(BURST)?,
            _card: card,
        };
        // SAFETY: the queues are new and keep the pool and the model, which nothing steps until
        // they are dropped. The key's addresses are the pool's own.
        Ok((ours, unsafe {
            EmulatedCard::new(layout, workload.compressed())
        }))
    }
}

/// One iteration of the application's loop, as in `dpdk.c`.
#[inline(never)]
fn forward_burst(Ours { rx, tx, burst, .. }: &mut Ours) -> usize {
    if rx.receive(burst).unwrap_or_else(|error| stop(error)) == 0 {
        return 0;
    }
    let bytes = burst.iter().map(|packet| packet.len()).sum();
    tx.send(burst).unwrap_or_else(|error| stop(error));
    bytes
}

#[cold]
#[inline(never)]
fn stop(error: QueueError) -> ! {
    eprintln!("vs-dpdk: our driver failed: {error}");
    std::process::exit(1)
}

impl Driver for Ours {
    #[inline(always)]
    fn forward_burst(&mut self) -> usize {
        // Called through a pointer, as DPDK's is, so that the compiler knows nothing of the queues.
        std::hint::black_box(forward_burst as fn(&mut Ours) -> usize)(self)
    }
}
