//! Growing a list without aborting the process.

use crate::error::{During, Result};

/// Makes room for `additional` elements. The lists that grow with the rules reach tens of megabytes,
/// so running out of memory for one has to be an error that the application can handle.
#[inline]
pub(super) fn reserve<T>(list: &mut Vec<T>, additional: usize) -> Result<()> {
    (list.try_reserve(additional).map_err(Into::into)).during("allocate the lists for more rules")
}
