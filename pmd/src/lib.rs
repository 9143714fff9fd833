//! A poll-mode driver for Mellanox/NVIDIA network cards, in user space.
//!
//! Attach a card to a [`Domain`], create a [`Pool`] of buffers there, open the [`Card`] and start
//! its [`Port`]. That gives [`RxQueue`]s and [`TxQueue`]s, which move [`Burst`]s of [`Packet`]s
//! without allocating and without system calls.
//!
//! With the `model` feature, the same code runs on a software card.
//!
//! The driver has not yet run on a physical card.

mod api;
mod bus;
mod error;
mod ether;
mod layout;
mod mem;
mod mlx5;
mod sync;
mod trace;

pub use api::{Card, CardInfo, Port, Queues, RxQueue, TxQueue, bound_cards};
pub use bus::PciAddress;
pub use bus::sysfs::{Host, PciDevice};
pub use error::{Error, Result};
pub use ether::{
    Capabilities, CardOptions, Event, Link, MacAddress, PortConfig, PortStats, QueueError,
    QueueStats, RssFields,
};
pub use mem::{Burst, Device, Domain, Hugepages, Packet, Pool, PoolConfig};
#[cfg(feature = "model")]
pub use mlx_pmd_model as model;

/// Runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
