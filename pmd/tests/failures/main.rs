//! Fails each firmware command, DMA mapping and allocation of a card's life, one at a time.
//!
//! A life without failure counts the requests. Each then gets a life of its own, in which it is
//! refused; a command also hangs, completes late, and completes just in time. `trial` has what is
//! checked. CI sweeps a few cards, and this sweeps all, or those whose names contain `$SWEEP`:
//!
//! ```text
//! cargo test -p mlx-pmd --test failures -- --ignored --nocapture
//! ```

mod host;
mod journal;
mod life;
mod point;
mod setup;
mod trial;

use std::collections::BTreeMap;
use std::sync::Mutex;

use mlx_pmd::model::Profile;

use point::{Fate, Point, Request};
use setup::{Setup, Twist};
use trial::{Census, Phase, Reaction};

fn points(setup: Setup, census: &Census) -> Vec<Point> {
    let mut points = Vec::new();
    for (column, request) in Request::ALL.into_iter().enumerate() {
        let count: u64 = census.iter().map(|phase| phase[column]).sum();
        if request == Request::Heap || !matches!(setup.1, Twist::Large | Twist::ManyRules) {
            for &fate in request.fates() {
                points.extend((0..count).map(|nth| Point { request, nth, fate }));
            }
        }
    }
    points
}

/// Tries the points for which `reactions` has any, and returns their number and what went wrong.
fn sweep(setup: Setup, reactions: fn(Fate) -> &'static [Reaction]) -> (usize, Vec<String>) {
    journal::install();
    let (census, findings) = trial::run(setup, None, Reaction::DropAll);
    assert!(findings.is_empty(), "{}: {findings:#?}", setup.name());
    let [commands, _, mappings, memory, _] = census[Phase::Open as usize];
    assert!(commands > 0 && mappings > 0 && memory > 0, "{census:?}");

    let mut points = points(setup, &census);
    points.retain(|point| !reactions(point.fate).is_empty());
    let mut first_points = BTreeMap::new();
    for &point in &points {
        for &reaction in reactions(point.fate) {
            for finding in trial::run(setup, Some(point), reaction).1 {
                first_points.entry(finding).or_insert((point, reaction));
            }
        }
    }
    let phases = Phase::ALL.map(|phase| {
        let [first, second, mappings, memory, heap] = census[phase as usize];
        format!("{phase:?} {}/{mappings}/{memory}/{heap}", first + second)
    });
    let failures = points
        .iter()
        .filter(|point| !matches!(point.fate, Fate::Slow));
    let (name, count) = (setup.name(), failures.count());
    println!("{name}: {count} points; {}", phases.join(", "));
    let describe =
        |(finding, (point, reaction))| format!("{name}: {finding} ({point:?}, {reaction:?})");
    (count, first_points.into_iter().map(describe).collect())
}

fn sweep_all(setups: &[Setup], reactions: fn(Fate) -> &'static [Reaction]) {
    // The driver has a list for the whole process, so bytes of the heap would move between threads.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    println!("commands/DMA mappings/DMA allocations/large heap allocations, on the model:");
    let (mut total, mut findings) = (0, Vec::new());
    for &setup in setups {
        let (count, found) = sweep(setup, reactions);
        found.iter().for_each(|finding| println!("  {finding}"));
        total += count;
        findings.extend(found);
    }
    println!("{total} failure points tried on {} set-ups", setups.len());
    assert!(
        total > 0 && findings.is_empty(),
        "{} findings",
        findings.len()
    );
}

/// Each request is refused and made again, and each command hangs and completes late.
fn quick(fate: Fate) -> &'static [Reaction] {
    match fate {
        Fate::Refused => &[Reaction::TryAgain],
        Fate::Late | Fate::Hangs => &[Reaction::DropAll],
        Fate::Slow => &[],
    }
}

#[test]
fn every_point_of_the_older_families() {
    let setups = [
        Setup(Profile::Cx3, Twist::Plain),
        Setup(Profile::Tavor, Twist::Plain),
        Setup(Profile::Arbel, Twist::Plain),
    ];
    sweep_all(&setups, quick);
}

#[test]
fn every_point_of_mlx5() {
    let setups = [
        Setup(Profile::Cx8, Twist::DataDirect),
        Setup(Profile::Cx7, Twist::Large),
        Setup(Profile::Cx7, Twist::ManyRules),
    ];
    sweep_all(&setups, quick);
}

#[test]
#[ignore = "takes minutes"]
fn every_point_of_every_card() {
    let (mut setups, wanted) = (Setup::all(), std::env::var("SWEEP").unwrap_or_default());
    setups.retain(|setup| setup.name().contains(&wanted));
    sweep_all(&setups, |fate| match fate {
        Fate::Refused => &[Reaction::TryAgain, Reaction::DropAll],
        _ => &[Reaction::DropAll],
    });
}
