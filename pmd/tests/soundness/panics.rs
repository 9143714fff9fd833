//! A panic in the application's code, wherever the library calls it or is called by it, frees no
//! memory that a card may still use.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use mlx_pmd::model::Profile;
use mlx_pmd::*;

use crate::busy_card::{BusyCard, KINDS, Kind, quiet_panic};

const ETHERNET: [Kind; 2] = [Kind::Plain(Profile::Cx6dx), Kind::Plain(Profile::Cx3)];

fn panics(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_err()
}

#[test]
fn unwinding_takes_a_busy_card_down_in_order() {
    for kind in KINDS {
        let mut busy = BusyCard::new(kind);
        let values = std::mem::take(&mut busy.values);
        assert!(panics(move || {
            let _dropped_by_unwinding = values;
            quiet_panic()
        }));
        busy.assert_dma_is_safe(&format!("{kind:?}"));
        busy.finish();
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
            let mut busy = BusyCard::new(kind);
            let (mut burst, mut seen) = (busy.packets.take().unwrap(), 0);
            let mut visit = || match (seen += 1, seen > at) {
                (_, true) => quiet_panic(),
                _ => seen % 2 == 0,
            };
            assert!(panics(|| walk(&mut burst, &mut visit)));
            busy.get::<TxQueue>().unwrap().send(&mut burst).unwrap();
            busy.wire_state.open.store(true, Relaxed);
            busy.assert_dma_is_safe("");
            let pool = busy.take::<Pool>().unwrap();
            busy.finish();
            assert_eq!(pool.available(), pool.capacity());
        }
    }
}

/// Opens and drops a card again and again. `arm` sets up a panic at the first possible point, then
/// at the second, and so on until none is reached.
fn panic_at_every_point(kind: Kind, arm: impl Fn(&BusyCard, usize)) {
    for point in 1.. {
        let (mut busy, case) = (BusyCard::empty(kind), format!("{kind:?}, point {point}"));
        arm(&busy, point);
        let mut panicked = panics(|| busy.fill().unwrap());
        for index in 0..busy.values.len() {
            panicked |= panics(|| busy.values[index] = None);
            let panic_countdown = busy.wire_state.panic_countdown.swap(0, Relaxed);
            busy.assert_dma_is_safe(&case);
            busy.wire_state
                .panic_countdown
                .store(panic_countdown, Relaxed);
        }
        // A panic resets the model without the driver's knowledge, so other violations are to be
        // expected.
        let mut violations = busy.models[0].violations();
        violations.retain(|violation| violation.to_string().contains("unmapped while"));
        assert!(violations.is_empty(), "{case}: {violations:?}");
        if !panicked {
            return assert!(point > 20, "{case}");
        }
    }
}

/// A model calls its wire while the driver waits for a command, so the panic unwinds through the
/// driver.
#[test]
fn a_wire_that_panics_at_any_step_frees_nothing_under_the_card() {
    for kind in ETHERNET {
        panic_at_every_point(kind, |busy, step| {
            busy.wire_state.panic_countdown.store(step, Relaxed)
        });
    }
}

thread_local! {
    /// While this is `Some`, the logger counts the driver's records here and panics at each.
    static DRIVER_RECORDS: Cell<Option<usize>> = const { Cell::new(None) };
    /// Each record of the model decrements this. The logger panics when it reaches zero.
    static MODEL_COUNTDOWN: Cell<usize> = const { Cell::new(0) };
}

struct PanickingLogger;

impl log::Log for PanickingLogger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        if record.target().starts_with("mlx_pmd_model") {
            if MODEL_COUNTDOWN.replace(MODEL_COUNTDOWN.get().saturating_sub(1)) == 1 {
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
    log::set_logger(&PanickingLogger).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    for kind in KINDS {
        DRIVER_RECORDS.set(Some(0));
        let mut busy = BusyCard::new(kind);
        busy.assert_dma_is_safe(&format!("{kind:?}"));
        busy.finish();
        assert!(DRIVER_RECORDS.take() > Some(20), "{kind:?}");
    }
    panic_at_every_point(Kind::Plain(Profile::Cx3), |_, nth| MODEL_COUNTDOWN.set(nth));
    log::set_max_level(log::LevelFilter::Off);
}
