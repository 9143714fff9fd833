//! Reads and writes the initialisation segment: the registers at the start of BAR 0.

use crate::bus::Function;
use crate::layout::Field;

/// The initialisation segment and the UARs are all in BAR 0.
pub(super) const BAR: u8 = 0;

pub(super) fn read(function: &dyn Function, field: Field) -> u32 {
    field.of(function.read(BAR, field.offset as u64))
}

/// Writes the field's whole word, with its other fields zero.
pub(super) fn write(function: &dyn Function, field: Field, value: u32) {
    function.write(BAR, field.offset as u64, field.with(value));
}
