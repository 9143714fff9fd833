//! A poll-mode driver for Mellanox/NVIDIA network cards, in user space.
//!
//! Attach a card to a [`Domain`], create a [`Pool`] of buffers there, open the [`Card`] and start
//! its [`Port`]. That gives [`RxQueue`]s and [`TxQueue`]s, which move [`Burst`]s of [`Packet`]s
//! without allocating and without system calls.
//!
//! [`Card::register`] lets a card reach an application's own [`Memory`], and a [`Bond`] joins the
//! two ports of a card.
//!
//! With the `model` feature, the same code runs on a software card. The `smoltcp` feature adds
//! `SmoltcpDevice`, for that TCP/IP stack.
//!
//! The driver has not yet run on a physical card.

// First, so that every other module has its macros.
#[macro_use]
mod logging;

mod api;
mod buddy;
mod bus;
mod datapath;
mod error;
mod ether;
mod fork;
mod icm;
mod layout;
mod mem;
#[cfg(doctest)]
mod misuse;
mod mlx4;
mod mlx5;
mod mthca;
mod object;
mod reg;
mod setters;
#[cfg(feature = "smoltcp")]
mod smoltcp_device;
mod stats;
mod sync;
mod trace;

pub use api::{
    Bond, Card, CardInfo, Clock, DirectFunction, Port, PortMut, Queues, Region, RxQueue,
    SendContext, TxQueue, bound_cards,
};
pub use bus::PciAddress;
pub use bus::sysfs::{Host, PciDevice};
pub use error::{Error, Feature, Holder, Invalid, Parameter, Refused, Resource, Result};
pub use ether::{
    Action, Field, FieldValue, Flow, Header, Item, Rss, RssFields, Rule, RuleId, RuleStats,
    RxModeStatus, Steering,
};
pub use ether::{Affinity, Fec, FecStatus, Limits, Module, ModulePage, Pause, Speed, Speeds};
pub use ether::{
    Capabilities, CardOptions, ClockFormat, Departure, Event, Link, MacAddress, PortConfig,
    QueueError,
};
pub use mem::{
    Burst, Checksum, Device, Domain, Hugepages, Memory, MemoryConfig, Network, Offloads, Packet,
    PacketType, Peer, Pool, PoolConfig, Timestamp, Transport,
};
#[cfg(feature = "model")]
pub use mlx_pmd_model as model;
pub use reg::{Access, Method, RegionConfig, RegionInfo};
#[cfg(feature = "smoltcp")]
pub use smoltcp_device::SmoltcpDevice;
pub use stats::{Account, Basis, Cause, Edge, Entry, Ledger};
pub use stats::{PauseFrames, PortStats, QueueStats};

/// Runs the manual's examples as tests.
#[cfg(all(doctest, feature = "model"))]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#[doc = include_str!("../docs/bonding.md")]
#[doc = include_str!("../docs/offloads.md")]
#[doc = include_str!("../docs/ports.md")]
#[doc = include_str!("../docs/registration.md")]
#[doc = include_str!("../docs/steering.md")]
struct Manual;
