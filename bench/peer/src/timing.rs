//! Time per packet, from short runs of the two drivers in turn.
//!
//! Only the driver's part of a round is timed, while the card rests. The region ends when the
//! driver's stores have reached the cache. An empty region is timed beside each and subtracted.

use std::hint::{black_box, spin_loop};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use mlx_pmd_tools::cores::pin;

use crate::player::Player;
use crate::work::{Driver, Work};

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

/// Whose move it is: the card's while the count is even. It has its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Baton(AtomicUsize);

impl Baton {
    const DROPPED: usize = usize::MAX;

    /// Makes every second move from `first` up to `last`, until either side stops.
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
                self.0.store(Baton::DROPPED, Ordering::Release);
            }
        }
        for step in (first..=last).step_by(2) {
            loop {
                match self.0.load(Ordering::Acquire) {
                    Baton::DROPPED => return Ok(()),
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

/// As [`Work::play`], with the card on `core`.
fn play_from(
    core: usize,
    work: Work,
    player: &mut Player,
    rounds: usize,
    mut turns: impl FnMut() -> usize,
) -> Result<()> {
    let (baton, moved, last) = (&Baton::default(), &Barrier::new(2), 2 * rounds);
    thread::scope(|scope| {
        // It takes copies, to stay out of the cache lines of the driver's stack.
        let card = scope.spawn(move || {
            let mut pinned = Some(pin(core));
            moved.wait();
            baton.run(0, last, |step| {
                pinned.take().transpose()?;
                player.collect()?;
                if step < last {
                    work.deliver(player)?;
                }
                Ok(())
            })
        });
        // The new thread starts on this core, and must not have to wait for a spinning one.
        moved.wait();
        let driver = baton.run(1, last, |_| work.check_bytes(turns()));
        card.join().expect("the player does not panic").and(driver)
    })
}

/// One run. Its first rounds are not timed: they bring back what the other driver's run evicted.
fn run(work: Work, (driver, player): &mut (impl Driver, Player)) -> Result<f64> {
    let timed = if work.cores.is_some() { 64 } else { 512 };
    let rounds = timed + timed / 2;
    let (mut round, mut total) = (0, 0.0);
    let turns = || {
        let mut bytes = 0;
        let time = nanoseconds(|| bytes = work.take_turns(driver));
        let timer = nanoseconds(|| ());
        round += 1;
        if round > rounds - timed {
            total += time - timer;
        }
        bytes
    };
    match work.cores {
        Some((_, core)) => play_from(core, work, player, rounds, turns)?,
        None => work.play(player, rounds, turns)?,
    }
    Ok(total / (timed * work.units()) as f64)
}

/// Nanoseconds for each of 256 cache lines in a row, just written on `core`, to be read on this one.
pub fn line_from(core: usize) -> Result<f64> {
    const LINES: usize = 256;
    const LAST: usize = 2 * 1024;
    let ring: Vec<[AtomicUsize; 8]> = (0..16 * LINES).map(|_| Default::default()).collect();
    let lines = |step: usize| {
        ring[step / 2 % 16 * LINES..][..LINES]
            .iter()
            .map(|line| &line[0])
    };
    let (baton, moved, mut times) = (Baton::default(), Barrier::new(2), Vec::new());
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut pinned = Some(pin(core));
            moved.wait();
            baton.run(0, LAST, |step| {
                lines(step).for_each(|line| line.store(step, Ordering::Relaxed));
                pinned.take().transpose().map(drop)
            })
        });
        moved.wait();
        let reader = baton.run(1, LAST, |step| {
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
    work: Work,
    ours: &mut (impl Driver, Player),
    dpdk: &mut (impl Driver, Player),
) -> Result<Times> {
    let blame = |driver| move |error| anyhow::anyhow!("{driver}, {}: {error}", work.case.name());
    let mut pairs = Vec::new();
    for _ in 0..PAIRS {
        let ours = run(work, ours).map_err(blame("our driver"))?;
        pairs.push((ours, run(work, dpdk).map_err(blame("DPDK"))?));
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
    use crate::work::{Case, allowed_cores};

    #[test]
    fn a_failure_on_either_core_ends_the_run() {
        let cores: mlx_pmd_tools::cores::CoreList = allowed_cores().unwrap().parse().unwrap();
        let (core, work) = (cores.main(), Work::warm(Case::Burst8));
        let (mut ours, mut player) = Ours::open(work).unwrap();
        play_from(core, work, &mut player, 3, || ours.turn()).unwrap();
        assert_eq!(ours.tx.stats().packets, 24);
        for (claimed, reason) in [(8 * 64, "but 0 left"), (0, "saw 0 bytes")] {
            let (_ours, mut player) = Ours::open(work).unwrap();
            let error = play_from(core, work, &mut player, 3, || claimed).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
