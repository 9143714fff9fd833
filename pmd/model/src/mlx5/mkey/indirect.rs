//! MkeyTable that lead to other keys. Data-Direct stacks three:
//!
//! ```text
//! crossing key (the user's PD) -> KSM key -> physical key with data_direct (both in another PD)
//! ```
//!
//! A *KSM* key has an entry for each page, which names a key and an address in it. A *crossing*
//! key passes addresses on unchanged, and is the only way from one PD to another.

use super::access::{Access, Denied, ONLY_BY_CROSSING, Visit};
use super::key::{Layer, Mkey};
use super::table::MkeyTable;
use crate::iommu::dma::Path;

impl MkeyTable {
    /// Goes on with an access that `mkey` allows, through the keys under it.
    #[inline(never)]
    pub fn descend(&self, mkey: &Mkey, access: Access, visit: &mut Visit) -> Result<(), Denied> {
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
}
