//! Whichever firmware command, DMA mapping or allocation fails between open and close, the error
//! names it, nothing leaks, nothing is freed under the card, and the next open works.
//!
//! A run of the scenario without a failure counts the requests. The scenario then runs once for
//! each request, with that one refused. A command is also made to hang, to complete late, and to
//! complete just in time. `trial` makes the checks.
//!
//! CI sweeps a few cards. This sweeps all, or those whose names contain `$SWEEP`:
//!
//! ```text
//! cargo test -p mlx-pmd --test failures -- --ignored --nocapture
//! ```

mod driver_log;
mod host_memory;
mod point;
mod scenario;
mod setup;
mod trial;

use std::collections::BTreeMap;
use std::sync::Mutex;

use mlx_pmd::model::Profile;

use point::{Failure, FailurePoint, Request};
use setup::{Setup, Variant};
use trial::{Phase, Reaction, RequestCounts};

/// The driver keeps a process-wide list. With two tests at once, one thread would free what the other
/// has allocated, and the leak check counts by thread.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Lists every way in which each of the counted requests can fail.
fn points(setup: Setup, request_counts: &RequestCounts) -> Vec<FailurePoint> {
    let mut points = Vec::new();
    for (column, request) in Request::ALL.into_iter().enumerate() {
        let count: u64 = request_counts.iter().map(|phase| phase[column]).sum();
        if request == Request::Heap || !matches!(setup.1, Variant::Large | Variant::ManyRules) {
            for &failure in request.failures() {
                points.extend((0..count).map(|nth| FailurePoint {
                    request,
                    nth,
                    failure,
                }));
            }
        }
    }
    points
}

/// Tries each failure point with each of its `reactions`. Returns the number of points, and the
/// problems that were found.
fn sweep(setup: Setup, reactions: fn(Failure) -> &'static [Reaction]) -> (usize, Vec<String>) {
    driver_log::install();
    let (request_counts, problems) = trial::run(setup, None, Reaction::DropAll);
    assert!(problems.is_empty(), "{}: {problems:#?}", setup.name());
    let [commands, _, mappings, memory, _] = request_counts[Phase::Open as usize];
    assert!(
        commands > 0 && mappings > 0 && memory > 0,
        "{request_counts:?}"
    );

    let mut points = points(setup, &request_counts);
    points.retain(|point| !reactions(point.failure).is_empty());
    let mut first_points = BTreeMap::new();
    for &point in &points {
        for &reaction in reactions(point.failure) {
            for problem in trial::run(setup, Some(point), reaction).1 {
                first_points.entry(problem).or_insert((point, reaction));
            }
        }
    }
    let phases = Phase::ALL.map(|phase| {
        let [first, second, mappings, memory, heap] = request_counts[phase as usize];
        format!("{phase:?} {}/{mappings}/{memory}/{heap}", first + second)
    });
    let failures = points
        .iter()
        .filter(|point| !matches!(point.failure, Failure::Slow));
    let (name, count) = (setup.name(), failures.count());
    println!("{name}: {count} points; {}", phases.join(", "));
    let describe =
        |(problem, (point, reaction))| format!("{name}: {problem} ({point:?}, {reaction:?})");
    (count, first_points.into_iter().map(describe).collect())
}

/// Sweeps each setup, prints a summary, and fails if any problem was found.
fn sweep_all(setups: &[Setup], reactions: fn(Failure) -> &'static [Reaction]) {
    let _guard = ONE_AT_A_TIME.lock();
    println!("commands/DMA mappings/DMA allocations/large heap allocations, on the model:");
    let (mut total, mut problems) = (0, Vec::new());
    for &setup in setups {
        let (count, found) = sweep(setup, reactions);
        found.iter().for_each(|problem| println!("  {problem}"));
        total += count;
        problems.extend(found);
    }
    println!("{total} failure points tried on {} set-ups", setups.len());
    assert!(
        total > 0 && problems.is_empty(),
        "{} problems",
        problems.len()
    );
}

/// The reactions that CI tries: a retry after a refusal, and dropping everything after a timeout.
fn quick(failure: Failure) -> &'static [Reaction] {
    match failure {
        Failure::Refused => &[Reaction::TryAgain],
        Failure::Late | Failure::Hangs => &[Reaction::DropAll],
        Failure::Slow => &[],
    }
}

#[test]
fn every_point_of_the_older_families() {
    let setups = [
        Setup(Profile::Cx3, Variant::Plain),
        Setup(Profile::Tavor, Variant::Plain),
        Setup(Profile::Arbel, Variant::Plain),
    ];
    sweep_all(&setups, quick);
}

#[test]
fn every_point_of_mlx5() {
    let setups = [
        Setup(Profile::Cx8, Variant::DataDirect),
        Setup(Profile::Cx6dx, Variant::Striding),
        Setup(Profile::Cx7, Variant::Large),
        Setup(Profile::Cx7, Variant::ManyRules),
    ];
    sweep_all(&setups, quick);
}

#[test]
#[ignore = "takes minutes"]
fn every_point_of_every_card() {
    let (mut setups, wanted) = (Setup::all(), std::env::var("SWEEP").unwrap_or_default());
    setups.retain(|setup| setup.name().contains(&wanted));
    sweep_all(&setups, |failure| match failure {
        Failure::Refused => &[Reaction::TryAgain, Reaction::DropAll],
        _ => &[Reaction::DropAll],
    });
}

#[test]
fn the_health_buffer_is_logged_once() {
    use mlx_pmd::model::{Fault, FirmwareError};
    use mlx_pmd_testing::{Rig, config};

    let _guard = ONE_AT_A_TIME.lock();
    driver_log::install();
    for error in [FirmwareError::Internal, FirmwareError::Overheated] {
        let rig = Rig::new(Profile::Cx6dx, &config(16));
        rig.model.fault(Fault::Firmware(error));
        _ = (rig.card.poll(), rig.port.link());
        let buffer = rig.card.health_buffer().unwrap().to_string();
        drop(rig);
        let warnings = driver_log::DRIVER_LOG.take().warnings;
        let logged = warnings.iter().filter(|line| line.contains(&buffer));
        assert_eq!(logged.count(), 1, "{warnings:?}");
    }
}
