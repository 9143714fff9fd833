//! Measures the time per packet, from short runs of the two drivers in alternation.
//!
//! Only the driver's part of a round is timed, while the card is idle. The timed region ends when
//! the driver's stores have reached the cache. An empty region is timed beside each and subtracted.

use std::hint::{black_box, spin_loop};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use mlx_pmd_tools::cores::pin;

use crate::card::EmulatedCard;
use crate::workload::{Driver, Workload};

const PAIRS: usize = 41;

/// Medians over the pairs of runs. The times are nanoseconds per packet.
#[derive(Clone, Copy)]
pub struct Times {
    pub ours: f64,
    pub dpdk: f64,
    /// DPDK's time over ours.
    pub ratio: f64,
}

#[inline(always)]
fn nanoseconds(region: impl FnOnce()) -> f64 {
    fence(Ordering::SeqCst);
    let start = Instant::now();
    fence(Ordering::SeqCst);
    region();
    fence(Ordering::SeqCst);
    start.elapsed().as_nanos() as f64
}

/// A step counter by which two threads alternate. The card runs the even steps, and the driver the
/// odd ones. It has its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Handoff(AtomicUsize);

impl Handoff {
    const STOPPED: usize = usize::MAX;

    /// Runs every second step from `first` up to `last`, until either side stops.
    fn run(
        &self,
        first: usize,
        last: usize,
        mut act: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        /// Frees the other side after an error or a panic.
        struct Guard<'a>(&'a AtomicUsize);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.store(Handoff::STOPPED, Ordering::Release);
            }
        }
        for step in (first..=last).step_by(2) {
            loop {
                match self.0.load(Ordering::Acquire) {
                    Handoff::STOPPED => return Ok(()),
                    now if now == step => break,
                    _ => spin_loop(),
                }
            }
            let guard = Guard(&self.0);
            act(step)?;
            std::mem::forget(guard);
            self.0.store(step + 1, Ordering::Release);
        }
        Ok(())
    }
}

/// As [`Workload::run_rounds`], with the card on `core`.
fn run_rounds_with_card_on(
    core: usize,
    workload: Workload,
    emulated: &mut EmulatedCard,
    rounds: usize,
    mut bursts: impl FnMut() -> usize,
) -> Result<()> {
    let (handoff, moved, last) = (&Handoff::default(), &Barrier::new(2), 2 * rounds);
    thread::scope(|scope| {
        // It takes copies, to stay out of the cache lines of the driver's stack.
        let card = scope.spawn(move || {
            let mut pinned = Some(pin(core));
            moved.wait();
            handoff.run(0, last, |step| {
                pinned.take().transpose()?;
                emulated.collect()?;
                if step < last {
                    workload.deliver(emulated)?;
                }
                Ok(())
            })
        });
        // The new thread starts on this core, and must not have to wait for a spinning one.
        moved.wait();
        let driver = handoff.run(1, last, |_| workload.check_bytes(bursts()));
        card.join()
            .expect("the emulated card does not panic")
            .and(driver)
    })
}

/// One run. Its first rounds are not timed: they bring back what the other driver's run evicted.
fn run(workload: Workload, (driver, emulated): &mut (impl Driver, EmulatedCard)) -> Result<f64> {
    let timed = if workload.cores.is_some() { 64 } else { 512 };
    let rounds = timed + timed / 2;
    let (mut round, mut total) = (0, 0.0);
    let bursts = || {
        let mut bytes = 0;
        let time = nanoseconds(|| bytes = workload.forward_bursts(driver));
        let timer = nanoseconds(|| ());
        round += 1;
        if round > rounds - timed {
            total += time - timer;
        }
        bytes
    };
    match workload.cores {
        Some((_, core)) => run_rounds_with_card_on(core, workload, emulated, rounds, bursts)?,
        None => workload.run_rounds(emulated, rounds, bursts)?,
    }
    Ok(total / (timed * workload.units()) as f64)
}

/// Nanoseconds for each of 256 cache lines in a row, just written on `core`, to be read on this one.
pub fn cache_line_transfer_time(core: usize) -> Result<f64> {
    const LINES: usize = 256;
    const LAST: usize = 2 * 1024;
    let ring: Vec<[AtomicUsize; 8]> = (0..16 * LINES).map(|_| Default::default()).collect();
    let lines = |step: usize| {
        ring[step / 2 % 16 * LINES..][..LINES]
            .iter()
            .map(|line| &line[0])
    };
    let (handoff, moved, mut times) = (Handoff::default(), Barrier::new(2), Vec::new());
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut pinned = Some(pin(core));
            moved.wait();
            handoff.run(0, LAST, |step| {
                lines(step).for_each(|line| line.store(step, Ordering::Relaxed));
                pinned.take().transpose().map(drop)
            })
        });
        moved.wait();
        let reader = handoff.run(1, LAST, |step| {
            let read = || {
                _ = black_box(
                    lines(step)
                        .map(|line| line.load(Ordering::Relaxed))
                        .sum::<usize>(),
                )
            };
            times.push(nanoseconds(read) - nanoseconds(|| ()));
            Ok(())
        });
        writer
            .join()
            .expect("the writer does not panic")
            .and(reader)
    })?;
    Ok(median(times.into_iter()) / LINES as f64)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn compare(
    workload: Workload,
    ours: &mut (impl Driver, EmulatedCard),
    dpdk: &mut (impl Driver, EmulatedCard),
) -> Result<Times> {
    let name_driver =
        |driver| move |error| anyhow::anyhow!("{driver}, {}: {error}", workload.case.name());
    let mut pairs = Vec::new();
    for _ in 0..PAIRS {
        let ours = run(workload, ours).map_err(name_driver("our driver"))?;
        pairs.push((ours, run(workload, dpdk).map_err(name_driver("DPDK"))?));
    }
    Ok(Times {
        ours: median(pairs.iter().map(|pair| pair.0)),
        dpdk: median(pairs.iter().map(|pair| pair.1)),
        ratio: median(pairs.iter().map(|pair| pair.1 / pair.0)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ours::Ours;
    use crate::workload::{Case, allowed_cores};

    #[test]
    fn a_failure_on_either_core_ends_the_run() {
        let cores: mlx_pmd_tools::cores::CoreList = allowed_cores().unwrap().parse().unwrap();
        let (core, workload) = (cores.main(), Workload::warm(Case::Burst8));
        let (mut ours, mut emulated) = Ours::open(workload).unwrap();
        run_rounds_with_card_on(core, workload, &mut emulated, 3, || ours.forward_burst()).unwrap();
        assert_eq!(ours.tx.stats().packets, 24);
        for (claimed, reason) in [(8 * 64, "but 0 left"), (0, "saw 0 bytes")] {
            let (_ours, mut emulated) = Ours::open(workload).unwrap();
            let error =
                run_rounds_with_card_on(core, workload, &mut emulated, 3, || claimed).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
