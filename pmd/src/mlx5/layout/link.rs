//! The registers of the link: speed, error correction, pause frames and the module.

use crate::layout::{Field, layout};

/// Bit numbers in the masks of PPLM. An empty mask leaves the choice to firmware.
pub(crate) const FEC_OFF: u32 = 0;
pub(crate) const FEC_FIRECODE: u32 = 1;
pub(crate) const FEC_RS_528: u32 = 2;
pub(crate) const FEC_RS_544_QUAD: u32 = 4;
pub(crate) const FEC_RS_544: u32 = 7;
pub(crate) const FEC_LOW_LATENCY_RS: u32 = 9;

/// The most bytes that every firmware reads from a module in one MCIA access.
pub(crate) const MCIA_MAX_BYTES: usize = 48;
/// Statuses of MCIA, from Linux's mlxsw.
pub(crate) const MCIA_GOOD: u8 = 0;
pub(crate) const MCIA_NO_EEPROM: u8 = 1;
pub(crate) const MCIA_NOT_CONNECTED: u8 = 3;

layout! {
    Ptys[0x40] = "ptys_reg" {
        an_disable_admin:         bool @ 0x00[30],
        an_disable_cap:           bool @ 0x00[29],
        local_port:               u8   @ 0x00[23:16],
        proto_mask:               u8   @ 0x00[2:0],
        ext_eth_proto_capability: u32  @ 0x08[31:0],
        eth_proto_capability:     u32  @ 0x0c[31:0],
        ext_eth_proto_admin:      u32  @ 0x14[31:0],
        eth_proto_admin:          u32  @ 0x18[31:0],
        ext_eth_proto_oper:       u32  @ 0x20[31:0],
        eth_proto_oper:           u32  @ 0x24[31:0],
    }

    Pfcc[0x20] = "pfcc_reg" {
        local_port: u8   @ 0x00[23:16],
        pptx:       bool @ 0x08[31],
        pprx:       bool @ 0x0c[31],
    }

    Pmlp[0x40] = "pmlp_reg" {
        local_port: u8 @ 0x00[23:16],
        module:     u8 @ 0x04[7:0] = "<.lane0_module_mapping",
    }

    Mcia[0x90] = "mcia_reg" {
        module:             u8       @ 0x00[23:16],
        status:             u8       @ 0x00[7:0],
        i2c_device_address: u8       @ 0x04[31:24],
        page_number:        u8       @ 0x04[23:16],
        device_address:     u16      @ 0x04[15:0],
        size:               u16      @ 0x08[15:0],
        data:               [u8; 48] @ 0x10 = "<.dwords",
    }

    Pplm[0x78] = "pplm_reg" {
        local_port:                  u8  @ 0x00[23:16],
        fec_mode_active:             u32 @ 0x0c[23:0],
        fec_override_cap_56g:        u32 @ 0x10[19:16],
        fec_override_cap_100g:       u32 @ 0x10[15:12],
        fec_override_cap_50g:        u32 @ 0x10[11:8],
        fec_override_cap_25g:        u32 @ 0x10[7:4],
        fec_override_cap_10g_40g:    u32 @ 0x10[3:0],
        fec_override_admin_56g:      u32 @ 0x14[19:16],
        fec_override_admin_100g:     u32 @ 0x14[15:12],
        fec_override_admin_50g:      u32 @ 0x14[11:8],
        fec_override_admin_25g:      u32 @ 0x14[7:4],
        fec_override_admin_10g_40g:  u32 @ 0x14[3:0],
        fec_override_cap_400g_8x:    u32 @ 0x18[31:16],
        fec_override_cap_200g_4x:    u32 @ 0x18[15:0],
        fec_override_cap_100g_2x:    u32 @ 0x1c[31:16],
        fec_override_cap_50g_1x:     u32 @ 0x1c[15:0],
        fec_override_admin_400g_8x:  u32 @ 0x20[31:16],
        fec_override_admin_200g_4x:  u32 @ 0x20[15:0],
        fec_override_admin_100g_2x:  u32 @ 0x24[31:16],
        fec_override_admin_50g_1x:   u32 @ 0x24[15:0],
        fec_override_cap_800g_8x:    u32 @ 0x28[31:16],
        fec_override_cap_400g_4x:    u32 @ 0x28[15:0],
        fec_override_cap_200g_2x:    u32 @ 0x2c[31:16],
        fec_override_cap_100g_1x:    u32 @ 0x2c[15:0],
        fec_override_admin_800g_8x:  u32 @ 0x44[31:16],
        fec_override_admin_400g_4x:  u32 @ 0x44[15:0],
        fec_override_admin_200g_2x:  u32 @ 0x48[31:16],
        fec_override_admin_100g_1x:  u32 @ 0x48[15:0],
        fec_override_cap_1600g_8x:   u32 @ 0x58[31:16],
        fec_override_cap_800g_4x:    u32 @ 0x58[15:0],
        fec_override_cap_400g_2x:    u32 @ 0x5c[31:16],
        fec_override_cap_200g_1x:    u32 @ 0x5c[15:0],
        fec_override_admin_1600g_8x: u32 @ 0x60[31:16],
        fec_override_admin_800g_4x:  u32 @ 0x60[15:0],
        fec_override_admin_400g_2x:  u32 @ 0x64[31:16],
        fec_override_admin_200g_1x:  u32 @ 0x64[15:0],
    }
}

/// The capability field and the admin field of each link mode, grouped by Gbit/s per lane.
impl Pplm {
    pub const LANES_25: &[(Field, Field)] = &[
        (
            Pplm::fec_override_cap_10g_40g,
            Pplm::fec_override_admin_10g_40g,
        ),
        (Pplm::fec_override_cap_25g, Pplm::fec_override_admin_25g),
        (Pplm::fec_override_cap_50g, Pplm::fec_override_admin_50g),
        (Pplm::fec_override_cap_56g, Pplm::fec_override_admin_56g),
        (Pplm::fec_override_cap_100g, Pplm::fec_override_admin_100g),
    ];
    pub const LANES_50: &[(Field, Field)] = &[
        (
            Pplm::fec_override_cap_50g_1x,
            Pplm::fec_override_admin_50g_1x,
        ),
        (
            Pplm::fec_override_cap_100g_2x,
            Pplm::fec_override_admin_100g_2x,
        ),
        (
            Pplm::fec_override_cap_200g_4x,
            Pplm::fec_override_admin_200g_4x,
        ),
        (
            Pplm::fec_override_cap_400g_8x,
            Pplm::fec_override_admin_400g_8x,
        ),
    ];
    pub const LANES_100: &[(Field, Field)] = &[
        (
            Pplm::fec_override_cap_100g_1x,
            Pplm::fec_override_admin_100g_1x,
        ),
        (
            Pplm::fec_override_cap_200g_2x,
            Pplm::fec_override_admin_200g_2x,
        ),
        (
            Pplm::fec_override_cap_400g_4x,
            Pplm::fec_override_admin_400g_4x,
        ),
        (
            Pplm::fec_override_cap_800g_8x,
            Pplm::fec_override_admin_800g_8x,
        ),
    ];
    pub const LANES_200: &[(Field, Field)] = &[
        (
            Pplm::fec_override_cap_200g_1x,
            Pplm::fec_override_admin_200g_1x,
        ),
        (
            Pplm::fec_override_cap_400g_2x,
            Pplm::fec_override_admin_400g_2x,
        ),
        (
            Pplm::fec_override_cap_800g_4x,
            Pplm::fec_override_admin_800g_4x,
        ),
        (
            Pplm::fec_override_cap_1600g_8x,
            Pplm::fec_override_admin_1600g_8x,
        ),
    ];
}

/// A set of link modes, in PTYS's legacy or extended numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkModes {
    pub extended: bool,
    pub mask: u32,
}

impl LinkModes {
    fn mbps(self, mode: u32) -> Option<u32> {
        Some(match (self.extended, mode) {
            (true, 0) | (false, 24) => 100,
            (true, 1) | (false, 0 | 1 | 25) => 1_000,
            (true, 3) => 5_000,
            (true, 4) | (false, 2..=4 | 12..=14 | 26) => 10_000,
            (false, 5) => 20_000,
            (true, 6) | (false, 27..=29) => 25_000,
            (true, 5) | (false, 6 | 7 | 15 | 16) => 40_000,
            (true, 7 | 8) | (false, 18 | 30 | 31) => 50_000,
            (false, 8) => 56_000,
            (true, 9..=11) | (false, 20..=23) => 100_000,
            (true, 12..=14) => 200_000,
            (true, 15..=17) => 400_000,
            (true, 19 | 20) => 800_000,
            (true, 23) => 1_600_000,
            _ => return None,
        })
    }

    fn mode_numbers(self) -> impl Iterator<Item = u32> {
        (0..u32::BITS).filter(move |mode| self.mask >> mode & 1 != 0)
    }

    /// Their speeds in Mbit/s, in rising order.
    pub fn speeds(self) -> Vec<u32> {
        let mut speeds: Vec<_> = self
            .mode_numbers()
            .filter_map(|mode| self.mbps(mode))
            .collect();
        speeds.sort_unstable();
        speeds.dedup();
        speeds
    }

    /// The modes of this set that run at `mbps`.
    pub fn at(self, mbps: u32) -> LinkModes {
        let modes = self
            .mode_numbers()
            .filter(|&mode| self.mbps(mode) == Some(mbps));
        let mask = modes.map(|mode| 1 << mode).sum();
        LinkModes { mask, ..self }
    }
}

impl Ptys {
    fn modes(extended: bool, ext_mask: u32, legacy_mask: u32) -> LinkModes {
        let mask = if extended { ext_mask } else { legacy_mask };
        LinkModes { extended, mask }
    }

    pub fn supported(&self) -> LinkModes {
        let ext_mask = self.ext_eth_proto_capability;
        Ptys::modes(ext_mask != 0, ext_mask, self.eth_proto_capability)
    }

    /// The admin modes. A card that supports extended modes may still be configured with legacy
    /// ones.
    pub fn enabled(&self) -> LinkModes {
        let ext_mask = self.ext_eth_proto_admin;
        Ptys::modes(ext_mask != 0, ext_mask, self.eth_proto_admin)
    }

    pub fn in_use(&self) -> LinkModes {
        let extended = self.enabled().extended;
        Ptys::modes(extended, self.ext_eth_proto_oper, self.eth_proto_oper)
    }
}
