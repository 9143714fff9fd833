//! Trials and the search on the real driver and model, under a made-up clock.

use clap::{Args as _, FromArgMatches};
use mlx_pmd::model::Fault;
use mlx_pmd::{Queues, RxQueue, TxQueue};

use super::search::{Search, Verdict};
use super::trial::{Counts, Plan, Trial};
use super::{Args, Case, Session, verdict};
use crate::traffic::Rig;
use crate::traffic::probe::line_bits;
use crate::traffic::testing::{Bench, without_allocating};

const MS: u64 = 1_000_000;

fn open(spec: &str, queues: usize) -> (Bench, Vec<(RxQueue, TxQueue)>) {
    let (bench, Queues { rx, tx }) = Bench::new(spec, queues);
    (bench, rx.into_iter().zip(tx).collect())
}

fn plan(rate: f64, wires_wait: bool) -> Plan {
    Plan {
        rate: Some(rate),
        duration: 100 * MS,
        burst: 32,
        timeout: 2 * MS,
        wires_wait,
    }
}

fn run(bench: &Bench, queues: &mut [(RxQueue, TxQueue)], size: usize, plan: Plan) -> Counts {
    let trial = Trial::new(plan, bench.probes(size), &bench.pool, 1);
    let worker = trial.worker(queues).unwrap();
    without_allocating(|| worker.run(bench)).unwrap()
}

#[test]
fn the_search_finds_a_wires_rate_though_the_thread_keeps_losing_its_core() {
    for (card, size, queues) in [("cx6dx", 64, 1), ("cx3", 1518, 2)] {
        let (mut bench, mut queues) = open(&format!("model0,card={card},rate=100M"), queues);
        bench.absences = Some((3 * MS, 4 * MS));
        let search = Search {
            ceiling: 1e6,
            floor: 100.0,
            resolution: 0.005,
        };
        let trial = |rate| {
            Ok(verdict(
                &run(&bench, &mut queues, size, plan(rate, true)),
                rate,
            ))
        };
        let found = search.run(trial).unwrap().unwrap() * line_bits(size);
        assert!((found / 100e6 - 1.0).abs() < 0.02, "{card}: {found}");
    }
}

#[test]
fn a_sender_that_falls_short_passes_no_trial_on_a_wire_that_does_not_wait() {
    let (mut bench, mut queues) = open("model0,rate=100M", 4);
    let counts = run(&bench, &mut queues, 64, plan(100e3, false));
    assert!(counts.intact() && counts.reached(100e3));
    assert_eq!(counts.sent, 10_000);
    for (rx, tx) in &queues {
        assert!(rx.stats().packets > 1000 && tx.stats().packets == 2500);
    }
    bench.absences = Some((30 * MS, 4 * MS));
    let counts = run(&bench, &mut queues, 64, plan(100e3, false));
    // It lost nothing, because it did not catch up in a burst.
    assert!(counts.intact() && !counts.reached(100e3));
}

#[test]
fn the_frames_of_the_drain_are_no_loss_and_no_part_of_the_rate() {
    let (bench, mut queues) = open("model0,rate=100M", 1);
    let mut plan = plan(0.0, true);
    (plan.rate, plan.duration) = (None, 5 * MS);
    let counts = run(&bench, &mut queues, 1518, plan);
    // The line carries 40.6 frames in that time, and holds 8 more.
    let bits = counts.receive_rate() * line_bits(1518);
    assert!((97e6..=100e6).contains(&bits), "{bits}");
    assert!(counts.received >= 48, "{counts:?}");
}

#[test]
fn a_duplicate_does_not_make_up_for_a_loss() {
    let (bench, mut queues) = open("model0,stall=1s,stall_after=99", 1);
    let (probes, mut frame) = (bench.probes(64), [0; 60]);
    probes.write(&mut frame, 1);
    bench.model.inject(&frame);
    let trial = Trial::new(plan(1000.0, false), probes, &bench.pool, 1);
    let counts = trial.worker(&mut queues).unwrap().run(&bench).unwrap();
    assert_eq!((counts.sent, counts.received), (100, 100));
    assert!(!counts.intact());
}

#[test]
fn the_search_ends_at_its_ceiling_its_resolution_or_its_floor() {
    let search = Search {
        ceiling: 1e6,
        floor: 10.0,
        resolution: 0.01,
    };
    let find = |limit: f64| {
        let trial = |rate| match rate <= limit {
            true => Ok(Verdict::Passed),
            false => Ok(Verdict::Failed(limit / rate)),
        };
        search.run(trial).unwrap()
    };
    assert_eq!((find(2e6), find(0.0)), (Some(1e6), None));
    for limit in [50.0, 1234.0, 499_999.0, 999_999.0] {
        assert!(
            (0.99 * limit..=limit).contains(&find(limit).unwrap()),
            "{limit}"
        );
    }
}

#[test]
fn a_result_is_flagged_by_the_pause_frames_of_its_own_run() {
    let line = "throughput --vdev model0 --no-search --duration 1ms".split(' ');
    let matches = Args::augment_args(clap::Command::default()).get_matches_from(line);
    let args = &Args::from_arg_matches(&matches).unwrap();
    let mut rig = Rig::open(&args.rig, 1, &args.config(1)).unwrap();
    let queues = rig.start(&args.config(1)).unwrap();
    let pause = |received, sent| {
        rig.model().fault(Fault::PauseFrames { received, sent });
        rig.model().settle();
    };
    pause(1_000_000, 70_000);
    let (shares, before) = (rig.deal(queues), rig.pauses().unwrap());
    let (rig, size, burst, queues) = (&rig, 64, 32, 1);
    let mut session = Session { args, rig, shares };
    let mut report = (session
        .measure(Case {
            size,
            burst,
            queues,
        })
        .unwrap())
    .unwrap();
    assert!(!report.to_string().contains("pause"), "{report}");

    pause(12, 5);
    report.pauses = rig.pauses().unwrap().since(before);
    assert!(
        report
            .to_string()
            .contains("12 received, 5 sent: FLOW CONTROL")
    );
    assert_eq!(report.json()["pause_frames"]["sent"], 5);
}
