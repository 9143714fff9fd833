//! Measures the memory, mappings and file descriptors of the process.

use std::{fmt, fs};

#[derive(Clone, Copy)]
pub struct Usage {
    resident_kib: usize,
    /// Neighbouring mappings merge, so a leak of them may show only here.
    mapped_kib: usize,
    mappings: usize,
    descriptors: usize,
}

/// What the allocator may keep back, and what one configuration may need more than another.
const SLACK: Usage = Usage {
    resident_kib: 512,
    mapped_kib: 8 << 10,
    mappings: 6,
    descriptors: 0,
};

impl Usage {
    pub fn now() -> Usage {
        // Free memory that the allocator keeps at hand would blur the figures.
        #[cfg(target_env = "gnu")]
        #[allow(unsafe_code)]
        // SAFETY: it only gives free memory back to the system.
        unsafe {
            libc::malloc_trim(0)
        };
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let kib = |key| -> Option<usize> {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().next()?.parse().ok()
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        Usage {
            // The program's own pages come and go with the page cache.
            resident_kib: kib("VmRSS:").unwrap() - kib("RssFile:").unwrap()
                + kib("HugetlbPages:").unwrap_or(0),
            mapped_kib: kib("VmSize:").unwrap(),
            mappings: maps.lines().count(),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
        }
    }

    /// Whether no figure exceeds that of `before` by more than [`SLACK`].
    pub fn is_within(&self, before: &Usage) -> bool {
        self.resident_kib <= before.resident_kib + SLACK.resident_kib
            && self.mapped_kib <= before.mapped_kib + SLACK.mapped_kib
            && self.mappings <= before.mappings + SLACK.mappings
            && self.descriptors <= before.descriptors + SLACK.descriptors
    }
}

/// Applies `choose` to the sorted values of each figure.
fn combine(samples: &[Usage], choose: fn(&[usize]) -> usize) -> Usage {
    let of = |part: fn(&Usage) -> usize| {
        let mut values: Vec<_> = samples.iter().map(part).collect();
        values.sort_unstable();
        choose(&values)
    };
    Usage {
        resident_kib: of(|it| it.resident_kib),
        mapped_kib: of(|it| it.mapped_kib),
        mappings: of(|it| it.mappings),
        descriptors: of(|it| it.descriptors),
    }
}

/// The peak of the first half, and the median of the last quarter.
pub fn trend(samples: &[Usage]) -> (Usage, Usage) {
    let (early, late) = (
        &samples[..samples.len() / 2],
        &samples[samples.len() * 3 / 4..],
    );
    (
        combine(early, |sorted| sorted[sorted.len() - 1]),
        combine(late, |sorted| sorted[sorted.len() / 2]),
    )
}

/// Leaks memory, mappings and descriptors for a moment, to show that the check would fail.
pub fn assert_sees_leaks() {
    fn grows<T>(leak: impl Fn() -> T) -> bool {
        let (_leaked, samples): (Vec<_>, Vec<_>) = (0..32).map(|_| (leak(), Usage::now())).unzip();
        let (early, late) = trend(&samples);
        !late.is_within(&early)
    }
    assert!(grows(|| {
        let mut pages = memmap2::MmapMut::map_anon(256 << 10).unwrap();
        pages.fill(1);
        pages
    }));
    assert!(grows(|| memmap2::MmapMut::map_anon(2 << 20).unwrap()));
    assert!(grows(|| fs::File::open("/proc/self/status").unwrap()));
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} KiB resident of {} in {} mappings, {} descriptors",
            self.resident_kib, self.mapped_kib, self.mappings, self.descriptors
        )
    }
}
