//! The forwarding loop that is counted, and the traffic that it gets.

use std::hint::black_box;

use anyhow::{Result, ensure};
use mlx_pmd::model::{Profile, Spec};
use mlx_pmd::*;

use mlx_pmd_bench::case::{BURST, Case};

const RING: usize = 256;
const WARM_UP: usize = 1024;
/// Counted packets, or polls.
pub const PACKETS: usize = 16_384;
pub const COUNTED_FUNCTION: &str = "mlx_bench::cost::workload::counted";

/// Whether the card can run this case with these options.
pub fn is_supported(case: Case, spec: &Spec, options: &CardOptions) -> bool {
    let is_mlx5 = spec.profile != Profile::Cx3;
    match case {
        _ if case.is_compressed() && !options.compress_completions => false,
        Case::Burst32Striding => is_mlx5 && options.striding_receive && options.inline_max > 0,
        Case::Burst32Inline | Case::Burst1Inline => is_mlx5 && options.inline_max > 0,
        Case::Burst32Compressed => is_mlx5,
        _ => true,
    }
}

/// Gives the one pair of queues what the driver chooses by itself for a port with many.
fn set_options(case: Case, options: &mut CardOptions) {
    options.compress_completions = case.is_compressed();
    match case {
        Case::Burst32Inline => options.min_tx_queues_for_inline = Some(1),
        Case::Burst32Striding => {
            options.min_tx_queues_for_inline = Some(1);
            options.min_rx_queues_for_striding = Some(1);
        }
        Case::Burst1 if options.inline_max == CardOptions::AUTOMATIC => options.inline_max = 0,
        _ => {}
    }
}

/// One iteration of an application's forwarding loop. Returns the bytes that it saw.
#[inline(always)]
fn forward(rx: &mut RxQueue, tx: &mut TxQueue, burst: &mut Burst) -> Result<usize, QueueError> {
    if rx.receive(burst)? == 0 {
        return Ok(0);
    }
    let bytes = burst.iter().map(|packet| packet.len()).sum();
    tx.send(burst)?;
    Ok(bytes)
}

#[inline(never)]
fn counted(rx: &mut RxQueue, tx: &mut TxQueue, burst: &mut Burst) -> Result<usize, QueueError> {
    forward(rx, tx, burst)
}

fn frame(number: usize, len: usize) -> Vec<u8> {
    let mut frame = vec![0x02; len];
    frame[len - 8..].copy_from_slice(&(number as u64).to_be_bytes());
    frame
}

/// Forwards the case's traffic, and fails unless every frame came out as it went in.
pub fn run(case: Case, len: usize, spec: &Spec, mut options: CardOptions) -> Result<()> {
    let model = spec.build_with(None);
    set_options(case, &mut options);
    let mut config = PortConfig::default();
    (config.rx_ring, config.tx_ring, config.promiscuous) = (RING, RING, true);
    let domain = Domain::new(Hugepages::Never);
    let device = domain.attach_model(&model)?;
    let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
    let card = Card::open(device, &options)?;
    let Queues { mut rx, mut tx } = card.port(0)?.start(&config, &pool)?;

    let (mut burst, count) = (Burst::new(BURST)?, case.arrivals());
    let rounds = (WARM_UP + PACKETS) / count.max(1);
    for round in 0..rounds {
        let frames: Vec<_> = (0..count)
            .map(|nth| frame(round * count + nth, len))
            .collect();
        frames.iter().for_each(|frame| model.inject(frame));
        model.settle();
        // Called through a pointer, so that the compiler knows nothing of the arguments.
        let forward_burst = black_box(if round < WARM_UP / count.max(1) {
            warm_up
        } else {
            counted
        });
        let bytes = forward_burst(&mut rx[0], &mut tx[0], &mut burst)?;
        model.settle();
        ensure!(
            bytes == count * len && model.take_sent() == frames,
            "burst {round} did not leave as it arrived"
        );
    }
    let sessions = model.counters().compressed_sessions;
    ensure!(
        (sessions >= rounds as u64) == options.compress_completions,
        "{} got {sessions} compressed sessions in {rounds} bursts",
        case.name()
    );
    drop((rx, tx));
    card.close()?;
    let violations = model.violations();
    ensure!(violations.is_empty(), "the model saw: {}", violations[0]);
    Ok(())
}

/// Differs from [`counted`], so that the linker cannot merge the two.
fn warm_up(rx: &mut RxQueue, tx: &mut TxQueue, burst: &mut Burst) -> Result<usize, QueueError> {
    black_box(forward(rx, tx, burst))
}
