//! Builds the bytes that a function's configuration space has after a reset.
//!
//! The capability lists and their fixed values follow public dumps of real cards, which
//! `reference/config_space.rs` names and compares them with.

use super::registers::*;

/// The ids, BARs and PCIe link that a function shows in its configuration space.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub device: u16,
    pub subsystem: u16,
    pub class: u32,
    /// The sizes of the 64-bit BARs 0, 2 and 4; zero where there is none.
    pub bars: [u64; 3],
    pub vectors: u16,
    /// The offsets in BAR 0 of the MSI-X table and, next, of its pending bit array.
    pub msix_table: u32,
    pub msix_pending: u32,
    pub generation: u32,
    pub lanes: u32,
    pub kind: FunctionKind,
}

/// The kinds of function whose capability lists differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    /// A function of which there is no dump. It has only what its driver needs.
    Minimal,
    ConnectX3,
    /// A physical function of ConnectX-4 or later.
    Physical {
        vf_device: u16,
        /// The extended capabilities, as offsets and ids in list order.
        extended: &'static [(usize, u16)],
    },
    /// A virtual function of ConnectX-4 or later.
    Virtual,
}

/// Every card has these capabilities at the same offsets, though in an order of its own.
const POWER: (usize, u8) = (0x40, CAP_PM);
const VPD: (usize, u8) = (0x48, CAP_VPD);
const EXPRESS: (usize, u8) = (0x60, CAP_EXP);
const MSIX: (usize, u8) = (0x9c, CAP_MSIX);
const VENDOR_SPECIFIC: (usize, u8) = (0xc0, CAP_VNDR);

const CONNECTX3_VF_DEVICE: u16 = 0x1004;
const CONNECTX3_EXTENDED: &[(usize, u16)] = &[
    (0x100, EXT_ARI),
    (0x148, EXT_DSN),
    (0x108, EXT_SRIOV),
    (0x154, EXT_AER),
    (0x18c, EXT_SECONDARY),
];
const VIRTUAL_EXTENDED: &[(usize, u16)] = &[(0x100, EXT_VNDR), (0x150, EXT_ARI)];

/// The low bits of a BAR for 64-bit memory.
const BAR_64: u32 = 0x4;
const BAR_PREFETCHABLE: u32 = 0x8;

struct Image(Vec<u8>);

impl Image {
    /// Sets bits of the 32-bit register at `offset`.
    fn put(&mut self, offset: usize, bits: u32) {
        let word = le32(&self.0, offset) | bits;
        self.0[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
    }

    fn express(&mut self, at: usize, identity: &Identity, relaxed: bool) {
        let (generation, kind) = (identity.generation, identity.kind);
        // Every function has 512-byte payloads and function-level reset. The rest is exit latencies,
        // power limits and completion timeouts.
        let (device, link, device_2) = match kind {
            FunctionKind::Minimal => (0x1000_8022, 0, 0),
            FunctionKind::ConnectX3 => (0x11d0_8e02, 0x0843_f400, 0x1f),
            _ => (0x11e0_8fe2, 0x0041_7000, 0x1_0017),
        };
        let speed_and_width = generation | identity.lanes << 4;
        // This is version 2 of the capability, for an endpoint.
        self.put(at, 2 << 16);
        self.put(at + EXP_DEVCAP, device);
        self.put(at + EXP_LNKCAP, link | speed_and_width);
        self.put(at + EXP_DEVCAP2, device_2);
        // A virtual function uses the settings and the link of its physical function, and reads
        // them as zero.
        if kind == FunctionKind::Virtual {
            return;
        }
        let relaxed = u32::from(relaxed) * RELAXED_ORDERING;
        self.put(at + EXP_DEVCTL, DEVCTL_AT_RESET | relaxed);
        self.put(at + EXP_LNKCTL, (SLOT_CLOCK | speed_and_width) << 16);
        let retimers = if generation >= 4 { RETIMER_DETECT } else { 0 };
        self.put(at + EXP_LNKCAP2, retimers | ((2 << generation) - 2));
        let equalized = if generation >= 3 { EQUALIZED } else { 0 };
        self.put(at + EXP_LNKCTL2, equalized << 16 | generation);
    }

    fn capability(&mut self, (at, id): (usize, u8), identity: &Identity, relaxed: bool) {
        self.put(at, id.into());
        match id {
            CAP_PM => {
                // Both are version 3. The later cards can also signal an event from D3cold.
                let connectx3 = identity.kind == FunctionKind::ConnectX3;
                self.put(at, if connectx3 { 0x0003 } else { 0x81c3 } << 16);
                self.put(at + PM_CTRL, NO_SOFT_RESET);
            }
            CAP_EXP => self.express(at, identity, relaxed),
            CAP_MSIX => {
                self.put(at, u32::from(identity.vectors - 1) << 16);
                self.put(at + MSIX_TABLE, identity.msix_table);
                self.put(at + MSIX_PBA, identity.msix_pending);
            }
            CAP_VNDR => self.put(at, VSC_SIZE << 16),
            _ => {}
        }
    }

    /// Links the extended capabilities. Only those of AER and SR-IOV have any content, which is that
    /// of a ConnectX-3.
    fn extended(&mut self, list: &[(usize, u16)], identity: &Identity, vf_device: u16) {
        let connectx3 = identity.kind == FunctionKind::ConnectX3;
        for (nth, &(at, id)) in list.iter().enumerate() {
            let next = list.get(nth + 1).map_or(0, |&(next, _)| next as u32);
            let version = if id == EXT_AER && connectx3 { 2 } else { 1 };
            self.put(at, next << 20 | version << 16 | u32::from(id));
            if id == EXT_AER {
                // These are the default severities and mask, and the ability to do ECRC.
                self.put(at + 0x0c, 0x0006_2010);
                self.put(at + 0x14, 0x2000);
                self.put(at + 0x18, 0xa0);
            } else if id == EXT_SRIOV {
                // Eight virtual functions would follow this one. None can be enabled.
                self.put(at + 0x0c, 8 << 16 | 8);
                self.put(at + 0x14, 1 << 16 | 1);
                self.put(at + 0x18, u32::from(vf_device) << 16);
                // These are the supported page sizes, the chosen one, and the functions' one BAR.
                self.put(at + 0x1c, 0x7ff);
                self.put(at + 0x20, 1);
                let bar = if connectx3 { 0x2c } else { 0x24 };
                self.put(at + bar, BAR_64 | BAR_PREFETCHABLE);
            }
        }
    }
}

/// Builds the whole configuration space. `relaxed` is the bit of the device control register.
pub fn build(identity: &Identity, relaxed: bool, has_vpd: bool) -> Vec<u8> {
    let mut image = Image(vec![0; SIZE]);
    image.put(0x00, u32::from(VENDOR) | u32::from(identity.device) << 16);
    image.put(COMMAND, HAS_CAPABILITIES | MEMORY_SPACE);
    image.put(0x08, identity.class << 8);
    for (nth, _) in (0..).zip(identity.bars).filter(|&(_, size)| size != 0) {
        let registers = nth == 0 && identity.kind == FunctionKind::ConnectX3;
        let prefetchable = if registers { 0 } else { BAR_PREFETCHABLE };
        image.put(BARS + 8 * nth, BAR_64 | prefetchable);
    }
    image.put(
        0x2c,
        u32::from(VENDOR) | u32::from(identity.subsystem) << 16,
    );

    let (list, extended, vf_device): (&[_], _, _) = match identity.kind {
        FunctionKind::Minimal => (&[VPD, EXPRESS, MSIX], &[][..], 0),
        FunctionKind::ConnectX3 => (
            &[POWER, VPD, MSIX, EXPRESS, VENDOR_SPECIFIC],
            CONNECTX3_EXTENDED,
            CONNECTX3_VF_DEVICE,
        ),
        FunctionKind::Physical {
            vf_device,
            extended,
        } => (
            &[EXPRESS, VPD, MSIX, VENDOR_SPECIFIC, POWER],
            extended,
            vf_device,
        ),
        FunctionKind::Virtual => (&[EXPRESS, VPD, MSIX], VIRTUAL_EXTENDED, 0),
    };
    let mut pointer = CAPABILITY_LIST;
    for &capability in list {
        if capability == VPD && !has_vpd || capability == MSIX && identity.vectors == 0 {
            continue;
        }
        image.0[pointer] = capability.0 as u8;
        image.capability(capability, identity, relaxed);
        pointer = capability.0 + 1;
    }
    image.extended(extended, identity, vf_device);
    image.0
}
