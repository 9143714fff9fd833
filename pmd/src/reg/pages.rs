//! Memory seen as pages of one size.

use crate::error::{Error, Parameter, Result};
use crate::mem::{DmaRegion, Extent, LARGEST_PAGE};

const SMALLEST_PAGE: usize = 4096;

/// Pages that follow each other in the card's address space.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub first: u64,
    pub count: usize,
}

/// The pages of a span. They are worked out as needed, and never listed.
pub(crate) struct PageList<'a> {
    span: &'a DmaRegion,
    page_size: usize,
}

/// The largest page within which the processor's and the card's offsets agree, and at whose edges
/// the extents meet.
fn largest_fit(span: &DmaRegion) -> usize {
    let (mut address, mut mask) = (span.address(), LARGEST_PAGE as u64);
    for (nth, Extent { iova, len }) in span.extents().enumerate() {
        mask |= address ^ iova.0;
        mask |= if nth > 0 { address } else { 0 };
        address += len as u64;
    }
    1 << mask.trailing_zeros()
}

impl<'a> PageList<'a> {
    pub fn new(span: &'a DmaRegion, page_size: Option<usize>) -> Result<PageList<'a>> {
        if span.len() == 0 {
            return Err(Error::invalid("an empty region cannot be registered"));
        }
        let fit = largest_fit(span);
        let (first, last) = (span.address(), span.address() + span.len() as u64 - 1);
        let enough = ((first ^ last) as usize + 1).next_power_of_two();
        let page_size = page_size.unwrap_or(fit.min(enough.max(SMALLEST_PAGE)));
        Error::check_power_of_two(Parameter::PageSize, page_size, SMALLEST_PAGE..=LARGEST_PAGE)?;
        if page_size > fit {
            return Err(Error::invalid(format!(
                "pages of {page_size} bytes cannot describe this memory; the largest that can have {fit}"
            )));
        }
        Ok(PageList { span, page_size })
    }

    /// Uses pages of at most `limit` bytes, a power of two from 4 KiB on.
    pub fn limit_page_size(&mut self, limit: usize) {
        self.page_size = self.page_size.min(limit);
    }

    /// Uses pages of at least `least` bytes, as far as they fit, and returns their size.
    pub fn raise_page_size(&mut self, least: usize) -> usize {
        self.page_size = self.page_size.max(least.min(largest_fit(self.span)));
        self.page_size
    }

    pub fn page_size(&self) -> usize {
        self.page_size
    }

    pub fn count(&self) -> usize {
        let skipped = self.span.address() as usize % self.page_size;
        (skipped + self.span.len()).div_ceil(self.page_size)
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Run> + '_ {
        self.span.extents().map(|Extent { iova, len }| {
            let skipped = iova.0 as usize % self.page_size;
            Run {
                first: iova.0 - skipped as u64,
                count: (skipped + len).div_ceil(self.page_size),
            }
        })
    }
}
