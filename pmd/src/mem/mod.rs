//! Memory that cards can reach: DMA domains, rings, packet pools and packets.

mod burst;
mod dma;
mod domain;
mod iova;
mod loans;
mod packet;
mod pages;
mod pool;
mod ring;
mod shelf;

pub use burst::Burst;
pub(crate) use dma::Dma;
pub use domain::{Device, Domain};
pub(crate) use loans::Loans;
pub use packet::Packet;
pub(crate) use pages::HUGEPAGE;
pub use pages::Hugepages;
pub use pool::{Pool, PoolConfig};
pub(crate) use ring::{Entry, Ring};
pub(crate) use shelf::{Buffer, PoolId};
