//! Registration by UMR, and the life of an mkey that is registered in this way.
//!
//! ```text
//! MkeyCache or CREATE_MKEY -> free mkey -> UMR fills it -> UmrMkey -> UMR frees it -> MkeyCache
//! ```
//!
//! An mkey whose UMR has failed is in an unknown state, so it is destroyed and not cached.

use std::sync::{Arc, Mutex};

use super::cache::{CacheEntry, MkeyCache, MkeyClass};
use super::factory::MkeyFactory;
use super::object::Mkey;
use super::umr::{EntryFormat, MkeyUpdate, UmrQueue};
use crate::error::Result;
use crate::layout::Value;
use crate::mem::DmaRegion;
use crate::mlx5::backend::Dependencies;
use crate::mlx5::layout::PAGE;
use crate::mlx5::layout::mkey::*;
use crate::reg::{
    Access, FillStats, MemoryKey, Method, RegionConfig, RegionInfo, Registration, RelaxedOrdering,
    Request,
};
use crate::sync::lock;

/// The mkey cache and the UMR queue of a function. The fields are dropped in this order.
pub(super) struct UmrRegistrar {
    cache: Mutex<MkeyCache>,
    /// Created when it is first needed.
    queue: Mutex<Option<UmrQueue>>,
    /// The relaxed-ordering bits that UMR may change.
    relaxed_by_umr: RelaxedOrdering,
    factory: Arc<MkeyFactory>,
}

/// An mkey that UMR has filled, which returns to the cache when it is revoked.
pub(super) struct UmrMkey {
    /// `None` once the card can no longer reach the memory.
    entry: Option<CacheEntry>,
    dma_region: DmaRegion,
    registrar: Arc<UmrRegistrar>,
}

fn destroy_if_failed(queue: &mut Option<UmrQueue>) -> Result<()> {
    if let Some(umr) = queue.as_mut().filter(|umr| umr.failed) {
        umr.destroy()?;
        *queue = None;
    }
    Ok(())
}

impl UmrRegistrar {
    pub fn new(factory: &Arc<MkeyFactory>, cache_bytes: usize) -> UmrRegistrar {
        let general = &factory.backend.caps().general;
        UmrRegistrar {
            cache: Mutex::new(MkeyCache::new(cache_bytes)),
            queue: Mutex::default(),
            relaxed_by_umr: RelaxedOrdering {
                reads: factory.relaxed.reads && general.relaxed_ordering_read_umr,
                writes: factory.relaxed.writes && general.relaxed_ordering_write_umr,
            },
            factory: factory.clone(),
        }
    }

    /// Destroys all cached mkeys, and returns how many there were.
    pub fn empty_cache(&self) -> usize {
        let evicted = lock(&self.cache).take_all();
        evicted.len()
    }

    /// Runs `work` on the UMR queue. A queue that has failed is destroyed with its WQEs. Until
    /// firmware confirms that, no mkey is changed, because a late WQE could undo the change.
    fn with_queue<T>(&self, work: impl FnOnce(&mut UmrQueue) -> Result<T>) -> Result<T> {
        self.factory.backend.check_alive()?;
        let mut queue = lock(&self.queue);
        destroy_if_failed(&mut queue)?;
        let umr = match &mut *queue {
            Some(umr) => umr,
            none => none.insert(UmrQueue::create(
                &self.factory.backend,
                &self.factory.pd,
                self.factory.next_variant(),
            )?),
        };
        let outcome = work(umr);
        umr.failed = outcome.is_err();
        if let Err(error) = destroy_if_failed(&mut queue) {
            log_warn!("the failed UMR queue pair is still there: {error}");
        }
        outcome
    }

    /// The bits of `relaxed` that UMR cannot change, so that an mkey has to be created with them.
    fn creation_time_bits(&self, relaxed: RelaxedOrdering) -> RelaxedOrdering {
        RelaxedOrdering {
            reads: relaxed.reads && !self.relaxed_by_umr.reads,
            writes: relaxed.writes && !self.relaxed_by_umr.writes,
        }
    }

    /// The `mkey_mask` of a UMR that changes access rights.
    fn access_mask(&self) -> u64 {
        let RelaxedOrdering { reads, writes } = self.relaxed_by_umr;
        MKEY_MASK_PD
            | MKEY_MASK_ACCESS
            | if reads { MKEY_MASK_RELAXED_READ } else { 0 }
            | if writes { MKEY_MASK_RELAXED_WRITE } else { 0 }
    }

    fn class(&self, request: &Request, format: EntryFormat) -> MkeyClass {
        let table_bytes = request.pages.count() * format.size();
        MkeyClass {
            table_bytes: table_bytes.next_power_of_two().max(UMR_XLT_ALIGNMENT),
            mode: format.mode(),
            relaxed: self.creation_time_bits(request.relaxed),
        }
    }

    fn create_free(&self, class: MkeyClass) -> Result<CacheEntry> {
        let context = MkeyContext {
            free: true,
            umr_en: true,
            translations_octword_size: (class.table_bytes / OCTWORD) as u32,
            log_page_size: PAGE.ilog2() as u8,
            ..MkeyContext::with_access(&self.factory.pd, Access::LOCAL_READ, class.relaxed)
        };
        let context = context.with_mode(class.mode, self.factory.next_variant());
        let mkey = Mkey::create(
            &self.factory.backend,
            context,
            Dependencies::objects([&self.factory.pd]),
        )?;
        Ok(CacheEntry { mkey, class })
    }

    /// Fills a cached or new mkey for `request`. Returns its lkey too.
    pub(super) fn register(
        self: &Arc<Self>,
        request: &Request,
        format: EntryFormat,
    ) -> Result<(u32, UmrMkey, FillStats)> {
        let class = self.class(request, format);
        let cached = lock(&self.cache).take(class);
        let entry = cached.map_or_else(|| self.create_free(class), Ok)?;
        let mut variant = self.factory.next_variant();
        if variant == entry.mkey.variant {
            variant = self.factory.next_variant();
        }
        self.fill(entry, variant, request, format)
    }

    fn fill(
        self: &Arc<Self>,
        mut entry: CacheEntry,
        variant: u8,
        request: &Request,
        format: EntryFormat,
    ) -> Result<(u32, UmrMkey, FillStats)> {
        let update = MkeyUpdate {
            key: entry.mkey.key(),
            mask: MKEY_MASK_FREE | MKEY_MASK_KEY | MKEY_MASK_TRANSLATION | self.access_mask(),
            context: MkeyContext {
                mkey_7_0: variant,
                pd: match format {
                    EntryFormat::Mtt => self.factory.pd.number,
                    EntryFormat::Ksm { pd, .. } => pd,
                },
                ..MkeyContext::for_request(&self.factory.pd, request)
            },
        };
        let dma_region = request.dma_region.clone();
        match self.with_queue(|umr| umr.fill(&request.pages, format, &update)) {
            Ok(fill_stats) => {
                entry.mkey.variant = variant;
                let (lkey, entry, registrar) = (entry.mkey.key(), Some(entry), self.clone());
                Ok((
                    lkey,
                    UmrMkey {
                        entry,
                        dma_region,
                        registrar,
                    },
                    fill_stats,
                ))
            }
            // The card may have enabled the mkey, so it is destroyed and keeps the memory until
            // then.
            Err(error) => {
                entry
                    .mkey
                    .object
                    .add_dependencies(Dependencies::default().with_memory(dma_region));
                Err(error)
            }
        }
    }
}

impl UmrMkey {
    /// Marks the mkey as free by UMR, and returns it for reuse. If UMR fails, it destroys the mkey
    /// instead.
    fn invalidate(&mut self) -> Result<Option<CacheEntry>> {
        let Some(entry) = &mut self.entry else {
            return Ok(None);
        };
        let context = MkeyContext {
            free: true,
            pd: self.registrar.factory.pd.number,
            qpn: ANY_QP,
            mkey_7_0: entry.mkey.variant,
            ..MkeyContext::ZERO
        };
        let (key, mask) = (entry.mkey.key(), MKEY_MASK_FREE | MKEY_MASK_PD);
        match (self.registrar).with_queue(|umr| umr.update(&MkeyUpdate { key, mask, context }, 0)) {
            Ok(()) => Ok(self.entry.take()),
            Err(error) => {
                log_warn!("destroying key {key:#x}, which UMR did not revoke: {error}");
                entry.mkey.object.destroy()?;
                self.entry = None;
                Ok(None)
            }
        }
    }
}

impl MemoryKey for UmrMkey {
    fn revoke(&mut self) -> Result<()> {
        let evicted = self
            .invalidate()?
            .map(|entry| lock(&self.registrar.cache).put(entry));
        // Destroying an mkey waits for firmware, so it happens after the cache has been unlocked.
        drop(evicted);
        Ok(())
    }

    fn set_access(&mut self, access: Access, info: &mut RegionInfo) -> Result<bool> {
        let (registrar, relaxed) = (&self.registrar, self.registrar.factory.ordering_for(access));
        let same_class =
            |entry: &&CacheEntry| entry.class.relaxed == registrar.creation_time_bits(relaxed);
        let Some(CacheEntry { mkey, .. }) = self.entry.as_ref().filter(same_class) else {
            return Ok(false);
        };
        let update = MkeyUpdate {
            key: mkey.key(),
            mask: registrar.access_mask(),
            context: MkeyContext {
                mkey_7_0: mkey.variant,
                ..MkeyContext::with_access(&registrar.factory.pd, access, relaxed)
            },
        };
        // Until the UMR completes, the mkey may have the old rights or the new, so `info` shows
        // both.
        info.set_access(info.access | access, info.relaxed());
        registrar.with_queue(|umr| umr.update(&update, UMR_FAIL_IF_FREE))?;
        info.set_access(access, relaxed);
        Ok(true)
    }

    fn set_memory(
        &mut self,
        dma_region: &DmaRegion,
        config: &RegionConfig,
    ) -> Result<Option<Registration>> {
        let registrar = self.registrar.clone();
        let request = registrar.factory.request(dma_region, config)?;
        let needed = registrar.class(&request, EntryFormat::Mtt);
        let fits = |CacheEntry { class, .. }: &CacheEntry| {
            class.relaxed == needed.relaxed && class.table_bytes >= needed.table_bytes
        };
        let by_umr = request.method == Method::Umr && !config.data_direct;
        if !(by_umr && self.entry.as_ref().is_some_and(fits)) {
            return Ok(None);
        }
        let Some(entry) = self.invalidate()? else {
            return Ok(None);
        };
        let variant = entry.mkey.variant;
        let (lkey, key, fill_stats) = registrar.fill(entry, variant, &request, EntryFormat::Mtt)?;
        Ok(Some(request.to_registration(lkey, key, fill_stats)))
    }
}

impl Drop for UmrMkey {
    fn drop(&mut self) {
        if self.revoke().is_err()
            && let Some(entry) = &mut self.entry
        {
            let memory = Dependencies::default().with_memory(self.dma_region.clone());
            entry.mkey.object.add_dependencies(memory);
        }
    }
}
