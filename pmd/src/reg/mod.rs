//! Registration: giving a card the page addresses (MTT entries) of some memory, under a key.
//!
//! ```text
//! DmaRegion -> PageList -> chunker -> Sink (one for each way into a card's table) -> key
//! ```

mod access;
mod chunker;
mod config;
mod deferred;
mod pages;

use std::time::Duration;

pub use access::Access;
pub(crate) use access::RelaxedOrdering;
pub(crate) use chunker::{Chunk, Filled, Sink, stream};
pub use config::{Method, RegionConfig};
pub(crate) use deferred::DeferredRegions;
pub(crate) use pages::PageList;

use crate::bus::Nic;
use crate::error::{Feature, Result};
use crate::mem::DmaRegion;
use crate::object::{CommandInterface, Object};

/// A key on a card. Dropping it revokes it, and keeps the memory if the card does not confirm.
pub(crate) trait Key: Send + Sync {
    /// Once this succeeds, the card has let go of the memory.
    fn revoke(&mut self) -> Result<()>;

    /// Changes the rights in place, and `info` with them. `false` if this key cannot.
    fn set_access(&mut self, _access: Access, _info: &mut RegionInfo) -> Result<bool> {
        Ok(false)
    }

    /// Moves the key into a registration of other memory. `None` if this key cannot. After an error
    /// it may be revoked.
    fn refill(&mut self, _: &DmaRegion, _: &RegionConfig) -> Result<Option<Registration>> {
        Ok(None)
    }
}

impl<C: CommandInterface + ?Sized> Key for Object<C> {
    fn revoke(&mut self) -> Result<()> {
        self.destroy()
    }
}

/// How a region was registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionInfo {
    /// What the card was told to allow. It has `RELAXED_ORDERING` if one of the next two is set.
    pub access: Access,
    /// Whether the card's reads of it are under relaxed ordering.
    pub relaxed_reads: bool,
    /// Whether its writes are.
    pub relaxed_writes: bool,
    /// Whether the card's second function carries the data.
    pub data_direct: bool,
    /// How the page addresses reached the card.
    pub method: Method,
    /// The size of its pages, in bytes.
    pub page_size: usize,
    /// How many pages, and so table entries, it has.
    pub pages: usize,
    /// In how many chunks the entries were written.
    pub chunks: usize,
    /// How long writing them took.
    pub fill_time: Duration,
}

impl RegionInfo {
    pub(crate) fn relaxed(&self) -> RelaxedOrdering {
        RelaxedOrdering {
            reads: self.relaxed_reads,
            writes: self.relaxed_writes,
        }
    }

    pub(crate) fn grant(&mut self, access: Access, relaxed: RelaxedOrdering) {
        self.access = access.with_relaxed_ordering(relaxed);
        (self.relaxed_reads, self.relaxed_writes) = (relaxed.reads, relaxed.writes);
    }
}

/// A checked wish to register some memory.
pub(crate) struct Request<'a> {
    pub span: &'a DmaRegion,
    pub pages: PageList<'a>,
    pub access: Access,
    /// None, unless the card's driver grants it.
    pub relaxed: RelaxedOrdering,
    pub method: Method,
    nic: &'a dyn Nic,
}

impl<'a> Request<'a> {
    /// `methods` are those of the card, with its default first.
    pub fn new(
        nic: &'a dyn Nic,
        methods: &[Method],
        span: &'a DmaRegion,
        config: &RegionConfig,
    ) -> Result<Request<'a>> {
        let method = config.method.unwrap_or(methods[0]);
        if !methods.contains(&method) {
            let others: Vec<_> = methods.iter().map(Method::to_string).collect();
            return Err(nic.unsupported(
                Feature::RegistrationMethod,
                format!(
                    "this card cannot register memory by the method {method}, only by {}",
                    others.join(" or ")
                ),
            ));
        }
        Ok(Request {
            span,
            pages: PageList::new(span, config.page_size)?,
            access: config.access.with_implied(),
            relaxed: RelaxedOrdering::default(),
            method,
            nic,
        })
    }

    pub fn granted(&self, lkey: u32, key: impl Key + 'static, filled: Filled) -> Registration {
        Registration {
            lkey,
            info: RegionInfo {
                access: self.access.with_relaxed_ordering(self.relaxed),
                relaxed_reads: self.relaxed.reads,
                relaxed_writes: self.relaxed.writes,
                data_direct: false,
                method: self.method,
                page_size: self.pages.page_size(),
                pages: self.pages.count(),
                chunks: filled.chunks,
                fill_time: filled.time,
            },
            key: Box::new(key),
            dma_region: self.span.clone(),
            card: self.nic.id(),
        }
    }
}

/// Memory that a card can reach by the addresses that the processor uses.
pub(crate) struct Registration {
    pub lkey: u32,
    pub info: RegionInfo,
    pub key: Box<dyn Key>,
    pub dma_region: DmaRegion,
    /// The [`id`](Nic::id) of the function that has the key.
    pub card: usize,
}
