//! The profiles: what each card is, and its capability pages.

use super::command::{Call, Outcome, Status, ensure, not_modelled, violation};
use super::layout::{
    device_memory, ethernet, flow_fields, flow_table, flow_tables, general, general_2, hca_cap,
    query_vuid_in, query_vuid_out, rdma,
};
use super::software::SW_ICM;
use super::software::address::advertise;
use super::{Mlx5, connectx4};
use crate::data_direct::unique_id;
use crate::layout::{Field, be32};
use crate::options::Options;
use crate::profile::Profile;

pub type Values = &'static [(Field, u32)];

const PAGE: usize = 4096;

/// What one card adds to the card before it.
pub struct Card {
    pub pf_device: u16,
    pub vf_device: u16,
    pub firmware: [u32; 3],
    pub pcie_generation: u32,
    pub pcie_lanes: u32,
    /// The port's highest speed.
    pub gigabits: u32,
    pub extended_link_modes: bool,
    pub boot_pages: u32,
    pub init_pages: u32,
    general: Values,
    /// Features that are off until SET_HCA_CAP turns them on.
    general_maximum: Values,
    general_2: Values,
    ethernet: Values,
    rdma: Values,
    receive_table: Values,
}

const CX4: Card = Card {
    pf_device: 0x1015,
    vf_device: 0x1016,
    firmware: [14, 12, 1220],
    pcie_generation: 3,
    pcie_lanes: 8,
    gigabits: 25,
    extended_link_modes: false,
    boot_pages: 6,
    init_pages: 12_868,
    general: connectx4::GENERAL,
    general_maximum: connectx4::GENERAL_MAXIMUM,
    general_2: &[],
    ethernet: connectx4::ETHERNET,
    rdma: connectx4::RDMA,
    receive_table: &[(flow_fields::source_eswitch_port.at(flow_table::support), 1)],
};

const CX5: Card = Card {
    pf_device: 0x1017,
    vf_device: 0x1018,
    firmware: [16, 35, 1000],
    pcie_generation: 3,
    pcie_lanes: 16,
    gigabits: 100,
    extended_link_modes: false,
    boot_pages: 8,
    init_pages: 4500,
    general: &[
        (general::device_frequency_mhz, 156),
        (general::device_frequency_khz, 156_250),
        (general::fast_teardown, 1),
        (general::force_teardown, 1),
        (general::cqe_compression_128, 1),
        (general::cqe_compression_max_num, 64),
        (general::log_min_stride_sz_rq, 6),
        (general::log_max_stride_sz_rq, 13),
        (general::ext_stride_num_range, 1),
        (general::log_max_rqt_size, 11),
        (general::max_flow_counter_15_0, 0xffff),
        (general::modify_rq_counter_set_id, 1),
        (general::nic_receive_steering_discard, 1),
        (general::receive_discard_vport_down, 1),
        (general::vport_counter_local_loopback, 1),
        (general::log_max_flow_counter_bulk, 15),
        (general::umr_ptr_rlky, 1),
        (general::umr_extended_translation_offset, 1),
        (general::uplink_follow, 1),
        (general::lag_master, 1),
        (general::num_lag_ports, 2),
        (general::lag_tx_port_affinity, 1),
        (general::native_port_num, 1),
        (general::disable_local_lb_uc, 1),
        (general::disable_local_lb_mc, 1),
        (general::pcam_reg, 1),
        (general::mcam_reg, 1),
    ],
    general_maximum: &[(general::uar_4k, 1)],
    general_2: &[],
    ethernet: &[
        (ethernet::wqe_inline_mode, 2),
        (ethernet::enhanced_multi_pkt_send_wqe, 1),
        (ethernet::self_lb_en_modifiable, 1),
        (ethernet::rss_ind_tbl_cap, 11),
        (ethernet::reg_umr_sq, 1),
        (ethernet::wqe_vlan_insert, 1),
    ],
    rdma: &[],
    receive_table: &[
        (flow_table::flow_counter, 1),
        (flow_table::flow_modify_en, 1),
        (flow_table::identified_miss_table_mode, 1),
        (flow_table::flow_table_modify, 1),
        (flow_fields::outer_ip_version.at(flow_table::support), 1),
        (flow_fields::outer_ipv4_ttl.at(flow_table::support), 1),
        (flow_fields::inner_ip_version.at(flow_table::support), 1),
        (
            flow_fields::outer_ip_version.at(flow_table::bitmask_support),
            1,
        ),
        (
            flow_fields::outer_ipv4_ttl.at(flow_table::bitmask_support),
            1,
        ),
        (
            flow_fields::inner_ip_version.at(flow_table::bitmask_support),
            1,
        ),
    ],
};

const CX6DX: Card = Card {
    pf_device: 0x101d,
    vf_device: 0x101e,
    firmware: [22, 39, 1000],
    pcie_generation: 4,
    extended_link_modes: true,
    general: &[
        (general::device_frequency_mhz, 1000),
        (general::device_frequency_khz, 1_000_000),
        (general::relaxed_ordering_write, 1),
        (general::relaxed_ordering_read, 1),
        (general::mini_cqe_resp_stride_index, 1),
        (general::eth_wqe_too_small, 1),
        (general::sq_ts_format, 2),
        (general::rq_ts_format, 2),
        // Not zero, so that a steering entry that leaves it out is caught.
        (general::vhca_id, 1),
        (general::steering_format_version, 1),
        (general::device_memory, 1),
        (general::general_obj_types, 1 << SW_ICM),
        (general::fl_rc_qp_when_roce_disabled, 1),
        (general::isolate_vl_tc_new, 1),
        (general::log_max_uctx, 10),
        (general::log_max_umem, 20),
        (general::shared_object_to_user_object_allowed, 1),
    ],
    general_maximum: &[],
    ethernet: &[],
    rdma: &[
        (rdma::fl_rc_qp_when_roce_disabled, 1),
        (rdma::fl_rc_qp_when_roce_enabled, 1),
    ],
    receive_table: &[(flow_table::sw_owner_v2, 1)],
    ..CX5
};

const CX7: Card = Card {
    pf_device: 0x1021,
    firmware: [28, 39, 1000],
    pcie_generation: 5,
    general: &[
        (general::relaxed_ordering_write_umr, 1),
        (general::relaxed_ordering_read_umr, 1),
        (general::enhanced_cqe_compression, 1),
        (general::terminate_scatter_list_mkey, 1),
        (general::dtor, 1),
        (general::steering_format_version, 2),
    ],
    ..CX6DX
};

const CX8: Card = Card {
    pf_device: 0x1023,
    firmware: [40, 44, 1000],
    general: &[
        (general::hca_cap_2, 1),
        // Not zero, so that a driver that leaves it out is caught.
        (general::vhca_id, 2),
        (general::fixed_buffer_size, 1),
        (general::crossing_vhca_mkey, 1),
        (general::data_direct, 1),
        (general::steering_format_version, 3),
    ],
    general_2: &[(general_2::query_vuid, 1)],
    ..CX7
};

/// What a virtual function lacks.
const VIRTUAL_FUNCTION: Values = &[
    (general::vport_group_manager, 0),
    (general::vhca_group_manager, 0),
    (general::eswitch_manager, 0),
    (general::ets, 0),
    (general::lag_master, 0),
    (general::uplink_follow, 0),
    (general::log_max_l2_table, 0),
    (general::data_direct, 0),
];

const INFINIBAND: Values = &[
    (general::port_type, 0),
    (general::lag_master, 0),
    (general::num_lag_ports, 0),
    (general::lag_tx_port_affinity, 0),
    (general::eth_net_offloads, 0),
    (general::roce, 0),
];

/// What SET_HCA_CAP may change, up to the maximum.
const WRITABLE: [Field; 6] = [
    general::cache_line_128byte,
    general::log_max_qp,
    general::pkey_table_size,
    general::cmdif_checksum,
    general::uar_4k,
    general::log_uar_page_sz,
];

fn lineage(profile: Profile) -> &'static [Card] {
    match profile {
        Profile::Cx4 => &[CX4],
        Profile::Cx5 => &[CX4, CX5],
        Profile::Cx6dx => &[CX4, CX5, CX6DX],
        Profile::Cx7 => &[CX4, CX5, CX6DX, CX7],
        Profile::Cx8 => &[CX4, CX5, CX6DX, CX7, CX8],
        other => unreachable!("{other} is not an mlx5 card"),
    }
}

pub fn card(profile: Profile) -> &'static Card {
    let cards = lineage(profile);
    &cards[cards.len() - 1]
}

fn apply(page: &mut [u8], values: Values) {
    for &(field, value) in values {
        field.set(page, value);
    }
}

fn page(values: Values) -> Vec<u8> {
    let mut page = vec![0; PAGE];
    apply(&mut page, values);
    page
}

/// Only the general page has a maximum that differs from its current value.
pub struct Caps {
    general: Vec<u8>,
    general_maximum: Vec<u8>,
    general_2: Vec<u8>,
    ethernet: Vec<u8>,
    flow_tables: Vec<u8>,
    rdma: Vec<u8>,
    device_memory: Vec<u8>,
}

impl Caps {
    pub fn new(options: &Options) -> Caps {
        let mut caps = Caps {
            general: page(&[]),
            general_maximum: page(&[]),
            general_2: page(&[]),
            ethernet: page(&[]),
            flow_tables: page(&[]),
            rdma: page(&[]),
            device_memory: page(&[]),
        };
        for table in [
            flow_tables::receive,
            flow_tables::receive_sniffer,
            flow_tables::transmit,
            flow_tables::transmit_sniffer,
        ] {
            let table = &mut caps.flow_tables[table..];
            apply(table, connectx4::FLOW_TABLE);
            flow_table::reserved_at_1.set(table, 1);
            for field in connectx4::FLOW_FIELDS {
                field.at(flow_table::support).set(table, 1);
                field.at(flow_table::bitmask_support).set(table, 1);
            }
        }
        flow_table::reserved_at_1
            .at(flow_tables::transmit)
            .set(&mut caps.flow_tables, 0);
        for card in lineage(options.profile) {
            caps.set_general(card.general);
            apply(&mut caps.general_maximum, card.general_maximum);
            apply(&mut caps.general_2, card.general_2);
            apply(&mut caps.ethernet, card.ethernet);
            apply(&mut caps.rdma, card.rdma);
            apply(
                &mut caps.flow_tables[flow_tables::receive..],
                card.receive_table,
            );
        }
        if options.function == 1 && caps.has(general::native_port_num) {
            caps.set_general(&[(general::native_port_num, 2)]);
        }
        if options.vf {
            caps.set_general(VIRTUAL_FUNCTION);
        }
        if options.infiniband {
            caps.set_general(INFINIBAND);
        }
        let customise = |caps: &mut Self| {
            for (name, value) in &options.capabilities {
                caps.set_by_name(name, *value);
            }
        };
        customise(&mut caps);
        if caps.has(general::device_memory) {
            let gvmi = caps.general(general::vhca_id);
            advertise(&mut caps.device_memory, &mut caps.flow_tables, gvmi);
            // Overrides decide whether there is such memory, and also win over what it advertises.
            customise(&mut caps);
        }
        caps.derive();
        caps
    }

    fn set_general(&mut self, values: Values) {
        apply(&mut self.general, values);
        apply(&mut self.general_maximum, values);
    }

    fn set_by_name(&mut self, name: &str, value: u64) {
        let receive = flow_tables::receive;
        let pages = [
            (&general::LAYOUT, &mut self.general[..]),
            (&general::LAYOUT, &mut self.general_maximum[..]),
            (&general_2::LAYOUT, &mut self.general_2[..]),
            (&ethernet::LAYOUT, &mut self.ethernet[..]),
            (&rdma::LAYOUT, &mut self.rdma[..]),
            (&device_memory::LAYOUT, &mut self.device_memory[..]),
            (&flow_table::LAYOUT, &mut self.flow_tables[receive..]),
        ];
        let mut known = false;
        for (layout, page) in pages {
            if let Some(field) = layout.field(name) {
                assert!(
                    value <= u64::from(field.max()),
                    "{value} does not fit capability {name}"
                );
                field.set(page, value as u32);
                known = true;
            }
        }
        assert!(known, "the model has no capability named {name}");
    }

    fn derive(&mut self) {
        let per_page =
            self.general(general::uar_4k) << self.general(general::log_uar_page_sz).min(16);
        general::num_of_uars_per_page.set(&mut self.general, per_page);
    }

    #[inline]
    pub fn general(&self, field: Field) -> u32 {
        field.get(&self.general)
    }

    pub fn has(&self, field: Field) -> bool {
        self.general(field) != 0
    }

    #[inline]
    pub fn ethernet(&self, field: Field) -> u32 {
        field.get(&self.ethernet)
    }

    pub fn rdma(&self, field: Field) -> u32 {
        field.get(&self.rdma)
    }

    pub fn receive_table(&self, field: Field) -> u32 {
        field.at(flow_tables::receive).get(&self.flow_tables)
    }
}

impl Mlx5 {
    pub(super) fn query_hca_cap(&mut self, call: &mut Call) -> Outcome {
        let caps = &self.caps;
        let current = call.op_mod & 1 != 0;
        let reply = match call.op_mod >> 1 {
            0 if current => &caps.general,
            0 => &caps.general_maximum,
            1 => &caps.ethernet,
            3 => &page(connectx4::ATOMICS),
            4 => &caps.rdma,
            7 => &caps.flow_tables,
            // The switch offers no table and no feature beyond its L2 table.
            8 | 9 if caps.has(general::eswitch_manager) => &page(&[]),
            // rdma-core asks without looking at `device_memory`.
            0xf => &caps.device_memory,
            0x20 if caps.has(general::hca_cap_2) => &caps.general_2,
            other => return Err(not_modelled(format!("capability page {other:#x}"))),
        };
        hca_cap::capability
            .bytes_mut(call.output)
            .copy_from_slice(reply);
        Ok(())
    }

    pub(super) fn query_vuid(&mut self, call: &mut Call) -> Outcome {
        let caps = &self.caps;
        ensure!(
            caps.has(general::hca_cap_2) && general_2::query_vuid.is_set(&caps.general_2),
            BadOpcode,
            "this card has no unique ids"
        );
        let (asked, own) = (
            query_vuid_in::vhca_id.get(call.input),
            caps.general(general::vhca_id),
        );
        ensure!(
            asked == own,
            BadParameter,
            "it asks about vhca_id {asked:#x}, and this function's is {own:#x}"
        );
        let direct = query_vuid_in::data_direct.is_set(call.input);
        ensure!(
            !direct || caps.has(general::data_direct),
            BadParameter,
            "this card has no Data-Direct"
        );
        let id = unique_id(self.options.index, direct);
        query_vuid_out::num_of_entries.set(call.output, 1);
        query_vuid_out::vuid.bytes_mut(call.output)[..id.len()].copy_from_slice(id.as_bytes());
        Ok(())
    }

    pub(super) fn set_hca_cap(&mut self, call: &mut Call) -> Outcome {
        let wanted = hca_cap::capability.bytes(call.input);
        let mut next = self.caps.general.clone();
        for field in WRITABLE {
            let (value, maximum) = (field.get(wanted), field.get(&self.caps.general_maximum));
            ensure!(
                value <= maximum,
                BadParameter,
                "a capability is set to {value}, above its maximum of {maximum}"
            );
            field.set(&mut next, value);
        }
        ensure!(
            !general::cache_line_128byte.is_set(&next),
            BadParameter,
            "cache_line_128byte is left on, but the model's host has lines of 64 bytes"
        );
        if let Some(byte) = (0..PAGE).find(|&byte| wanted[byte] != next[byte]) {
            let word = byte & !3;
            let text = format!(
                "read-only capabilities at {word:#x} are {:#010x}, not {:#010x}; start from the current page",
                be32(&next, word),
                be32(wanted, word),
            );
            return Err(violation(Status::BadParameter, text));
        }
        self.caps.general = next;
        self.caps.derive();
        Ok(())
    }
}
