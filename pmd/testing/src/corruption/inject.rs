//! A change to some bits of what a card reports, and the hook that makes a model apply it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlx_pmd::model::{Model, Statement};

/// More reports than the driver reads while it polls until any of its deadlines. A driver that
/// reads this many is in an endless loop.
const MAX_REPORTS: usize = 5_000_000;

/// A range of bits in one kind of report.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    /// The kind of report.
    pub statement: Statement,
    /// The byte offset of the big-endian word, or double word, that holds the bits.
    pub offset: usize,
    /// The number of the lowest bit.
    pub low: u32,
    /// The number of bits. Over 32, they are in a double word.
    pub width: u32,
}

/// What happens to the bits.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// They are replaced by the low bits of this value.
    Set(u64),
    /// This is added to them, and the sum wraps.
    Add(i8),
    /// Only the highest bit is set.
    Half,
}

/// A change to one location in some consecutive reports of its kind.
#[derive(Clone, Copy, Debug)]
pub struct Corruption {
    /// Which bits change.
    pub location: Location,
    /// How they change.
    pub change: Change,
    /// How many reports of this kind pass unchanged first.
    pub skip: usize,
    /// How many are changed after those.
    pub times: usize,
}

impl Corruption {
    /// Changes every report of its kind.
    pub fn always(location: Location, change: Change) -> Corruption {
        Corruption {
            location,
            change,
            skip: 0,
            times: usize::MAX,
        }
    }

    /// Changes the bytes of one report.
    fn apply(&self, bytes: &mut [u8]) {
        let Location { low, width, .. } = self.location;
        let (offset, len) = (self.location.offset, if width > 32 { 8 } else { 4 });
        let bytes = bytes.iter_mut().skip(offset).take(len);
        let mut bytes: Vec<_> = bytes.collect();
        let word = (bytes.iter()).fold(0, |word, byte| word << 8 | u64::from(**byte));
        let mask = u64::MAX >> (64 - width) << low;
        let value = match self.change {
            Change::Set(value) => value,
            Change::Add(step) => (word >> low).wrapping_add_signed(step.into()),
            Change::Half => 1 << (width - 1),
        };
        let word = word & !mask | value << low & mask;
        for (byte, value) in bytes.iter_mut().rev().zip(word.to_le_bytes()) {
            **byte = value;
        }
    }
}

/// Makes `model` apply `corruptions`. The result counts the changes that have been made.
///
/// # Safety
///
/// As for [`Model::lie`].
#[allow(unsafe_code)]
pub unsafe fn inject(model: &Model, corruptions: &[Corruption]) -> Arc<AtomicUsize> {
    let mut corruptions: Vec<_> = corruptions
        .iter()
        .map(|&corruption| (corruption, 0usize))
        .collect();
    let (changed, mut reports) = (Arc::<AtomicUsize>::default(), 0);
    let count = changed.clone();
    let hook = move |statement, bytes: &mut [u8]| {
        reports += 1;
        assert!(reports != MAX_REPORTS, "the driver does not give up");
        for (corruption, seen) in &mut corruptions {
            if corruption.location.statement == statement {
                if seen
                    .checked_sub(corruption.skip)
                    .is_some_and(|n| n < corruption.times)
                {
                    corruption.apply(bytes);
                    count.fetch_add(1, Relaxed);
                }
                *seen += 1;
            }
        }
    };
    // SAFETY: the caller makes the same promise.
    unsafe { model.lie(hook) };
    changed
}
