//! The transmit offloads that a port is asked for, and DPDK's bits for them.

/// The bits of `--tx-offloads`, as DPDK numbers them.
pub mod tx_offload {
    pub const VLAN_INSERT: u64 = 1 << 0;
    pub const IPV4_CKSUM: u64 = 1 << 1;
    pub const UDP_CKSUM: u64 = 1 << 2;
    pub const TCP_CKSUM: u64 = 1 << 3;
    pub const TCP_TSO: u64 = 1 << 5;
    pub const MULTI_SEGS: u64 = 1 << 15;
    pub const MBUF_FAST_FREE: u64 = 1 << 16;
}

/// What a port does to the packets that it sends. The VLAN tag applies in every mode, and the rest
/// only in mode `csum`.
#[derive(Clone, Default)]
pub struct TxOffloads {
    /// Whether the card fills in each of these checksums.
    pub ip: bool,
    pub udp: bool,
    pub tcp: bool,
    pub tso: Option<u16>,
    pub keep_addresses: bool,
    pub vlan: Option<u16>,
}
