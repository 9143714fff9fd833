//! Keys that lead to other keys. Data-Direct stacks three:
//!
//! ```text
//! crossing key (the user's PD) -> KSM key -> physical key with data_direct (both in another PD)
//! ```
//!
//! A *KSM* key has an entry for each page, which names a key and an address in it. A *crossing*
//! key passes addresses on unchanged, and is the only way from one PD to another.

use std::collections::BTreeSet;
use std::ops::Range;

use super::access::{Access, Denied, ONLY_BY_CROSSING, Visit};
use super::{Keys, Layer, Mkey};
use crate::iommu::dma::Path;
use crate::layout::{be32, be64};
use crate::mlx5::Mlx5;
use crate::mlx5::layout::mkc;
use crate::mlx5::objects::{Kind, Object};
use crate::range::{overlap, range_at};

pub const LINK: usize = 16;

/// An entry of a KSM key. One with key 0 is a hole.
#[derive(Clone, Copy, Default)]
pub struct Link {
    key: u32,
    address: u64,
}

impl Link {
    pub fn parse(entry: &[u8]) -> Result<Link, String> {
        match be32(entry, 0) {
            0 => Ok(Link {
                key: be32(entry, 4),
                address: be64(entry, 8),
            }),
            word => Err(format!("a KSM entry has {word:#x} in its reserved word")),
        }
    }
}

impl Mkey {
    pub fn is_ksm(&self) -> bool {
        matches!(self.layer, Layer::Ksm { .. })
    }

    /// The length of each page that an enabled KSM key covers.
    fn page_lengths(&self) -> impl Iterator<Item = u64> + use<> {
        let (size, len) = match self.layer {
            Layer::Ksm { log_page } if !self.free => (1 << log_page, mkc::len.get64(&self.context)),
            _ => (1, 0),
        };
        (0..len.div_ceil(size)).map(move |page| size.min(len - page * size))
    }

    /// The distinct keys that its entries in use name.
    pub(super) fn entry_keys(&self) -> Vec<u32> {
        let used = self.links.iter().zip(self.page_lengths());
        let keys: BTreeSet<u32> = used.map(|(link, _)| link.key).collect();
        keys.into_iter().filter(|&key| key != 0).collect()
    }

    pub(super) fn crossed(&self) -> Option<u32> {
        match self.layer {
            Layer::Crossing { key } => Some(key),
            _ => None,
        }
    }

    /// What cannot be destroyed before it.
    pub(super) fn uses(&self) -> Vec<Object> {
        let keys = self.entry_keys().into_iter().chain(self.crossed());
        keys.map(|key| (Kind::Mkey, key >> 8))
            .chain([(Kind::Pd, self.pd)])
            .collect()
    }
}

impl Keys {
    /// Checks the entries that an enabled KSM key uses. It may have holes unless it must be `whole`.
    pub(super) fn check_links(
        &self,
        mkey: &Mkey,
        link: impl Fn(usize) -> Link,
        whole: bool,
    ) -> Result<(), String> {
        let (spanned, room) = (mkey.page_lengths().size_hint().0, mkey.capacity());
        if spanned > room {
            return Err(format!(
                "the key spans {spanned} pages, and has room for {room}"
            ));
        }
        for page in 0..spanned {
            let key = link(page).key;
            let why = match self.valid(key) {
                None if key == 0 && !whole => continue,
                None => "is not valid",
                Some(named) if named.pd != mkey.pd => "belongs to another PD",
                Some(named) if named.is_ksm() || named.crossed().is_some() => {
                    "leads to other keys itself; such nesting is not modelled"
                }
                Some(_) => continue,
            };
            return Err(format!("KSM entry {page} names key {key:#x}, which {why}"));
        }
        Ok(())
    }

    /// Goes on with an access that `mkey` allows, through the keys under it.
    #[inline(never)]
    pub(super) fn descend(
        &self,
        mkey: &Mkey,
        access: Access,
        visit: &mut Visit,
    ) -> Result<(), Denied> {
        match mkey.layer {
            Layer::Crossing { key } => {
                let access = Access { key, ..access };
                self.follow_links(self.admit(access, None)?, access, true, visit)
            }
            _ => self.follow_links(mkey, access, false, visit),
        }
    }

    fn follow_links(
        &self,
        mkey: &Mkey,
        access: Access,
        crossed: bool,
        visit: &mut Visit,
    ) -> Result<(), Denied> {
        let (Layer::Ksm { log_page }, Some(bounds)) = (mkey.layer, &mkey.bounds) else {
            return Err(access.denied(ONLY_BY_CROSSING));
        };
        let size = 1u64 << log_page;
        let mut done = 0;
        while done < access.len {
            let offset = access.address - bounds.start + done as u64;
            let link = mkey.links.get((offset >> log_page) as usize);
            let link = link.filter(|link| link.key != 0);
            let link = link.ok_or_else(|| access.denied("has a page without an entry"))?;
            let address = link.address.checked_add(offset % size);
            let inner = Access {
                key: link.key,
                address: address.ok_or_else(|| access.denied("has a page that wraps around"))?,
                len: (access.len - done).min((size - offset % size) as usize),
                ..access
            };
            let named = self.admit(inner, Some(mkey.pd))?;
            let path = match named.layer {
                Layer::Memory => Path::Own,
                Layer::Direct if crossed => Path::Direct,
                _ => return Err(inner.denied(ONLY_BY_CROSSING)),
            };
            named.pieces(inner, |iova, piece| {
                visit(path, iova, done + piece.start..done + piece.end)
            })?;
            done += inner.len;
        }
        Ok(())
    }

    /// Whether a KSM key's entries lead into `range` of bus addresses on `path`.
    pub(super) fn links_hold(&self, mkey: &Mkey, path: Path, range: &Range<u64>) -> bool {
        let on_path = |named: &Mkey| {
            named.paging.is_none() && (named.layer == Layer::Direct) == (path == Path::Direct)
        };
        mkey.links
            .iter()
            .zip(mkey.page_lengths())
            .any(|(link, len)| {
                overlap(&range_at(link.address, len), range)
                    && self.valid(link.key).is_some_and(on_path)
            })
    }
}

impl Mlx5 {
    /// Gives a KSM key another context, and a `list` of entries from byte `offset` on.
    pub(in crate::mlx5) fn modify_ksm_key(
        &mut self,
        index: u32,
        context: [u8; mkc::SIZE],
        (offset, list): (usize, &[u8]),
        whole: bool,
    ) -> Result<&mut Mkey, String> {
        let missing = || format!("there is no key with index {index:#x}");
        let keys = &mut self.live.mkeys;
        let mkey = keys.by_index(index).ok_or_else(missing)?;
        let (end, room) = (offset + list.len(), mkey.capacity() * LINK);
        if !list.is_empty() && end > room {
            return Err(format!(
                "its list ends at byte {end}, and the key has room for {room}"
            ));
        }
        Mkey::check(&context)?;
        let given: Vec<Link> = list
            .chunks_exact(LINK)
            .map(Link::parse)
            .collect::<Result<_, _>>()?;
        let written = offset / LINK..end / LINK;
        let next = Mkey::new(context);
        let link = |page: usize| match written.contains(&page) {
            true => given[page - written.start],
            false => mkey.links.get(page).copied().unwrap_or_default(),
        };
        keys.check_links(&next, link, whole)?;
        if !self.live.registry.contains((Kind::Pd, next.pd)) {
            return Err(format!("there is no PD {:#x}", next.pd));
        }

        let mkey = keys.by_index_mut(index).ok_or_else(missing)?;
        mkey.adopt(context);
        if !given.is_empty() {
            mkey.links
                .resize(written.end.max(mkey.links.len()), Link::default());
            mkey.links[written].copy_from_slice(&given);
        }
        let linked = self.live.registry.relink((Kind::Mkey, index), &mkey.uses());
        assert!(linked.is_ok(), "the PD and the keys were checked above");
        Ok(mkey)
    }
}
