//! Data-Direct: a ConnectX-8 does its DMA through a second PCI function, which sits close to a GPU.
//!
//! An address passes through three mkeys, as in Linux's `mlx5_ib`:
//!
//! ```text
//! crossing mkey       the region's lkey, in the function's ordinary PD
//!   -> KSM mkey       one entry for each page, filled by UMR, in the Data-Direct PD
//!   -> physical mkey  all IOVAs of the second function, with or without relaxed ordering
//! ```

use std::sync::{Arc, Mutex};

use super::factory::MkeyFactory;
use super::object::Mkey;
use super::registrar::{UmrMkey, UmrRegistrar};
use super::umr::EntryFormat;
use crate::bus::Function;
use crate::error::{Error, Feature, Invalid, Result};
use crate::layout::Value;
use crate::mem::DmaRegion;
use crate::mlx5::backend::{Command, Dependencies, alloc_pd};
use crate::mlx5::layout::mkey::*;
use crate::mlx5::layout::opcode;
use crate::reg::{Access, MemoryKey, Method, RegionConfig, Registration, RelaxedOrdering};
use crate::sync::lock;

/// The Data-Direct PCI function. Its DMA is on from its first pairing until it is dropped or
/// stopped.
pub(crate) struct SecondFunction {
    /// The unique id (VUID) from its vital product data, which the card reports too.
    pub id: Vec<u8>,
    function: Arc<dyn Function>,
}

impl SecondFunction {
    pub const DEVICE_ID: u16 = 0x2100;

    pub fn new(function: Arc<dyn Function>) -> Result<SecondFunction> {
        let id = function.vpd_keyword(*b"VU")?;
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

/// The mkeys that reach memory by the second function's IOVAs. The fields are dropped in this
/// order.
struct PhysicalMkeys {
    relaxed_mkey: Option<(Mkey, RelaxedOrdering)>,
    strict_mkey: Mkey,
    pd: u32,
    second: Arc<SecondFunction>,
}

struct DataDirectKey {
    /// The crossing mkey holds this too, as a dependency, so that it is never freed first.
    ksm_mkey: Arc<Mutex<UmrMkey>>,
    crossing: Mkey,
}

impl MemoryKey for DataDirectKey {
    fn revoke(&mut self) -> Result<()> {
        self.crossing.object.destroy()?;
        lock(&self.ksm_mkey).revoke()
    }
}

/// A function's Data-Direct state.
pub(super) struct DataDirect {
    /// `None` until the card has been paired with its second function.
    physical: Mutex<Option<Arc<PhysicalMkeys>>>,
    factory: Arc<MkeyFactory>,
}

impl DataDirect {
    pub fn new(factory: &Arc<MkeyFactory>) -> DataDirect {
        DataDirect {
            physical: Mutex::default(),
            factory: factory.clone(),
        }
    }

    /// The unique id of the card's second function, if it has one.
    fn query_vuid(&self) -> Result<Option<Vec<u8>>> {
        let (backend, general) = (&self.factory.backend, &self.factory.backend.caps().general);
        if !(self.is_supported() && backend.caps().general_2.query_vuid) {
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

    pub fn is_supported(&self) -> bool {
        let general = &self.factory.backend.caps().general;
        general.data_direct && general.crossing_vhca_mkey && general.hca_cap_2
    }

    /// Turns off the second function's DMA, if the card is paired. Returns whether it is off.
    pub fn stop_dma(&self) -> bool {
        let physical = lock(&self.physical).clone();
        physical.is_none_or(|physical| physical.second.function.stop_dma())
    }

    /// Finds the card's own function among `candidates`, enables it, and returns its index.
    pub fn pair(&self, candidates: &[Arc<SecondFunction>]) -> Result<usize> {
        let (function, mut physical) = (self.factory.backend.nic(), lock(&self.physical));
        if physical.is_some() {
            return Err(Error::Invalid(Invalid::AlreadyPaired));
        }
        let id = self.query_vuid()?;
        let id = id.ok_or_else(|| {
            function.unsupported(Feature::DataDirect, "this card has no Data-Direct")
        })?;
        let index = candidates.iter().position(|second| second.id == id);
        let index = index.ok_or_else(|| {
            Error::invalid(format!(
                "none of the given functions is the Data-Direct function of {}, whose id is {}",
                function.name(),
                id.escape_ascii()
            ))
        })?;
        *physical = Some(Arc::new(self.create_physical_mkeys(&candidates[index])?));
        Ok(index)
    }

    fn create_physical_mkeys(&self, second: &Arc<SecondFunction>) -> Result<PhysicalMkeys> {
        let backend = &self.factory.backend;
        // These mkeys reach all memory. A PD of their own keeps every queue from using them
        // directly.
        let pd = alloc_pd(backend)?;
        let create = |relaxed| {
            let all = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
            let context = MkeyContext {
                atomic: true,
                length64: true,
                ..MkeyContext::with_access(&pd, all, relaxed)
            };
            let input = CreateMkeyIn {
                data_direct: true,
                context: context.with_mode(ACCESS_MODE_PA, self.factory.next_variant()),
                ..CreateMkeyIn::ZERO
            };
            let dependencies = Dependencies::objects([&pd]).with_memory(second.clone());
            Mkey::from_input(backend, &input, dependencies)
        };
        let strict_mkey = create(RelaxedOrdering::default())?;
        let relaxed = RelaxedOrdering {
            reads: backend.caps().general.relaxed_ordering_read,
            writes: backend.caps().general.relaxed_ordering_write,
        };
        let relaxed_mkey = match relaxed.any().then(|| create(relaxed)).transpose() {
            Err(error @ Error::Command { .. }) => {
                log_warn!("Data-Direct goes on without relaxed ordering: {error}");
                None
            }
            relaxed_mkey => relaxed_mkey?.map(|relaxed_mkey| (relaxed_mkey, relaxed)),
        };
        let physical = PhysicalMkeys {
            relaxed_mkey,
            strict_mkey,
            pd: pd.number,
            second: second.clone(),
        };
        second.function.enable().map(|()| physical)
    }

    pub(super) fn register(
        &self,
        umr: &Arc<UmrRegistrar>,
        dma_region: &DmaRegion,
        config: &RegionConfig,
    ) -> Result<Registration> {
        let function = self.factory.backend.nic();
        let physical = lock(&self.physical).clone().ok_or_else(|| {
            function.unsupported(
                Feature::DataDirect,
                match self.is_supported() {
                    true => "Data-Direct needs the card's second function; call `Card::pair` first",
                    false => "this card has no Data-Direct",
                },
            )
        })?;
        // A KSM mkey has to start at a page boundary.
        let (mut request, alignment) = (
            self.factory.request(dma_region, config)?,
            dma_region.alignment(),
        );
        let min_page_size = config
            .page_size
            .unwrap_or(self.factory.page_size_limits(true).0);
        if alignment < min_page_size {
            return Err(Error::invalid(format!(
                "a Data-Direct region must start at a multiple of its page size, {min_page_size}"
            )));
        } else if request.method != Method::Umr {
            return Err(function.unsupported(
                Feature::RegistrationMethod,
                "Data-Direct regions are registered by UMR only",
            ));
        }
        request.pages.limit_page_size(alignment);
        let relaxed_mkey = (physical.relaxed_mkey.as_ref()).filter(|_| request.relaxed.any());
        request.relaxed = relaxed_mkey.map_or(RelaxedOrdering::default(), |&(_, relaxed)| relaxed);
        let (key, pd) = (
            relaxed_mkey
                .map_or(&physical.strict_mkey, |(relaxed_mkey, _)| relaxed_mkey)
                .key(),
            physical.pd,
        );

        let (ksm_key, ksm_mkey, fill_stats) =
            umr.register(&request, EntryFormat::Ksm { key, pd })?;
        let context = MkeyContext {
            len: dma_region.address() + dma_region.len() as u64,
            crossing_target_vhca_id: self.factory.backend.caps().general.vhca_id,
            translations_octword_size: ksm_key,
            ..MkeyContext::with_access(&self.factory.pd, request.access, request.relaxed)
        };
        let context = context.with_mode(ACCESS_MODE_CROSSING, self.factory.next_variant());
        let ksm_mkey = Arc::new(Mutex::new(ksm_mkey));
        let dependencies =
            Dependencies::objects([&self.factory.pd]).with_object((ksm_mkey.clone(), physical));
        let crossing = Mkey::create(&self.factory.backend, context, dependencies)?;
        let lkey = crossing.key();
        let key = DataDirectKey { ksm_mkey, crossing };
        let mut registration = request.to_registration(lkey, key, fill_stats);
        registration.info.data_direct = true;
        Ok(registration)
    }
}
