//! Pools of packet buffers.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::backing::Backing;
use super::{Buffer, Burst, DmaRegion, Domain, Memory, Packet, PoolId};
use crate::error::{Error, Parameter, Refused, Result};
use crate::setters::setters;

const CACHE_LINE: usize = 64;

/// The size of a [`Pool`]. [`PoolConfig::for_ports`] gives one that suits a set of ports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolConfig {
    /// How many buffers there are: 1 to 16,777,216.
    pub buffers: usize,
    /// The longest frame that a buffer holds: 64 to 65,535 bytes.
    pub buffer_size: usize,
    /// The NUMA node to take memory from. By default, that of the domain's first card.
    pub numa_node: Option<u32>,
    /// Have cards reach the buffers by Data-Direct. Only [paired](crate::Card::pair) ones can.
    pub data_direct: bool,
}

impl Default for PoolConfig {
    fn default() -> Self {
        PoolConfig {
            buffers: 4096,
            buffer_size: 2048,
            numa_node: None,
            data_direct: false,
        }
    }
}

setters! {
    PoolConfig {
        with_buffers(buffers: usize);
        with_buffer_size(buffer_size: usize);
        with_numa_node(numa_node: impl Into<Option<u32>>);
        with_data_direct(data_direct: bool);
    }
}

impl PoolConfig {
    const BUFFERS: RangeInclusive<usize> = 1..=1 << 24;
    const BUFFER_SIZES: RangeInclusive<usize> = 64..=65_535;
    const MAX_BYTES: usize = 64 << 30;

    /// An odd number of cache lines, so that headers spread over all the cache's sets.
    fn stride(&self) -> usize {
        let bytes = self.buffer_size.saturating_add(Buffer::PREFIX);
        (bytes.div_ceil(CACHE_LINE) | 1).saturating_mul(CACHE_LINE)
    }

    /// How much memory the buffers take, with the gaps between them.
    pub fn bytes(&self) -> usize {
        self.buffers.saturating_mul(self.stride())
    }

    /// Checks the limits, without allocating anything.
    ///
    /// # Errors
    ///
    /// [`Invalid::OutOfRange`](crate::Invalid::OutOfRange), which names the field and its range.
    pub fn validate(&self) -> Result<()> {
        Error::check_range(Parameter::Buffers, self.buffers, Self::BUFFERS)?;
        Error::check_range(Parameter::BufferSize, self.buffer_size, Self::BUFFER_SIZES)?;
        Domain::check_node(self.numa_node)?;
        Error::check_range("a pool's size in bytes", self.bytes(), 1..=Self::MAX_BYTES)
    }
}

/// Packet buffers that every card in a [`Domain`] can use: what DPDK calls a mempool.
///
/// ```
/// # use mlx_pmd::{Domain, Pool, PoolConfig, Result};
/// fn small_pool(domain: &Domain) -> Result<Pool> {
///     let pool = Pool::new(domain, &PoolConfig::default().with_buffers(1024))?;
///     let packet = pool.alloc(60).expect("a new pool is full");
///     assert_eq!((packet.len(), pool.available()), (60, 1023));
///     Ok(pool)
/// }
/// ```
///
/// Clones share the buffers. The memory is freed once every clone, packet and queue is gone.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    id: PoolId,
    config: PoolConfig,
    memory: DmaRegion,
    /// How many buffers the receive queues that use the pool keep posted or cached.
    reserved: AtomicUsize,
}

/// A receive queue's share of a pool, which no further port can count on while this lives.
pub(crate) struct Reservation {
    pool: Pool,
    buffers: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.0.reserved.fetch_sub(self.buffers, Relaxed);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.id.close();
    }
}

impl Pool {
    /// Allocates the buffers, and maps them for the domain's cards.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if `config` is out of range, or 256 pools are alive already. Any other
    /// error comes from allocating or pinning the memory, and its text names the limit to raise.
    pub fn new(domain: &Domain, config: &PoolConfig) -> Result<Pool> {
        config.validate()?;
        let memory = DmaRegion::allocate(&domain.on_node(config.numa_node), config.bytes())?;
        if !memory.dma().is_huge() {
            log_info!("the packet pool is on ordinary pages, not hugepages");
        }
        Pool::in_region(memory, config)
    }

    /// Lays the buffers out in `memory`, which may be a [peer's](crate::Peer), from its start. It
    /// needs [`PoolConfig::bytes`].
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] as for [`new`](Pool::new), or if the memory is too short. The memory is
    /// handed back.
    pub fn in_memory(memory: Memory, config: &PoolConfig) -> Result<Pool, Refused<Memory>> {
        let (region, needed) = (memory.dma_region().clone(), config.bytes());
        (config.validate())
            .and_then(|()| Error::check_range("the pool's size in bytes", needed, 1..=region.len()))
            .and_then(|()| Pool::in_region(region, config))
            .map_err(|error| Refused::new(error, memory))
    }

    fn in_region(memory: DmaRegion, config: &PoolConfig) -> Result<Pool> {
        let id = PoolId::open(
            memory.clone(),
            config.buffers,
            config.stride(),
            config.buffer_size,
        )?;
        let config = config.clone();
        let reserved = AtomicUsize::new(0);
        Ok(Pool(Arc::new(Shared {
            id,
            config,
            memory,
            reserved,
        })))
    }

    /// How many buffers the pool has in all.
    pub fn capacity(&self) -> usize {
        self.0.config.buffers
    }

    /// How many buffers are in no packet and no queue.
    pub fn available(&self) -> usize {
        self.0.id.available()
    }

    /// The longest frame that a buffer holds.
    pub fn buffer_size(&self) -> usize {
        self.0.id.buffer_size()
    }

    /// Whether the buffers lie in hugepages, which spare the IOMMU's and the processor's TLBs.
    /// Transparent hugepages do not count, since Linux does not promise them.
    pub fn uses_hugepages(&self) -> bool {
        self.0.memory.dma().is_huge()
    }

    /// A packet of `len` zero bytes. `None` if the pool is empty or its buffers are shorter.
    pub fn alloc(&self, len: usize) -> Option<Packet> {
        let mut packet = self.alloc_unzeroed(len)?;
        packet.fill(0);
        Some(packet)
    }

    /// As [`alloc`](Pool::alloc), for a caller that writes every byte. Until then the packet shows
    /// whatever frame its buffer held last.
    pub fn alloc_unzeroed(&self, len: usize) -> Option<Packet> {
        let mut packet = None;
        self.alloc_each(1, len, |new| packet = Some(new));
        packet
    }

    /// A packet with the bytes of `packet`, for sending both. It has none of its metadata or offloads.
    /// `None` as for [`alloc`](Pool::alloc).
    pub fn copy(&self, packet: &Packet) -> Option<Packet> {
        let mut copy = self.alloc_unzeroed(packet.len())?;
        copy.copy_from_slice(packet);
        Some(copy)
    }

    /// Tops `burst` up with packets as [`alloc`](Pool::alloc) gives them, under one lock, and
    /// returns how many it added.
    pub fn fill(&self, burst: &mut Burst, len: usize) -> usize {
        let before = burst.len();
        let added = self.fill_unzeroed(burst, len);
        burst[before..].iter_mut().for_each(|packet| packet.fill(0));
        added
    }

    /// As [`fill`](Pool::fill), with packets as [`alloc_unzeroed`](Pool::alloc_unzeroed) gives them.
    pub fn fill_unzeroed(&self, burst: &mut Burst, len: usize) -> usize {
        let before = burst.len();
        self.alloc_each(burst.capacity() - before, len, |packet| {
            // Dropping a packet here would take the lock again. None is left over in any case.
            std::mem::forget(burst.push(packet));
        });
        burst.len() - before
    }

    #[inline]
    fn alloc_each(&self, count: usize, len: usize, mut receive: impl FnMut(Packet)) {
        let id = self.0.id;
        if len <= id.buffer_size() {
            id.get_bulk(count, |buffers| {
                for &buffer in buffers {
                    // SAFETY: the mempool gives up this buffer, and `len` fits it.
                    receive(unsafe {
                        Packet::from_raw_parts(buffer, len as u32, id).assume_init()
                    });
                }
            });
        }
    }

    pub(crate) fn reserve(&self, buffers: usize) -> Reservation {
        self.0.reserved.fetch_add(buffers, Relaxed);
        let pool = self.clone();
        Reservation { pool, buffers }
    }

    pub(crate) fn reserved(&self) -> usize {
        self.0.reserved.load(Relaxed)
    }

    /// Whether the processor reaches the buffers as quickly as any memory, so that copying a frame
    /// is cheap. It does not if they lie in another device.
    pub(crate) fn is_in_host_memory(&self) -> bool {
        !self.0.config.data_direct && !matches!(self.0.memory.dma().backing(), Backing::Bar(_))
    }

    pub(crate) fn id(&self) -> PoolId {
        self.0.id
    }

    pub(crate) fn dma_region(&self) -> &DmaRegion {
        &self.0.memory
    }

    pub(crate) fn config(&self) -> &PoolConfig {
        &self.0.config
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("capacity", &self.capacity())
            .field("buffer_size", &self.buffer_size())
            .finish_non_exhaustive()
    }
}
