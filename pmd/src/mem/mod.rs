//! Memory that cards can reach: DMA domains, rings, packet pools and packets.

mod burst;
mod circle;
mod dma;
mod domain;
mod holding;
mod iova;
mod memory;
mod offloads;
mod packet;
mod pages;
mod peer;
mod pool;
mod ring;
mod room;
mod shelf;
mod span;
mod status;

pub use burst::Burst;
pub(crate) use circle::Circle;
pub(crate) use dma::{Dma, Extent, LARGEST_PAGE};
pub use domain::{Device, Domain};
pub(crate) use holding::Holding;
pub use memory::{Memory, MemoryConfig};
pub use offloads::Offloads;
pub use packet::Packet;
pub(crate) use pages::HUGEPAGE;
pub use pages::Hugepages;
pub use peer::Peer;
pub use pool::{Pool, PoolConfig};
pub(crate) use ring::{Entry, Ring};
pub(crate) use room::check_room;
pub(crate) use shelf::{Buffer, PoolId};
pub(crate) use span::Span;
pub(crate) use status::Status;
pub use status::{Checksum, Network, PacketType, Timestamp, Transport};
