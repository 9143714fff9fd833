//! Packet processing that all Ethernet cards share: parsing, RSS hashes, checksums and LSO.

pub mod frame;
pub mod hash;
pub mod offload;
pub mod tunnel;
