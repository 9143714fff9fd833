//! One falsehood, and a model that tells some.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlx_pmd::model::{Model, Statement};

/// More than any deadline takes to poll. A driver that hears more is stuck.
const MOST_STATEMENTS: usize = 5_000_000;

/// Some bits of a statement, within the big-endian word or double word at `offset`.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub statement: Statement,
    pub offset: usize,
    pub low: u32,
    pub width: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Set(u64),
    Add(i8),
    /// Only the highest bit is set.
    Half,
}

#[derive(Clone, Copy, Debug)]
pub struct Lie {
    pub place: Place,
    pub change: Change,
    /// How many such statements are true first, and how many are false then.
    pub skip: usize,
    pub times: usize,
}

impl Lie {
    pub fn always(place: Place, change: Change) -> Lie {
        Lie {
            place,
            change,
            skip: 0,
            times: usize::MAX,
        }
    }

    fn tell(&self, bytes: &mut [u8]) {
        let Place { low, width, .. } = self.place;
        let (offset, len) = (self.place.offset, if width > 32 { 8 } else { 4 });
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

/// Makes `model` tell these lies. The result counts the statements that they have changed.
///
/// # Safety
///
/// As for [`Model::lie`].
#[allow(unsafe_code)]
pub unsafe fn tell(model: &Model, lies: &[Lie]) -> Arc<AtomicUsize> {
    let mut lies: Vec<_> = lies.iter().map(|&lie| (lie, 0usize)).collect();
    let (changed, mut statements) = (Arc::<AtomicUsize>::default(), 0);
    let count = changed.clone();
    let falsify = move |statement, bytes: &mut [u8]| {
        statements += 1;
        assert!(statements != MOST_STATEMENTS, "the driver does not give up");
        for (lie, seen) in &mut lies {
            if lie.place.statement == statement {
                if seen.checked_sub(lie.skip).is_some_and(|n| n < lie.times) {
                    lie.tell(bytes);
                    count.fetch_add(1, Relaxed);
                }
                *seen += 1;
            }
        }
    };
    // SAFETY: the caller makes the same promise.
    unsafe { model.lie(falsify) };
    changed
}
