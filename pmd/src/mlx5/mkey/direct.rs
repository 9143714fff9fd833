//! Data-Direct: DMA through a card's second PCI function.
//!
//! ```text
//! crossing key -> KSM key, an entry for each page -> physical key, or its relaxed twin
//! ```

use std::sync::{Arc, Mutex};

use super::Mkeys;
use super::context::Mkey;
use super::pooled::PooledKey;
use super::umr::Entries;
use crate::bus::Function;
use crate::error::{Error, Feature, Result};
use crate::layout::Value;
use crate::mem::DmaRegion;
use crate::mlx5::backend::Command;
use crate::mlx5::backend::Dependencies;
use crate::mlx5::backend::allocate;
use crate::mlx5::layout::keys::*;
use crate::mlx5::layout::opcode;
use crate::reg::{Access, Key, Method, RegionConfig, Registration, RelaxedOrdering};
use crate::sync::lock;

/// A second function. It can do DMA from its first pairing until it is dropped or cut off.
pub(crate) struct SecondFunction {
    pub id: Vec<u8>,
    function: Arc<dyn Function>,
}

impl SecondFunction {
    pub const DEVICE_ID: u16 = 0x2100;

    pub fn new(function: Arc<dyn Function>) -> Result<SecondFunction> {
        let id = function.product_data(*b"VU")?;
        let id = id.ok_or_else(|| {
            function.unsupported(Feature::DataDirect, "its product data has no unique id")
        })?;
        let id = until_nul(&id).to_vec();
        Ok(SecondFunction { id, function })
    }
}

impl Drop for SecondFunction {
    fn drop(&mut self) {
        self.function.stop_dma();
    }
}

fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The keys that reach memory by the second function's addresses, newest first.
pub(super) struct Path {
    twin: Option<(Mkey, RelaxedOrdering)>,
    plain: Mkey,
    pd: u32,
    second: Arc<SecondFunction>,
}

struct DirectKey {
    /// The crossing key needs it, and holds it too.
    pages: Arc<Mutex<PooledKey>>,
    crossing: Mkey,
}

impl Key for DirectKey {
    fn revoke(&mut self) -> Result<()> {
        self.crossing.object.destroy()?;
        lock(&self.pages).revoke()
    }
}

impl Mkeys {
    /// The id of the card's second function, if it has one.
    fn second_id(&self) -> Result<Option<Vec<u8>>> {
        let (backend, general) = (&self.backend, &self.backend.caps().general);
        if !(self.has_data_direct() && backend.caps().general_2.query_vuid) {
            return Ok(None);
        }
        let input = QueryVuidIn {
            data_direct: true,
            vhca_id: general.vhca_id,
        };
        let query = Command::new(opcode::QUERY_VUID, &input);
        let reply = backend.execute(&query, QueryVuidOut::SIZE + VUID_LEN)?;
        Ok(Some(until_nul(&reply[QueryVuidOut::SIZE..]).to_vec()))
    }

    pub fn has_data_direct(&self) -> bool {
        let general = &self.backend.caps().general;
        general.data_direct && general.crossing_vhca_mkey && general.hca_cap_2
    }

    /// Declares firmware dead, and turns off the DMA of both functions or else ends all keys by a
    /// reset. Returns whether either worked.
    pub fn cut_off(&self, reason: String) -> bool {
        let first_stopped = self.backend.stop_dma(reason);
        let path = lock(&self.direct).clone();
        let second_stopped = path.is_none_or(|path| path.second.function.stop_dma());
        first_stopped && second_stopped || self.backend.reset()
    }

    /// Opens the path through the one of `candidates` that is the card's, and returns its place.
    pub fn pair(&self, candidates: &[Arc<SecondFunction>]) -> Result<usize> {
        let (function, mut path) = (self.backend.nic(), lock(&self.direct));
        if path.is_some() {
            return Err(Error::invalid("the card is already paired"));
        }
        let id = self.second_id()?;
        let id = id.ok_or_else(|| {
            function.unsupported(Feature::DataDirect, "this card has no Data-Direct")
        })?;
        let place = candidates.iter().position(|second| second.id == id);
        let place = place.ok_or_else(|| {
            Error::invalid(format!(
                "none of the given functions is the Data-Direct function of {}, whose id is {}",
                function.name(),
                id.escape_ascii()
            ))
        })?;
        *path = Some(Arc::new(self.open_path(&candidates[place])?));
        Ok(place)
    }

    fn open_path(&self, second: &Arc<SecondFunction>) -> Result<Path> {
        let backend = &self.backend;
        // A protection domain of their own keeps every queue from using these keys directly.
        let pd = allocate(backend, opcode::ALLOC_PD, opcode::DEALLOC_PD)?;
        let create = |relaxed| {
            let all = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
            let context = MkeyContext {
                atomic: true,
                length64: true,
                ..MkeyContext::granting(&pd, all, relaxed)
            };
            let input = CreateMkeyIn {
                data_direct: true,
                ..context.creating(MODE_PHYSICAL, self.next_variant())
            };
            let dependencies = Dependencies::objects([&pd]).with_memory(second.clone());
            Mkey::create(backend, &input, dependencies)
        };
        let plain = create(RelaxedOrdering::default())?;
        let relaxed = RelaxedOrdering {
            reads: backend.caps().general.relaxed_ordering_read,
            writes: backend.caps().general.relaxed_ordering_write,
        };
        let twin = match relaxed.any().then(|| create(relaxed)).transpose() {
            Err(error @ Error::Command { .. }) => {
                log_warn!("Data-Direct goes on without relaxed ordering: {error}");
                None
            }
            twin => twin?.map(|twin| (twin, relaxed)),
        };
        let path = Path {
            twin,
            plain,
            pd: pd.number,
            second: second.clone(),
        };
        second.function.enable().map(|()| path)
    }

    pub(super) fn register_direct(
        self: &Arc<Self>,
        span: &DmaRegion,
        config: &RegionConfig,
    ) -> Result<Registration> {
        let function = self.backend.nic();
        let path = lock(&self.direct).clone().ok_or_else(|| {
            function.unsupported(
                Feature::DataDirect,
                match self.has_data_direct() {
                    true => "Data-Direct needs the card's second function; call `Card::pair` first",
                    false => "this card has no Data-Direct",
                },
            )
        })?;
        // A KSM key starts at the edge of one of its pages.
        let (mut request, edge) = (self.request(span, config)?, span.alignment());
        let least = config.page_size.unwrap_or(self.page_sizes(true).0);
        if edge < least {
            return Err(Error::invalid(format!(
                "a Data-Direct region must start at a multiple of its page size, {least}"
            )));
        } else if request.method != Method::Umr {
            return Err(function.unsupported(
                Feature::RegistrationMethod,
                "Data-Direct regions are registered by UMR only",
            ));
        }
        request.pages.limit_page_size(edge);
        let twin =
            (path.twin.as_ref()).filter(|_| config.access.contains(Access::RELAXED_ORDERING));
        request.relaxed = twin.map_or(RelaxedOrdering::default(), |&(_, relaxed)| relaxed);
        let (key, pd) = (twin.map_or(&path.plain, |(twin, _)| twin).key(), path.pd);

        let (crossed, pages, filled) = self.fill_pooled(&request, Entries::Ksm { key, pd })?;
        let context = MkeyContext {
            len: span.address() + span.len() as u64,
            crossing_target_vhca_id: self.backend.caps().general.vhca_id,
            translations_octword_size: crossed,
            ..MkeyContext::granting(&self.pd, request.access, request.relaxed)
        };
        let input = context.creating(MODE_CROSSING, self.next_variant());
        let pages = Arc::new(Mutex::new(pages));
        let dependencies = Dependencies::objects([&self.pd]).with_object((pages.clone(), path));
        let crossing = Mkey::create(&self.backend, &input, dependencies)?;
        let lkey = crossing.key();
        let key = DirectKey { pages, crossing };
        let mut registration = request.granted(lkey, key, filled);
        registration.info.data_direct = true;
        Ok(registration)
    }
}
