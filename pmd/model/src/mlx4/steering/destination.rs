//! TODO

#[derive(Clone, Copy)]
pub struct Destination {
    pub qpn: u32,
    /// Whether the QP is spared the multicast frames that it sent itself.
    pub blocks_loopback: bool,
    /// Filled in if RSS chose the QP.
    pub hash: u32,
}
