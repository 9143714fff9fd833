//! Every page of QUERY_HCA_CAP and every capability register, and the general capability that
//! announces each. The list is that of Linux's `mlx5_query_hca_caps`.

use crate::layout::layout;

/// Bits of `general_obj_types`.
const OBJECT_VIRTIO_NET_Q: u64 = 1 << 13;
const OBJECT_MACSEC: u64 = 1 << 39;

layout! {
    Announced[0x100] = "cmd_hca_cap" {
        hca_cap_2:               bool @ 0x04[31],
        dtor:                    bool @ 0x04[29],
        event_cap:               bool @ 0x10[15],
        qcam_reg:                bool @ 0x2c[16],
        debug:                   bool @ 0x30[28],
        nic_flow_table:          bool @ 0x34[25],
        eswitch_manager:         bool @ 0x34[24],
        device_memory:           bool @ 0x34[23],
        mcam_reg:                bool @ 0x34[22],
        pcam_reg:                bool @ 0x34[21],
        ipoib_enhanced_offloads: bool @ 0x40[28],
        qos:                     bool @ 0x40[4],
        eth_net_offloads:        bool @ 0x40[3],
        roce:                    bool @ 0x40[2],
        atomic:                  bool @ 0x40[1],
        pg:                      bool @ 0x44[24],
        port_selection_cap:      bool @ 0x48[15],
        psp:                     bool @ 0x54[21],
        shampo:                  bool @ 0x54[20],
        tlp_emulation:           bool @ 0x70[7] = "!tlp_device_emulation_manager, which is new in Linux 7",
        general_obj_types:       u64  @ 0x80,
        crypto:                  bool @ 0x8c[22],
        ipsec_offload:           bool @ 0x8c[21],
        tls_tx:                  bool @ 0x90[30],
        tls_rx:                  bool @ 0x90[29],
        adv_rdma:                bool @ 0xac[14],
        adv_virtualization:      bool @ 0xac[6],
    }

    /// The start of PCAM, MCAM and QCAM. Each group describes 128 registers.
    RegisterGroup[0x04] = "!the same in pcam_reg, mcam_reg and qcam_reg" {
        access_reg_group: u8 @ 0x00[7:0],
    }
}

type IsAnnounced = fn(&Announced) -> bool;

/// The type of each page (`enum mlx5_cap_type`), which is the upper 15 bits of `op_mod`.
pub(crate) const PAGES: &[(u16, &str, IsAnnounced)] = &[
    (0x00, "general", |_| true),
    (0x01, "ethernet_offloads", |has| has.eth_net_offloads),
    (0x02, "odp", |has| has.pg),
    (0x03, "atomic", |has| has.atomic),
    (0x04, "roce", |has| has.roce),
    (0x06, "ipoib_enhanced", |has| has.ipoib_enhanced_offloads),
    (0x07, "flow_table", |has| {
        has.nic_flow_table || has.ipoib_enhanced_offloads
    }),
    (0x08, "eswitch_flow_table", |has| has.eswitch_manager),
    (0x09, "eswitch", |has| has.eswitch_manager),
    (0x0c, "qos", |has| has.qos),
    (0x0d, "debug", |has| has.debug),
    (0x0f, "dev_mem", |has| has.device_memory),
    (0x11, "tls", |has| has.tls_tx || has.tls_rx),
    (0x13, "vdpa_emulation", |has| {
        has.general_obj_types & OBJECT_VIRTIO_NET_Q != 0
    }),
    (0x14, "dev_event", |has| has.event_cap),
    (0x15, "ipsec", |has| has.ipsec_offload),
    (0x1a, "crypto", |has| has.crypto),
    (0x1d, "shampo", |has| has.shampo),
    (0x1e, "psp", |has| has.psp),
    (0x1f, "macsec", |has| {
        has.general_obj_types & OBJECT_MACSEC != 0
    }),
    (0x20, "general_2", |has| has.hca_cap_2),
    (0x25, "port_selection", |has| has.port_selection_cap),
    (0x26, "adv_virtualization", |has| has.adv_virtualization),
    (0x28, "adv_rdma", |has| has.adv_rdma),
    (0x2a, "tlp_emulation", |has| has.tlp_emulation),
];

/// The id, name and size of each register, and the groups that Linux reads.
pub(crate) const REGISTERS: &[(u16, &str, usize, &[u8], IsAnnounced)] = &[
    (0x4019, "QCAM", 0x48, &[0], |has| has.qcam_reg),
    (0x507f, "PCAM", 0x50, &[0], |has| has.pcam_reg),
    (0x907f, "MCAM", 0x48, &[0, 2, 3], |has| has.mcam_reg),
    (0xc00e, "DTOR", 0x40, &[0], |has| has.dtor),
];
