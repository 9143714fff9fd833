//! Whatever a card says, the driver neither panics nor hangs, allocates without bound or loses
//! track of a buffer. `LIES_ROUNDS` multiplies the random cases.

mod fields;
mod heap;
mod lie;
mod script;
mod tour;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use mlx_pmd::model::{Profile, Statement};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use lie::{Change, Lie};
use tour::{Extent, Outcome, Setup};

/// The longest command, which gives firmware its most pages, is the largest that there may be.
const LARGEST_ALLOCATION: usize = 64 << 20;

fn bounded<T>(work: impl FnOnce() -> T) -> T {
    let (result, largest) = heap::largest_allocation(work);
    assert!(largest <= LARGEST_ALLOCATION, "{largest} bytes at once");
    result
}

fn tour(setup: Setup, lies: &[Lie]) -> Outcome {
    bounded(|| setup.tour(Extent::Whole, lies))
}

#[test]
fn an_honest_card_gives_no_error_on_the_tour() {
    let older = [Profile::Cx3, Profile::Tavor, Profile::Arbel];
    for profile in Profile::MLX5.into_iter().chain(older) {
        for settings in [0, 0x1b, 0x60, 0xa6] {
            let setup = Setup::new(profile, settings);
            let outcome = tour(setup, &[]);
            assert_eq!(outcome.errors, [""; 0], "{setup:?}");
            assert!(outcome.received >= 80 || older[1..].contains(&profile));
        }
    }
}

/// Gives each field of the first setup's family its extreme values, on the first card that has it.
fn sweep(setups: &[Setup], wanted: fn(&fields::Field) -> bool, unheard: &[&str]) {
    let (mut failures, mut missed) = (Vec::new(), BTreeSet::new());
    let (mut fields, mut noticed) = (fields::of(setups[0].profile), 0);
    fields.retain(wanted);
    for field in &fields {
        let extent = match script::is_completion(field) {
            true => Extent::Traffic,
            false => Extent::Whole,
        };
        let changes: &[_] = match field.place.width {
            1 => &[Change::Add(1)],
            _ => &[Change::Set(0), Change::Set(u64::MAX)],
        };
        let mut setups = setups;
        for &change in changes {
            // A counter that stood still would count nothing.
            let mut lie = Lie::always(field.place, change);
            lie.skip = usize::from(field.place.width == 64 && is_counter(field));
            while let [setup, rest @ ..] = setups {
                match survive((&field.name, change), || {
                    bounded(|| setup.tour(extent, &[lie]))
                }) {
                    Ok(outcome) if outcome.lies == 0 => {
                        setups = rest;
                        continue;
                    }
                    Ok(outcome) => noticed += usize::from(!outcome.errors.is_empty()),
                    Err(case) => failures.push(case),
                }
                break;
            }
        }
        missed.extend(setups.is_empty().then_some(&*field.name));
    }
    println!("{} fields, {noticed} lies ended in an error", fields.len());
    assert_eq!(failures, [""; 0]);
    assert_eq!(Vec::from_iter(missed), unheard, "never lied about");
    assert!(noticed > 0);
}

fn is_counter(field: &fields::Field) -> bool {
    matches!(
        field.place.statement,
        Statement::Reply {
            opcode: 0x49 | 0x76f | 0x770 | 0x805 | 0x93b,
            ..
        }
    )
}

fn survive<T>(case: impl Debug, work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| format!("{case:?}"))
}

fn mlx5() -> [Setup; 2] {
    [
        Setup::new(Profile::Cx7, Setup::SOFTWARE | 2),
        Setup::new(Profile::Cx8, 0x86),
    ]
}

fn is_capability(field: &fields::Field) -> bool {
    matches!(
        field.place.statement,
        Statement::Reply { opcode: 0x100, .. }
    )
}

#[test]
fn every_capability_of_mlx5_may_be_extreme() {
    sweep(&mlx5(), is_capability, &[]);
}

#[test]
fn every_other_field_of_mlx5_may_be_extreme() {
    // Two are only written, and the last is read only beside a syndrome.
    let unheard = [
        "InitSegment.cmdq_phy_addr_63_32",
        "InitSegment.command_doorbell_vector",
        "InitSegment.reset_requested",
    ];
    sweep(&mlx5(), |field| !is_capability(field), &unheard);
}

const ONLY_WRITTEN: &[&str] = &["Hcr.input", "Hcr.modifier", "Hcr.token"];

#[test]
fn every_field_of_connectx3_may_be_extreme() {
    sweep(&[Setup::new(Profile::Cx3, 2)], |_| true, ONLY_WRITTEN);
}

#[test]
fn every_field_of_infinihost_may_be_extreme() {
    for profile in [Profile::Tavor, Profile::Arbel] {
        sweep(&[Setup::new(profile, 0)], |_| true, ONLY_WRITTEN);
    }
}

fn lie_about(profile: Profile, name: &str, value: u64) -> Lie {
    let field = fields::of(profile).into_iter().find(|it| it.name == name);
    Lie::always(field.expect(name).place, Change::Set(value))
}

#[track_caller]
fn assert_refused(setup: Setup, lies: &[Lie], why: &str) {
    let errors = tour(setup, lies).errors;
    assert!(errors.iter().any(|it| it.contains(why)), "{errors:?}");
}

#[test]
fn all_counters_may_leap_at_once() {
    for setup in [
        mlx5()[1],
        Setup::new(Profile::Cx7, 0x20),
        Setup::new(Profile::Cx3, 0),
    ] {
        let mut fields = fields::of(setup.profile);
        fields.retain(|field| field.place.width == 64 && is_counter(field));
        for (value, skip) in [(u64::MAX, 2), (u64::MAX / 3, 4), (1 << 63, 6)] {
            let leap = |field: &fields::Field| Lie {
                skip,
                ..Lie::always(field.place, Change::Set(value))
            };
            let outcome = tour(setup, &Vec::from_iter(fields.iter().map(leap)));
            assert!(outcome.lies > 0 && outcome.errors.is_empty(), "{outcome:?}");
        }
    }
}

#[test]
fn firmware_cannot_ask_for_a_deadline_that_never_comes() {
    let lie = |name, value| lie_about(Profile::Cx5, name, value);
    let mut stuck = lie("InitSegment.initializing", 1);
    // Its word is read twice before the command queue is announced.
    stuck.skip = 2;
    let lies = [lie("InitSegment.cmd_q_init_to", u64::MAX), stuck];
    assert_refused(Setup::new(Profile::Cx5, 0), &lies, "600");
}

#[test]
fn firmware_cannot_ask_for_any_amount_of_memory() {
    let pages = lie_about(Profile::Cx5, "QueryPagesOut.num_pages", (1 << 22) + 1);
    assert_refused(Setup::new(Profile::Cx5, 0), &[pages], "more pages");
    for profile in [Profile::Cx3, Profile::Arbel] {
        let lies = ["qpc_entry", "reserved_qps", "max_icm_size"];
        let lies = lies.map(|name| lie_about(profile, &format!("Limits.{name}"), u64::MAX));
        assert_refused(Setup::new(profile, 0), &lies, "entries of 65535 bytes");
    }
}

#[test]
fn memory_on_the_card_cannot_wrap_around() {
    let name = "DeviceMemoryCaps.steering_sw_icm_start_address";
    let lie = lie_about(Profile::Cx7, name, u64::MAX << 12);
    assert_refused(mlx5()[0], &[lie], "past the last address");
    let lie = lie_about(Profile::Tavor, "CardMemory.start", u64::MAX << 12);
    assert_refused(Setup::new(Profile::Tavor, 0), &[lie], "has room for 0");
}

fn random(extent: Extent, cases: u32) {
    let rounds = std::env::var("LIES_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let mut runner = TestRunner::new(ProptestConfig {
        cases: cases * rounds,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Default::default()
    });
    let (told, scripts) = (
        std::cell::Cell::new(0),
        vec(any::<u8>(), 2 + script::LIE..2 + 7 * script::LIE),
    );
    let played = runner.run(&scripts, |bytes| {
        let outcome = bounded(|| script::play(extent, &bytes)).unwrap();
        told.set(told.get() + u32::from(outcome.lies > 0));
        Ok(())
    });
    played.unwrap();
    assert!(told.get() > cases * rounds / 2, "few lies were told");
}

#[test]
fn random_replies_events_and_registers_are_survived() {
    random(Extent::Whole, 200);
}

#[test]
fn random_completions_are_survived() {
    random(Extent::Traffic, 200);
}
