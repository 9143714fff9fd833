//! Zeroed host pages.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use crate::fork::NotInherited;

pub(crate) const HUGEPAGE: usize = 2 << 20;

/// Whether DMA memory may come from 2 MiB hugepages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hugepages {
    /// Use them while the system has free ones, and ordinary pages otherwise.
    #[default]
    IfAvailable,
    /// Use ordinary pages.
    Never,
}

pub(super) fn host_page() -> usize {
    rustix::param::page_size()
}

/// An anonymous mapping. From half a hugepage up it is whole, aligned hugepage frames.
pub(super) struct Pages {
    map: NotInherited<MmapRaw>,
    skip: usize,
    len: usize,
    /// What its address and length are multiples of.
    pub granule: usize,
    pub huge: bool,
}

impl Pages {
    /// Ordinary pages are aligned to `align` too, at the cost of addresses that are never touched.
    pub fn new(
        len: usize,
        align: usize,
        hugepages: Hugepages,
        numa_node: Option<u32>,
    ) -> io::Result<Pages> {
        let page = host_page();
        let large = len >= HUGEPAGE / 2;
        let granule = if large { HUGEPAGE } else { page };
        let (len, align) = (len.next_multiple_of(granule), align.max(granule));

        let huge_map = (large && hugepages == Hugepages::IfAvailable).then(|| {
            let mut options = MmapOptions::new();
            options.len(len).huge(Some(HUGEPAGE.ilog2() as u8));
            options.map_anon()
        });
        let (map, huge) = match huge_map {
            Some(Ok(map)) => (map, true),
            _ => (
                MmapOptions::new().len(len + align - page).map_anon()?,
                false,
            ),
        };
        let map = NotInherited::mapping(map.into())?;
        if let Some(node) = numa_node {
            prefer_node(&map, node);
        }
        Ok(Pages {
            skip: if huge {
                0
            } else {
                map.as_ptr().align_offset(align)
            },
            map,
            len,
            granule,
            huge,
        })
    }

    pub fn memory(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.map.as_mut_ptr().wrapping_add(self.skip));
        NonNull::slice_from_raw_parts(start.expect("a mapping is not null"), self.len)
    }
}

/// Placement is only a preference: containers often forbid the call.
fn prefer_node(map: &MmapRaw, node: u32) {
    let mut nodes = vec![0u64; node as usize / 64 + 1];
    nodes[node as usize / 64] = 1 << (node % 64);
    // The kernel reads one bit fewer than it is told.
    let bits = nodes.len() * 64 + 1;
    let (start, len, policy) = (map.as_ptr(), map.len(), libc::MPOL_PREFERRED);
    // SAFETY: the call reads `nodes` and changes only where our own mapping gets its pages.
    if unsafe { libc::syscall(libc::SYS_mbind, start, len, policy, nodes.as_ptr(), bits, 0) } != 0 {
        let cause = io::Error::last_os_error();
        log_warn!("cannot place DMA memory on NUMA node {node}: {cause}");
    }
}
