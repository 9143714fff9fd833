//! The function's virtual port (vport): its MAC address, its MTU, and the filter that decides which
//! frames reach the flow tables.

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::l2_table::L2Table;
use super::layout::{
    general, modify_nic_vport_context_in as modify, nic_vport_context as context,
    query_nic_vport_context_in, query_nic_vport_context_out,
};
use super::port::{DEFAULT_MTU, MTUS};
use super::vport_counters::VportCounters;
use crate::ether::frame::{AddressType, FCS_LEN};
use crate::layout::{Field, array};
use crate::options::Options;

/// An entry of an address list: a MAC address after two reserved bytes, or a VLAN.
type ListEntry = [u8; 8];

const UNICAST_LIST: usize = 0;
const MULTICAST_LIST: usize = 1;

pub struct Vport {
    mac: [u8; 6],
    mtu: u32,
    pub roce: bool,
    promisc_uc: bool,
    promisc_mc: bool,
    promisc_all: bool,
    /// Whether local loopback is on for unicast frames. The next field is for multicast frames.
    local_lb_uc: bool,
    local_lb_mc: bool,
    /// The lists of unicast addresses, multicast addresses and VLANs. The VLAN list is stored, but
    /// filters nothing.
    lists: [Vec<ListEntry>; 3],
    pub counters: VportCounters,
}

impl Vport {
    pub fn new(mac: [u8; 6]) -> Vport {
        Vport {
            mac,
            mtu: DEFAULT_MTU,
            roce: false,
            promisc_uc: false,
            promisc_mc: false,
            promisc_all: false,
            local_lb_uc: true,
            local_lb_mc: true,
            lists: Default::default(),
            counters: VportCounters::default(),
        }
    }

    #[inline]
    pub fn has_local_loopback(&self, address_type: AddressType) -> bool {
        if address_type == AddressType::Unicast {
            self.local_lb_uc
        } else {
            self.local_lb_mc
        }
    }

    /// Whether one of the lists has this address.
    fn lists(&self, list: usize, address: [u8; 6]) -> bool {
        self.lists[list].iter().any(|listed| listed[2..] == address)
    }

    /// Whether a frame fits the vport's MTU. A virtual function's own MTU has no effect, because
    /// its physical function's applies.
    #[inline]
    pub fn fits(&self, len: usize, options: &Options) -> bool {
        options.vf || len + FCS_LEN <= self.mtu as usize
    }

    /// Whether a frame from the wire reaches the flow tables. On a physical function DPDK receives
    /// for any address by flow rules alone, so there the address filter applies only on request.
    #[inline]
    pub fn accepts_from_wire(
        &self,
        frame: &[u8],
        caps: &Caps,
        options: &Options,
        l2_table: &L2Table,
    ) -> bool {
        !(options.vf || options.vport_filter) || self.accepts(frame, caps, options, l2_table)
    }

    /// Whether a frame passes the address filter. Promiscuous mode has no effect on an untrusted
    /// virtual function.
    #[inline]
    pub fn accepts(
        &self,
        frame: &[u8],
        caps: &Caps,
        options: &Options,
        l2_table: &L2Table,
    ) -> bool {
        let unicast = AddressType::of(frame) == AddressType::Unicast;
        let promiscuous = self.promisc_all
            || if unicast {
                self.promisc_uc
            } else {
                self.promisc_mc
            };
        if promiscuous && (!options.vf || options.trusted) {
            return true;
        }
        let address = array(frame, 0);
        if !unicast {
            return self.lists(MULTICAST_LIST, address);
        }
        self.owns_address(address, caps, l2_table)
    }

    /// Whether the port's switch leads a unicast address to this function.
    #[inline]
    pub fn owns_address(&self, address: [u8; 6], caps: &Caps, l2_table: &L2Table) -> bool {
        let switched = || !caps.manages_l2_table() || l2_table.contains(address);
        (address == self.mac || self.lists(UNICAST_LIST, address)) && switched()
    }

    /// Executes QUERY_NIC_VPORT_CONTEXT.
    pub fn query_context(
        &self,
        cmd: &mut Command,
        caps: &Caps,
        options: &Options,
    ) -> CommandResult {
        let list_type = query_nic_vport_context_in::allowed_list_type.get(cmd.input);
        ensure!(
            (list_type as usize) < self.lists.len(),
            BadParameter,
            "there is no list type {list_type}"
        );
        let list = &self.lists[list_type as usize];
        let guid = |[a, b, c, d, e, f]: [u8; 6]| u64::from_be_bytes([a, b, c, 0xff, 0xfe, d, e, f]);
        let reply = &mut cmd.output[query_nic_vport_context_out::ctx..];
        context::min_wqe_inline_mode.set(reply, caps.needs_inline_header().into());
        context::roce_en.set(reply, self.roce.into());
        context::disable_uc_local_lb.set(reply, (!self.local_lb_uc).into());
        context::disable_mc_local_lb.set(reply, (!self.local_lb_mc).into());
        context::mtu.set(reply, self.mtu);
        // Linux treats functions with the same system image GUID as one card.
        let image = options.first_mac.unwrap_or(options.mac());
        context::system_image_guid.set64(reply, guid(image));
        for field in [context::port_guid, context::node_guid] {
            field.set64(reply, guid(options.mac()));
        }
        context::promisc_uc.set(reply, self.promisc_uc.into());
        context::promisc_mc.set(reply, self.promisc_mc.into());
        context::promisc_all.set(reply, self.promisc_all.into());
        context::allowed_list_type.set(reply, list_type);
        context::allowed_list_size.set(reply, list.len() as u32);
        context::permanent_address.bytes_mut(reply)[2..].copy_from_slice(&self.mac);
        // The list is cut off where the driver's output buffer ends.
        for (room, listed) in reply[context::SIZE..]
            .chunks_exact_mut(size_of::<ListEntry>())
            .zip(list)
        {
            room.copy_from_slice(listed);
        }
        Ok(())
    }

    /// Executes MODIFY_NIC_VPORT_CONTEXT.
    pub fn modify_context(&mut self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        let wanted = &cmd.input[modify::ctx..];
        let selected = |field: Field| field.is_set(cmd.input);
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
                !selected(field) || caps.has(capability),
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
                size <= 1 << caps.general(limits[list_type]),
                BadParameter,
                "a list of {size} is too long"
            );
            let list = cmd.list(modify::SIZE, size as usize, size_of::<ListEntry>())?;
            self.lists[list_type] = list.map(|listed| array(listed, 0)).collect();
        }
        if selected(modify::mtu) {
            self.mtu = mtu;
        }
        if selected(modify::permanent_address) {
            self.mac = mac;
        }
        if selected(modify::roce_en) {
            self.roce = context::roce_en.is_set(wanted);
        }
        if selected(modify::disable_uc_local_lb) {
            self.local_lb_uc = !context::disable_uc_local_lb.is_set(wanted);
        }
        if selected(modify::disable_mc_local_lb) {
            self.local_lb_mc = !context::disable_mc_local_lb.is_set(wanted);
        }
        if selected(modify::promisc) {
            self.promisc_uc = context::promisc_uc.is_set(wanted);
            self.promisc_mc = context::promisc_mc.is_set(wanted);
            self.promisc_all = context::promisc_all.is_set(wanted);
        }
        Ok(())
    }
}

/// Executes QUERY_ESW_VPORT_CONTEXT and QUERY_ESW_FUNCTIONS, which rdma-core sends on an e-switch
/// manager. The model has no e-switch, so the replies are all zero.
pub fn query_eswitch(caps: &Caps) -> CommandResult {
    ensure!(
        caps.has(general::eswitch_manager),
        BadOpcode,
        "this function does not manage the switch"
    );
    Ok(())
}
