//! What [`Diagnostics`](crate::Diagnostics) have gathered.

use std::collections::BTreeMap;

use super::command_trace::CommandTrace;
use crate::ether::HealthBuffer;

/// A card's PCI configuration space, as it was before the driver reset the card.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PciConfig {
    /// 256 or 4,096 bytes. They have the header with the types of the BARs, the header of each
    /// capability, and the registers of power management, PCI Express, MSI-X, AER, ACS, ARI, ATS,
    /// PASID and SR-IOV that hold no address. All other bytes are zero.
    pub bytes: Vec<u8>,
    /// The size of each BAR in bytes, or zero where there is none that can be mapped.
    pub bar_sizes: [u64; 6],
}

/// Firmware's last reply to one query for capabilities.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapabilityPage {
    /// What it describes, such as `general, current`.
    pub name: String,
    /// The command that asks for it, such as `QUERY_HCA_CAP`.
    pub command: &'static str,
    /// The `op_mod` of QUERY_HCA_CAP. For ACCESS_REG it is the register's id times 256 plus the
    /// group, and on the older cards the input modifier.
    pub selector: u32,
    /// The page or register, without the header of the reply.
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Record {
    pub pci_config: Option<PciConfig>,
    pub firmware: Option<String>,
    /// The key is the opcode and the selector.
    pub capabilities: BTreeMap<(u16, u32), CapabilityPage>,
    pub trace: CommandTrace,
    pub health_buffers: Vec<(u64, HealthBuffer)>,
}
