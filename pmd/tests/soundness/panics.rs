//! Panics in the application's code, wherever the library calls it or is called by it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use mlx_pmd::model::Profile;
use mlx_pmd::*;

use crate::set::{KINDS, Kind, Set, quiet_panic};

const ETHERNET: [Kind; 2] = [Kind::Plain(Profile::Cx6dx), Kind::Plain(Profile::Cx3)];

fn panics(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_err()
}

#[test]
fn unwinding_takes_a_busy_card_down_in_order() {
    for kind in KINDS {
        let mut set = Set::new(kind);
        let values = std::mem::take(&mut set.values);
        assert!(panics(move || {
            let _dropped_by_unwinding = values;
            quiet_panic()
        }));
        set.provoke(&format!("{kind:?}"));
        set.finish();
    }
}

#[test]
fn a_panic_in_mid_burst_neither_loses_nor_doubles_a_buffer() {
    type Walk = fn(&mut Burst, &mut dyn FnMut() -> bool);
    let walks: [Walk; 2] = [
        |burst, visit| burst.retain(|_| visit()),
        |burst, visit| burst.drain().for_each(|_| _ = visit()),
    ];
    for kind in ETHERNET {
        for (walk, at) in (0..8).map(|nth| (walks[nth % 2], nth / 2)) {
            let mut set = Set::new(kind);
            let (mut burst, mut seen) = (set.packets.take().unwrap(), 0);
            let mut visit = || match (seen += 1, seen > at) {
                (_, true) => quiet_panic(),
                _ => seen % 2 == 0,
            };
            assert!(panics(|| walk(&mut burst, &mut visit)));
            set.get::<TxQueue>().unwrap().send(&mut burst).unwrap();
            set.gate.open.store(true, Relaxed);
            set.provoke("");
            let pool = set.take::<Pool>().unwrap();
            set.finish();
            assert_eq!(pool.available(), pool.capacity());
        }
    }
}

/// Has a panic strike at the first point that `arm` can name, then at the second, and so on through
/// a card's whole life.
fn strike_at_every_point(kind: Kind, arm: impl Fn(&Set, usize)) {
    for point in 1.. {
        let (mut set, case) = (Set::empty(kind), format!("{kind:?}, point {point}"));
        arm(&set, point);
        let mut struck = panics(|| set.fill().unwrap());
        for index in 0..set.values.len() {
            struck |= panics(|| set.values[index] = None);
            let fuse = set.gate.fuse.swap(0, Relaxed);
            set.provoke(&case);
            set.gate.fuse.store(fuse, Relaxed);
        }
        // The driver does not know that the card was reset, and may break other rules.
        let mut violations = set.models[0].violations();
        violations.retain(|violation| violation.to_string().contains("unmapped while"));
        assert!(violations.is_empty(), "{case}: {violations:?}");
        if !struck {
            return assert!(point > 20, "{case}");
        }
    }
}

/// A model calls its wire while the driver waits for a command.
#[test]
fn a_wire_that_panics_at_any_step_frees_nothing_under_the_card() {
    for kind in ETHERNET {
        strike_at_every_point(kind, |set, step| set.gate.fuse.store(step, Relaxed));
    }
}

thread_local! {
    /// While it counts, the logger panics at each record of the driver.
    static DRIVER_RECORDS: Cell<Option<usize>> = const { Cell::new(None) };
    /// It also panics at the model's record that brings this to zero.
    static MODEL_FUSE: Cell<usize> = const { Cell::new(0) };
}

struct Panicking;

impl log::Log for Panicking {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        if record.target().starts_with("mlx_pmd_model") {
            if MODEL_FUSE.replace(MODEL_FUSE.get().saturating_sub(1)) == 1 {
                quiet_panic();
            }
        } else if let Some(count) = DRIVER_RECORDS.get() {
            DRIVER_RECORDS.set(Some(count + 1));
            quiet_panic();
        }
    }

    fn flush(&self) {}
}

#[test]
fn a_logger_that_panics_frees_nothing_under_the_card() {
    log::set_logger(&Panicking).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    for kind in KINDS {
        DRIVER_RECORDS.set(Some(0));
        let mut set = Set::new(kind);
        set.provoke(&format!("{kind:?}"));
        set.finish();
        assert!(DRIVER_RECORDS.take() > Some(20), "{kind:?}");
    }
    strike_at_every_point(Kind::Plain(Profile::Cx3), |_, nth| MODEL_FUSE.set(nth));
    log::set_max_level(log::LevelFilter::Off);
}
