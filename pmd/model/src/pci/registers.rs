//! The offsets, ids and bits of configuration space, named as in Linux's `pci_regs.h`.

pub const SIZE: usize = 4096;
pub const VENDOR: u16 = 0x15b3;

pub const COMMAND: usize = 0x04;
pub const MEMORY_SPACE: u32 = 1 << 1;
pub const BUS_MASTER: u32 = 1 << 2;
/// This bit is in the status register, the upper half of the same word.
pub const HAS_CAPABILITIES: u32 = 1 << 20;
pub const BARS: usize = 0x10;
pub const CAPABILITY_LIST: usize = 0x34;

pub const CAP_PM: u8 = 0x01;
pub const CAP_VPD: u8 = 0x03;
pub const CAP_VNDR: u8 = 0x09;
pub const CAP_EXP: u8 = 0x10;
pub const CAP_MSIX: u8 = 0x11;

pub const EXT_AER: u16 = 0x01;
pub const EXT_DSN: u16 = 0x03;
pub const EXT_VNDR: u16 = 0x0b;
pub const EXT_ACS: u16 = 0x0d;
pub const EXT_ARI: u16 = 0x0e;
pub const EXT_SRIOV: u16 = 0x10;
pub const EXT_SECONDARY: u16 = 0x19;
pub const EXT_DATA_LINK: u16 = 0x25;
pub const EXT_PHY_16GT: u16 = 0x26;
pub const EXT_MARGINING: u16 = 0x27;

pub const PM_CTRL: usize = 0x04;
pub const NO_SOFT_RESET: u32 = 1 << 3;

/// Each control register has its status register in its upper half.
pub const EXP_DEVCAP: usize = 0x04;
pub const EXP_DEVCTL: usize = 0x08;
pub const EXP_LNKCAP: usize = 0x0c;
pub const EXP_LNKCTL: usize = 0x10;
pub const EXP_DEVCAP2: usize = 0x24;
pub const EXP_DEVCTL2: usize = 0x28;
pub const EXP_LNKCAP2: usize = 0x2c;
pub const EXP_LNKCTL2: usize = 0x30;
pub const RELAXED_ORDERING: u32 = 1 << 4;
/// Read requests have up to 512 bytes, and may set the no-snoop bit.
pub const DEVCTL_AT_RESET: u32 = 0x2800;
pub const SLOT_CLOCK: u32 = 1 << 12;
pub const RETIMER_DETECT: u32 = 3 << 23;
/// Link equalization is complete, and its three phases succeeded.
pub const EQUALIZED: u32 = 0x1e;

pub const MSIX_TABLE: usize = 0x04;
pub const MSIX_PBA: usize = 0x08;

/// The vendor-specific capability, as Linux's `pci_vsc.c` uses it.
pub const VSC_SIZE: u32 = 0x18;
pub const VSC_CTRL: usize = 0x04;
pub const VSC_COUNTER: usize = 0x08;
pub const VSC_SEMAPHORE: usize = 0x0c;

pub fn le32(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(crate::layout::array(bytes, at))
}
