//! The model, as seen by a host that shares no code with it or with the driver.
//!
//! Offsets are in bytes and follow Linux's `mlx5_ifc.h`, `device.h` and `qp.h`.

mod control;
mod direct;
mod host;
mod lag;
mod link;
mod memory;
mod offloads;
mod port;
mod queue_pair;
mod queues;
mod receive;
mod reference;
mod relaxed;
mod ring;
mod software;
mod steering;
mod traffic;
mod umr;
