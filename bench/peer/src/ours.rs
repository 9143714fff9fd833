//! Our driver. It is opened on the model through the public API, and then the emulated card takes
//! over its rings.
#![allow(unsafe_code)]

use anyhow::{Context, Result, bail, ensure};
use mlx_pmd::model::{KeyInfo, Model, Profile, QueueInfo, RingInfo};
use mlx_pmd::*;

use crate::card::{self, EmulatedCard, FRAME_LEN, Layout, Mode};
use crate::workload::{BURST, Case, Driver, Workload};

pub const COUNTED_FUNCTION: &str = "mlx_pmd_peer::ours::forward_burst";

pub struct Ours {
    pub rx: RxQueue,
    pub tx: TxQueue,
    pub burst: Burst,
    _card: Card,
}

fn queue(info: &QueueInfo, key: &KeyInfo) -> card::Queue {
    let ring = |ring: RingInfo| card::Ring {
        start: ring.start.as_ptr(),
        doorbell_record: ring.doorbell_record.as_ptr(),
        entries: ring.entries,
        stride: ring.stride as u32,
    };
    card::Queue {
        wq: ring(info.wq),
        cq: ring(info.cq),
        mkey: card::Mkey {
            first_address: key.start,
            end_address: key.start + key.len,
            key: key.key,
        },
        number: info.number,
    }
}

/// The key that lets the card write to `address`, which is a virtual one.
fn key_of(model: &Model, address: u64) -> Option<KeyInfo> {
    model.keys().into_iter().find(|key| {
        let covers = address.wrapping_sub(key.start) < key.len;
        covers && key.local_write && !key.free && key.page_size != 0
    })
}

/// The defaults, but for what one pair of queues needs to be in `mode`.
fn options(case: Case, mode: Mode) -> Result<CardOptions> {
    let mut options = CardOptions::default().with_compress_completions(mode.compressed);
    match (case.arrivals(), mode.inline) {
        (1, false) => options.set("txq_inline_max", "0")?,
        (2.., true) => options.set("txqs_min_inline", "0")?,
        _ => {}
    }
    if mode.striding {
        options.set("rxqs_min_mprq", "1")?;
    }
    Ok(options)
}

impl Ours {
    pub fn open(workload: Workload) -> Result<(Ours, EmulatedCard)> {
        Ours::open_in(workload, workload.mode())
    }

    pub fn open_in(workload: Workload, mode: Mode) -> Result<(Ours, EmulatedCard)> {
        let model = Model::builder(Profile::Cx6dx).build();
        let options = options(workload.case, mode)?;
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
            receive.basic_compression == mode.compressed,
            "the receive queue did not take the setting for compression"
        );
        let buffer = pool.alloc(FRAME_LEN).context("the pool is empty")?;
        let pool_key = key_of(&model, buffer.as_ptr() as u64);
        let pool_key = pool_key.context("no key covers the pool at its virtual address")?;
        let (mut receive_key, mut strides) = (pool_key.clone(), card::Strides::default());
        if let Some(info) = receive.strides {
            // SAFETY: a striding WQE has 32 bytes, of which the last 8 are its buffer's address.
            let address = unsafe { receive.wq.start.add(24).cast().read() };
            receive_key = key_of(&model, u64::from_be_bytes(address))
                .context("no key covers the strides at their virtual address")?;
            strides = card::Strides {
                count: info.count,
                size: info.size,
                index_in_mini_cqe: info.index_in_mini_cqe,
            };
        }
        let doorbell = send.doorbell.and_then(|offset| model.doorbell(0, offset));
        let doorbell = doorbell.context("the send queue has no doorbell")?;
        let layout = Layout {
            receive: queue(&receive, &receive_key),
            send: queue(&send, &pool_key),
            strides,
            doorbell: doorbell.as_ptr().cast(),
        };
        let ours = Ours {
            rx: rx.remove(0),
            tx: tx.remove(0),
            burst: Burst::new(BURST)?,
            _card: card,
        };
        // SAFETY: the queues are new and keep the pool and the model, which nothing steps until
        // they are dropped. The keys' addresses are those of the driver's own memory.
        Ok((ours, unsafe { EmulatedCard::new(layout, mode) }?))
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
