//! Software steering: the card's memory for it (ICM), and the entries (STEs) of formats 1 and 2.

use crate::layout::layout;

/// Values of `steering_format_version`.
pub(crate) const FORMAT_CONNECTX_6DX: u8 = 1;
pub(crate) const FORMAT_CONNECTX_7: u8 = 2;
/// A kind of general object, and its bit in `general_obj_types`.
pub(crate) const OBJECT_ICM: u16 = 8;

pub(crate) const ACTION_FLOW_TAG: u8 = 0x0c;
/// A tag's first byte that no frame has under a mask of zeroes.
pub(crate) const NEVER: u8 = 0xdc;

/// Which 16 bytes of a frame an entry compares: a mode in the high byte, and an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum Lookup {
    Nothing = 0x000f,
    Ethernet = 0x0003,
    Ipv4Tuple = 0x0007,
    Ipv6Destination = 0x0107,
    Ipv6Source = 0x0109,
    Transport = 0x0009,
}

pub(crate) type Tag = [u8; 16];

layout! {
    DeviceMemoryCaps[0x100] = "device_mem_cap" {
        steering_sw_icm_start_address: u64 @ 0x18,
        log_sw_icm_alloc_granularity:  u8  @ 0x20[13:8],
        log_steering_sw_icm_size:      u8  @ 0x20[7:0],
    }

    CreateIcmIn[0x50] = "create_sw_icm_in" {
        obj_type: u16 @ 0x04[15:0] = ".hdr.obj_type",
        log_size: u8  @ 0x18[7:0] = ".sw_icm.log_sw_icm_size",
        start:    u64 @ 0x20 = ".sw_icm.sw_icm_start_addr",
    }

    /// The reply that creates a general object, and the command that destroys it.
    GeneralObject[0x10] = "general_obj_in_cmd_hdr" {
        obj_type: u16 @ 0x04[15:0],
        obj_id:   u32 @ 0x08[31:0] = ".obj_id general_obj_out_cmd_hdr.obj_id",
    }

    SyncSteeringIn[0x20] = "sync_steering_in" {}

    /// As the card has it: Linux keeps the tag before the mask, and swaps them to post.
    Ste[0x40] = "!ste_match_bwc_v1 in mlx5_ifc_dr_ste_v1.h" {
        entry_format:      u8       @ 0x00[31:24],
        miss_gvmi:         u16      @ 0x04[31:16],
        match_definer:     u8       @ 0x04[15:8],
        miss_39_32:        u8       @ 0x04[7:0],
        miss_31_6:         u32      @ 0x08[31:6],
        hit_gvmi:          u16      @ 0x0c[31:16],
        hash_definer:      u8       @ 0x0c[15:8],
        hit_39_32:         u8       @ 0x0c[7:0],
        /// The lowest set bit gives the number of entries in the table at that address.
        hit_31_5_size:     u32      @ 0x10[31:5],
        /// Which bytes of its tag that table hashes, the first in the highest bit.
        byte_mask:         u16      @ 0x14[31:16],
        next_entry_format: u8       @ 0x14[15],
        gvmi:              u16      @ 0x14[13:0],
        action:            u8       @ 0x18[31:24],
        flow_tag:          u32      @ 0x18[23:0],
        mask:              [u8; 16] @ 0x20,
        tag:               [u8; 16] @ 0x30,
    }

    EthernetTag[0x10] = "!ste_eth_l2_dst_v1 in mlx5_ifc_dr_ste_v1.h" {
        l3_ethertype: u16 @ 0x08[15:0],
    }

    Ipv4TupleTag[0x10] = "!ste_eth_l3_ipv4_5_tuple_v1 in mlx5_ifc_dr_ste_v1.h" {
        source_address:      u32  @ 0x00[31:0],
        destination_address: u32  @ 0x04[31:0],
        source_port:         u16  @ 0x08[31:16],
        destination_port:    u16  @ 0x08[15:0],
        fragmented:          bool @ 0x0c[25],
        protocol:            u8   @ 0x0c[7:0],
    }

    TransportTag[0x10] = "!ste_eth_l4_v1 in mlx5_ifc_dr_ste_v1.h" {
        protocol:   u8   @ 0x00[7:0],
        src_port:   u16  @ 0x04[31:16],
        dst_port:   u16  @ 0x04[15:0],
        fragmented: bool @ 0x0c[25],
    }
}

impl Lookup {
    pub fn mode(self) -> u8 {
        (self as u16 >> 8) as u8
    }

    pub fn index(self) -> u8 {
        self as u8
    }
}

impl Ste {
    #[inline(always)]
    pub fn missing_to(self, address: u64) -> Ste {
        Ste {
            miss_39_32: (address >> 32) as u8,
            miss_31_6: address as u32 >> 6,
            ..self
        }
    }

    /// `entries` is a power of two, and the table is aligned to its size.
    #[inline(always)]
    pub fn hitting(self, address: u64, entries: u32) -> Ste {
        Ste {
            hit_39_32: (address >> 32) as u8,
            hit_31_5_size: address as u32 >> 5 | entries,
            ..self
        }
    }
}
