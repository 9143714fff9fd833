//! The life of a key from the pool: filled, changed in place, revoked and put back.

use std::sync::Arc;

use super::Mkeys;
use super::context::Mkey;
use super::pool::{Class, Slot};
use super::umr::{Change, Entries, Umr};
use crate::error::Result;
use crate::layout::Value;
use crate::mem::DmaRegion;
use crate::mlx5::backend::Dependencies;
use crate::mlx5::layout::PAGE;
use crate::mlx5::layout::keys::*;
use crate::reg::{Access, Filled, Key, Method, RegionConfig, RegionInfo, Registration};
use crate::reg::{RelaxedOrdering, Request};
use crate::sync::lock;

pub(super) struct PooledKey {
    /// `None` once the card has let go of the memory.
    slot: Option<Slot>,
    span: DmaRegion,
    keys: Arc<Mkeys>,
}

fn destroy_failed(kept: &mut Option<Umr>) -> Result<()> {
    if let Some(umr) = kept.as_mut().filter(|umr| umr.failed) {
        umr.destroy()?;
        *kept = None;
    }
    Ok(())
}

impl Mkeys {
    /// Runs `work` on the queue pair. One that has failed is destroyed, with all its requests, and
    /// until the card confirms that, no key is changed: a late request could undo the change.
    fn with_umr<T>(&self, work: impl FnOnce(&mut Umr) -> Result<T>) -> Result<T> {
        self.backend.check_alive()?;
        let mut kept = lock(&self.umr);
        destroy_failed(&mut kept)?;
        let umr = match &mut *kept {
            Some(umr) => umr,
            none => none.insert(Umr::create(&self.backend, &self.pd, self.next_variant())?),
        };
        let outcome = work(umr);
        umr.failed = outcome.is_err();
        if let Err(error) = destroy_failed(&mut kept) {
            log_warn!("the failed UMR queue pair is still there: {error}");
        }
        outcome
    }

    /// The bits of `relaxed` that a key has to get at its creation.
    fn fixed(&self, relaxed: RelaxedOrdering) -> RelaxedOrdering {
        RelaxedOrdering {
            reads: relaxed.reads && !self.relaxed_by_umr.reads,
            writes: relaxed.writes && !self.relaxed_by_umr.writes,
        }
    }

    fn access_mask(&self) -> u64 {
        let RelaxedOrdering { reads, writes } = self.relaxed_by_umr;
        SET_PD
            | SET_RIGHTS
            | if reads { SET_RELAXED_READ } else { 0 }
            | if writes { SET_RELAXED_WRITE } else { 0 }
    }

    fn class(&self, request: &Request, entries: Entries) -> Class {
        let table = request.pages.count() * entries.size();
        Class {
            table: table.next_power_of_two().max(LIST_ALIGNMENT),
            mode: entries.mode(),
            relaxed: self.fixed(request.relaxed),
        }
    }

    fn create_free(&self, class: Class) -> Result<Slot> {
        let context = MkeyContext {
            free: true,
            umr_en: true,
            translations_octword_size: (class.table / OCTWORD) as u32,
            log_page_size: PAGE.ilog2() as u8,
            ..MkeyContext::granting(&self.pd, Access::LOCAL_READ, class.relaxed)
        };
        let input = context.creating(class.mode, self.next_variant());
        let mkey = Mkey::create(&self.backend, &input, Dependencies::objects([&self.pd]))?;
        Ok(Slot { mkey, class })
    }

    /// Fills a key from the pool, or a new one, and returns it with its number.
    pub(super) fn fill_pooled(
        self: &Arc<Self>,
        request: &Request,
        entries: Entries,
    ) -> Result<(u32, PooledKey, Filled)> {
        let class = self.class(request, entries);
        let pooled = lock(&self.pool).take(class);
        let slot = pooled.map_or_else(|| self.create_free(class), Ok)?;
        let mut variant = self.next_variant();
        if variant == slot.mkey.variant {
            variant = self.next_variant();
        }
        self.fill(slot, variant, request, entries)
    }

    fn fill(
        self: &Arc<Self>,
        mut slot: Slot,
        variant: u8,
        request: &Request,
        entries: Entries,
    ) -> Result<(u32, PooledKey, Filled)> {
        let change = Change {
            key: slot.mkey.key(),
            mask: SET_FREE | SET_VARIANT | SET_EXTENT | self.access_mask(),
            context: MkeyContext {
                mkey_7_0: variant,
                pd: match entries {
                    Entries::Mtt => self.pd.number,
                    Entries::Ksm { pd, .. } => pd,
                },
                ..MkeyContext::describing(&self.pd, request)
            },
        };
        let span = request.span.clone();
        match self.with_umr(|umr| umr.fill(&request.pages, entries, &change)) {
            Ok(filled) => {
                slot.mkey.variant = variant;
                let (lkey, slot, keys) = (slot.mkey.key(), Some(slot), self.clone());
                Ok((lkey, PooledKey { slot, span, keys }, filled))
            }
            // The card may have enabled the key, so it is destroyed rather than put back.
            Err(error) => {
                slot.mkey
                    .object
                    .add_dependencies(Dependencies::default().with_memory(span));
                Err(error)
            }
        }
    }
}

impl PooledKey {
    /// Revokes the key, and returns it unless that took destroying it.
    fn free(&mut self) -> Result<Option<Slot>> {
        let Some(slot) = &mut self.slot else {
            return Ok(None);
        };
        let context = MkeyContext {
            free: true,
            pd: self.keys.pd.number,
            qpn: ANY_QP,
            mkey_7_0: slot.mkey.variant,
            ..MkeyContext::ZERO
        };
        let (key, mask) = (slot.mkey.key(), SET_FREE | SET_PD);
        match (self.keys).with_umr(|umr| umr.change(&Change { key, mask, context }, 0)) {
            Ok(()) => Ok(self.slot.take()),
            Err(error) => {
                log_warn!("destroying key {key:#x}, which UMR did not revoke: {error}");
                slot.mkey.object.destroy()?;
                self.slot = None;
                Ok(None)
            }
        }
    }
}

impl Key for PooledKey {
    fn revoke(&mut self) -> Result<()> {
        let surplus = self.free()?.map(|slot| lock(&self.keys.pool).put(slot));
        // Firmware destroys these once the pool is unlocked.
        drop(surplus);
        Ok(())
    }

    fn set_access(&mut self, access: Access, info: &mut RegionInfo) -> Result<bool> {
        let (keys, relaxed) = (&self.keys, self.keys.relaxed.granted_for(access));
        let same_class = |slot: &&Slot| slot.class.relaxed == keys.fixed(relaxed);
        let Some(Slot { mkey, .. }) = self.slot.as_ref().filter(same_class) else {
            return Ok(false);
        };
        let change = Change {
            key: mkey.key(),
            mask: keys.access_mask(),
            context: MkeyContext {
                mkey_7_0: mkey.variant,
                ..MkeyContext::granting(&keys.pd, access, relaxed)
            },
        };
        // Until the card confirms, the key may have the old rights or the new.
        info.grant(info.access | access, info.relaxed());
        keys.with_umr(|umr| umr.change(&change, MUST_BE_IN_USE))?;
        info.grant(access, relaxed);
        Ok(true)
    }

    fn refill(&mut self, span: &DmaRegion, config: &RegionConfig) -> Result<Option<Registration>> {
        let keys = self.keys.clone();
        let request = keys.request(span, config)?;
        let needed = keys.class(&request, Entries::Mtt);
        let fits = |Slot { class, .. }: &Slot| {
            class.relaxed == needed.relaxed && class.table >= needed.table
        };
        let by_umr = request.method == Method::Umr && !config.data_direct;
        if !(by_umr && self.slot.as_ref().is_some_and(fits)) {
            return Ok(None);
        }
        let Some(slot) = self.free()? else {
            return Ok(None);
        };
        let variant = slot.mkey.variant;
        let (lkey, key, filled) = keys.fill(slot, variant, &request, Entries::Mtt)?;
        Ok(Some(request.granted(lkey, key, filled)))
    }
}

impl Drop for PooledKey {
    fn drop(&mut self) {
        if self.revoke().is_err()
            && let Some(slot) = &mut self.slot
        {
            let memory = Dependencies::default().with_memory(self.span.clone());
            slot.mkey.object.add_dependencies(memory);
        }
    }
}
