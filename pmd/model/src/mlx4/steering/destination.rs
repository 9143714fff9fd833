//! The result of steering a frame, which is the same in both steering modes.

/// A QP that a group or a rule sends frames to.
#[derive(Clone, Copy)]
pub struct Destination {
    pub qpn: u32,
    /// Whether the QP does not receive the multicast frames that it sent itself.
    pub blocks_loopback: bool,
    /// The frame's RSS hash, if RSS chose the QP.
    pub hash: u32,
}
