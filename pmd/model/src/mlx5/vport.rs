//! The function's virtual port: its address, its MTU and what it lets in.

use super::Mlx5;
use super::command::{Call, Outcome, ensure};
use super::layout::{
    delete_l2_table_entry_in, general, modify_nic_vport_context_in as modify,
    nic_vport_context as context, query_nic_vport_context_in, query_nic_vport_context_out,
    set_l2_table_entry_in,
};
use super::physical_port::{DEFAULT_MTU, MTUS};
use crate::ether::frame::{Cast, FCS_LEN};
use crate::layout::array;

/// An entry of an address list: a MAC address after two reserved bytes, or a VLAN.
type Listed = [u8; 8];

const UNICAST_LIST: usize = 0;
const MULTICAST_LIST: usize = 1;

pub struct Vport {
    mac: [u8; 6],
    mtu: u32,
    pub roce: bool,
    all_unicast: bool,
    all_multicast: bool,
    all: bool,
    /// Whether it takes back its own unicast and its own multicast frames.
    loops_unicast: bool,
    loops_multicast: bool,
    /// Unicast addresses, multicast addresses and VLANs. VLANs filter nothing.
    lists: [Vec<Listed>; 3],
}

impl Vport {
    pub fn new(mac: [u8; 6]) -> Vport {
        Vport {
            mac,
            mtu: DEFAULT_MTU,
            roce: false,
            all_unicast: false,
            all_multicast: false,
            all: false,
            loops_unicast: true,
            loops_multicast: true,
            lists: Default::default(),
        }
    }

    #[inline]
    pub fn loops(&self, cast: Cast) -> bool {
        if cast == Cast::Unicast {
            self.loops_unicast
        } else {
            self.loops_multicast
        }
    }

    fn lists(&self, list: usize, address: [u8; 6]) -> bool {
        self.lists[list].iter().any(|listed| listed[2..] == address)
    }
}

impl Mlx5 {
    /// A virtual function's MTU has no effect: only its physical function's counts.
    #[inline]
    pub(super) fn vport_fits(&self, len: usize) -> bool {
        self.options.vf || len + FCS_LEN <= self.vport.mtu as usize
    }

    #[inline]
    pub(super) fn vport_accepts(&self, frame: &[u8]) -> bool {
        let vport = &self.vport;
        let unicast = Cast::of(frame) == Cast::Unicast;
        let promiscuous = vport.all
            || if unicast {
                vport.all_unicast
            } else {
                vport.all_multicast
            };
        if promiscuous && (!self.options.vf || self.options.trusted) {
            return true;
        }
        let address = array(frame, 0);
        if !unicast {
            return vport.lists(MULTICAST_LIST, address);
        }
        self.owns_address(address)
    }

    /// Whether the port's switch leads a unicast address to this function.
    #[inline]
    pub(super) fn owns_address(&self, address: [u8; 6]) -> bool {
        let switched = || {
            !self.manages_l2_table()
                || self
                    .live
                    .l2_table
                    .iter()
                    .any(|&(_, known)| known == address)
        };
        (address == self.vport.mac || self.vport.lists(UNICAST_LIST, address)) && switched()
    }

    fn manages_l2_table(&self) -> bool {
        self.caps.has(general::eswitch_manager) && self.caps.has(general::log_max_l2_table)
    }

    pub(super) fn query_nic_vport_context(&mut self, call: &mut Call) -> Outcome {
        let list_type = query_nic_vport_context_in::allowed_list_type.get(call.input);
        let vport = &self.vport;
        ensure!(
            (list_type as usize) < vport.lists.len(),
            BadParameter,
            "there is no list type {list_type}"
        );
        let list = &vport.lists[list_type as usize];
        let guid = |[a, b, c, d, e, f]: [u8; 6]| u64::from_be_bytes([a, b, c, 0xff, 0xfe, d, e, f]);
        let reply = &mut call.output[query_nic_vport_context_out::ctx..];
        context::min_wqe_inline_mode.set(reply, self.needs_inline_header().into());
        context::roce_en.set(reply, vport.roce.into());
        context::disable_uc_local_lb.set(reply, (!vport.loops_unicast).into());
        context::disable_mc_local_lb.set(reply, (!vport.loops_multicast).into());
        context::mtu.set(reply, vport.mtu);
        // Linux takes functions with the same system image for one card.
        let image = self.options.first_mac.unwrap_or(self.options.mac());
        context::system_image_guid.set64(reply, guid(image));
        for field in [context::port_guid, context::node_guid] {
            field.set64(reply, guid(self.options.mac()));
        }
        context::promisc_uc.set(reply, vport.all_unicast.into());
        context::promisc_mc.set(reply, vport.all_multicast.into());
        context::promisc_all.set(reply, vport.all.into());
        context::allowed_list_type.set(reply, list_type);
        context::allowed_list_size.set(reply, list.len() as u32);
        context::permanent_address.bytes_mut(reply)[2..].copy_from_slice(&vport.mac);
        // The list goes as far as the driver left room for it.
        for (room, listed) in reply[context::SIZE..]
            .chunks_exact_mut(size_of::<Listed>())
            .zip(list)
        {
            room.copy_from_slice(listed);
        }
        Ok(())
    }

    pub(super) fn modify_nic_vport_context(&mut self, call: &mut Call) -> Outcome {
        let wanted = &call.input[modify::ctx..];
        let selected = |field: crate::layout::Field| field.is_set(call.input);
        let mtu = context::mtu.get(wanted);
        ensure!(
            !selected(modify::mtu) || MTUS.contains(&mtu),
            BadParameter,
            "an MTU of {mtu} is outside {MTUS:?}"
        );
        let mac: [u8; 6] = array(context::permanent_address.bytes(wanted), 2);
        ensure!(
            !selected(modify::permanent_address) || mac[0] & 1 == 0,
            BadParameter,
            "the address is not unicast"
        );
        for (field, capability) in [
            (modify::disable_uc_local_lb, general::disable_local_lb_uc),
            (modify::disable_mc_local_lb, general::disable_local_lb_mc),
        ] {
            ensure!(
                !selected(field) || self.caps.has(capability),
                BadParameter,
                "this card cannot switch local loopback"
            );
        }
        if selected(modify::addresses_list) {
            let (list_type, size) = (
                context::allowed_list_type.get(wanted) as usize,
                context::allowed_list_size.get(wanted),
            );
            let limits = [
                general::log_max_current_uc_list,
                general::log_max_current_mc_list,
                general::log_max_vlan_list,
            ];
            ensure!(
                list_type < limits.len(),
                BadParameter,
                "there is no list type {list_type}"
            );
            ensure!(
                size <= 1 << self.caps.general(limits[list_type]),
                BadParameter,
                "a list of {size} is too long"
            );
            let list = call.list(modify::SIZE, size as usize, size_of::<Listed>())?;
            self.vport.lists[list_type] = list.map(|listed| array(listed, 0)).collect();
        }
        let vport = &mut self.vport;
        if selected(modify::mtu) {
            vport.mtu = mtu;
        }
        if selected(modify::permanent_address) {
            vport.mac = mac;
        }
        if selected(modify::roce_en) {
            vport.roce = context::roce_en.is_set(wanted);
        }
        if selected(modify::disable_uc_local_lb) {
            vport.loops_unicast = !context::disable_uc_local_lb.is_set(wanted);
        }
        if selected(modify::disable_mc_local_lb) {
            vport.loops_multicast = !context::disable_mc_local_lb.is_set(wanted);
        }
        if selected(modify::promisc) {
            vport.all_unicast = context::promisc_uc.is_set(wanted);
            vport.all_multicast = context::promisc_mc.is_set(wanted);
            vport.all = context::promisc_all.is_set(wanted);
        }
        Ok(())
    }

    pub(super) fn set_l2_table_entry(&mut self, call: &mut Call) -> Outcome {
        ensure!(
            self.manages_l2_table(),
            BadOpcode,
            "only the switch's manager has an L2 table"
        );
        let index = set_l2_table_entry_in::table_index.get(call.input);
        ensure!(
            index < 1 << self.caps.general(general::log_max_l2_table),
            BadIndex,
            "index {index} is outside the table"
        );
        self.live.l2_table.retain(|&(known, _)| known != index);
        self.live.l2_table.push((
            index,
            array(set_l2_table_entry_in::mac_address.bytes(call.input), 2),
        ));
        Ok(())
    }

    pub(super) fn delete_l2_table_entry(&mut self, call: &mut Call) -> Outcome {
        let index = delete_l2_table_entry_in::table_index.get(call.input);
        ensure!(
            self.live.l2_table.iter().any(|&(known, _)| known == index),
            BadIndex,
            "there is no entry {index}"
        );
        self.live.l2_table.retain(|&(known, _)| known != index);
        Ok(())
    }
}
