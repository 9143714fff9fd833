//! The fields of the initialisation segment, as registers.

use crate::bus::Function;
use crate::layout::Field;

/// The only BAR.
pub(in crate::mlx5) const BAR: u8 = 0;

pub(in crate::mlx5) fn read(function: &dyn Function, field: Field) -> u32 {
    field.of(function.read(BAR, field.offset as u64))
}

/// Writes the field's whole word, with its other fields zero.
pub(super) fn write(function: &dyn Function, field: Field, value: u32) {
    function.write(BAR, field.offset as u64, field.with(value));
}
