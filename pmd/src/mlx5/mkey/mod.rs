//! Memory keys. Their tables belong to firmware, so entries go in by command or by UMR.

mod context;
mod direct;
mod pool;
mod pooled;
mod umr;

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

pub(super) use context::Mkey;
pub(crate) use direct::SecondFunction;
use pool::Pool;
use umr::{Entries, Umr};

use super::backend::Backend;
use super::backend::{Dependencies, Object};
use super::layout::keys::{MODE_ICM, MkeyContext, SHORT_OFFSET_PAGES};
use crate::error::{During, Error, Feature, Result};
use crate::ether::CardOptions;
use crate::mem::{DmaRegion, check_headroom};
use crate::reg::{Access, Method, RegionConfig, Registration, RelaxedOrdering, Request};
use crate::sync::lock;

/// The statuses "limits exceeded" and "no resources".
const SHORTAGES: [u8; 2] = [0x08, 0x0f];

/// The fields are in the order of their release.
pub(crate) struct Mkeys {
    pool: Mutex<Pool>,
    /// Created when first needed.
    umr: Mutex<Option<Umr>>,
    direct: Mutex<Option<Arc<direct::Path>>>,
    /// The bits that a key may have, and those of them that UMR may change.
    pub relaxed: RelaxedOrdering,
    relaxed_by_umr: RelaxedOrdering,
    variant: AtomicU8,
    pd: Arc<Object>,
    backend: Arc<dyn Backend>,
}

impl Mkeys {
    pub(super) fn new(
        backend: &Arc<dyn Backend>,
        pd: &Arc<Object>,
        options: &CardOptions,
    ) -> Result<Mkeys> {
        let general = &backend.caps().general;
        let relaxed = RelaxedOrdering {
            reads: general.relaxed_ordering_read
                || general.relaxed_ordering_read_pci_enabled && backend.may_relax_ordering()?,
            writes: general.relaxed_ordering_write,
        };
        Ok(Mkeys {
            pool: Mutex::new(Pool::new(options.idle_table_mib.saturating_mul(1 << 20))),
            umr: Mutex::default(),
            direct: Mutex::default(),
            relaxed,
            relaxed_by_umr: RelaxedOrdering {
                reads: relaxed.reads && general.relaxed_ordering_read_umr,
                writes: relaxed.writes && general.relaxed_ordering_write_umr,
            },
            variant: AtomicU8::new(1),
            pd: pd.clone(),
            backend: backend.clone(),
        })
    }

    pub fn methods(&self) -> &'static [Method] {
        // Enabling a key by UMR always sets its page size.
        match self.backend.caps().general.umr_modify_entity_size_disabled {
            true => &[Method::Command],
            false => &[Method::Umr, Method::Command],
        }
    }

    /// If firmware is out of keys or of memory for them, the pool gives back its own.
    pub fn register(
        self: &Arc<Self>,
        span: &DmaRegion,
        config: &RegionConfig,
    ) -> Result<Registration> {
        match self.register_once(span, config) {
            Err(error @ Error::Command { status, .. }) if SHORTAGES.contains(&status) => {
                let idle = lock(&self.pool).take_all();
                if idle.is_empty() {
                    return Err(error);
                }
                drop(idle);
                self.register_once(span, config)
            }
            outcome => outcome,
        }
    }

    fn register_once(
        self: &Arc<Self>,
        span: &DmaRegion,
        config: &RegionConfig,
    ) -> Result<Registration> {
        if config.data_direct {
            return self.register_direct(span, config);
        }
        let request = self.request(span, config)?;
        if request.method == Method::Umr {
            let (lkey, key, filled) = self.fill_pooled(&request, Entries::Mtt)?;
            return Ok(request.granted(lkey, key, filled));
        }
        let pages = request.pages.count();
        // The list, which doubles as it grows, and its copy in mailboxes.
        check_headroom(pages * 32).during(format_args!("list {pages} pages"))?;
        let variant = self.next_variant();
        let (mkey, filled) = Mkey::with_pages(&self.backend, &self.pd, &request, variant)?;
        Ok(request.granted(mkey.key(), mkey.object, filled))
    }

    /// A key for RDMA to the steering memory that `owner` has claimed.
    pub(super) fn create_icm_mkey(&self, start_addr: u64, len: u64, owner: Object) -> Result<Mkey> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        let context = MkeyContext {
            start_addr,
            len,
            ..MkeyContext::granting(&self.pd, access, RelaxedOrdering::default())
        };
        let input = context.creating(MODE_ICM, self.next_variant());
        Mkey::create(
            &self.backend,
            &input,
            Dependencies::objects([&self.pd]).with_object(owner),
        )
    }

    fn request<'a>(&'a self, span: &'a DmaRegion, config: &RegionConfig) -> Result<Request<'a>> {
        let (function, general) = (self.backend.nic(), &self.backend.caps().general);
        let mut request = Request::new(function, self.methods(), span, config)?;
        request.relaxed = self.relaxed.granted_for(config.access);
        let (least, most) = self.page_sizes(config.data_direct);
        request.pages.limit_page_size(most);
        let size = (config.page_size).unwrap_or_else(|| request.pages.raise_page_size(least));
        if !(least..=most).contains(&size) {
            return Err(function.unsupported(
                Feature::PageSize {
                    min: least,
                    max: most,
                },
                format!("this card takes pages of {least} to {most} bytes, not of {size}"),
            ));
        }
        if !general.umr_extended_translation_offset && request.pages.count() >= SHORT_OFFSET_PAGES {
            if config.method == Some(Method::Umr) {
                return Err(function.unsupported(
                    Feature::RegistrationMethod,
                    format!(
                        "this card takes fewer than {SHORT_OFFSET_PAGES} pages by the method umr"
                    ),
                ));
            }
            request.method = Method::Command;
        }
        Ok(request)
    }

    /// The smallest and the largest page of a key with KSM entries, or with plain ones.
    fn page_sizes(&self, ksm: bool) -> (usize, usize) {
        let caps = &self.backend.caps().general_2;
        let least = match ksm && caps.min_mkey_log_entity_size_fixed_buffer_valid {
            true => caps.min_mkey_log_entity_size_fixed_buffer,
            false => caps.log_min_mkey_entity_size,
        };
        let most = match ksm {
            true => caps.max_mkey_log_entity_size_fixed_buffer,
            false => caps.max_mkey_log_entity_size_mtt,
        };
        let most = if most == 0 { 31 } else { most.clamp(12, 31) };
        (1 << least.max(12), 1 << most)
    }

    /// Varies from key to key, so that a stale key does not match the one that reuses its index.
    fn next_variant(&self) -> u8 {
        self.variant.fetch_add(1, Ordering::Relaxed)
    }
}
