//! The commands that firmware knows, and the checks that they all share.

use super::Mlx5;
use super::command::{Blame, Call, Outcome, Refusal, Status, ensure, not_modelled};
use super::hca::Stage;
use super::layout::*;
use super::objects::Kind;
use super::qp::Phase;
use crate::device::Host;
use crate::layout::Layout;

pub const DISABLE_HCA: u16 = 0x105;
pub const QUERY_PAGES: u16 = 0x107;
pub const MANAGE_PAGES: u16 = 0x108;
const INIT_HCA: u16 = 0x102;
/// No fixed part of an input or output is longer.
const LONGEST: usize = hca_cap::SIZE;

struct Command {
    opcode: u16,
    name: &'static str,
    stage: Stage,
    /// The highest modifier that the model knows.
    last_op_mod: u32,
    input: &'static Layout,
    output_len: usize,
    run: fn(&mut Mlx5, &mut Call) -> Outcome,
}

macro_rules! commands {
    ($($opcode:literal $name:ident $stage:ident ..=$last_op_mod:literal $input:ident -> $output_len:literal $run:expr;)*) => {
        &[$(Command {
            opcode: $opcode,
            name: stringify!($name),
            stage: Stage::$stage,
            last_op_mod: $last_op_mod,
            input: &$input::LAYOUT,
            output_len: $output_len,
            run: $run,
        }),*]
    };
}

const COMMANDS: &[Command] = commands! {
    0x100 QUERY_HCA_CAP Enabled ..=0xffff empty -> 0x1010 Mlx5::query_hca_cap;
    0x101 QUERY_ADAPTER Booted ..=0 empty -> 0x110 Mlx5::query_adapter;
    0x102 INIT_HCA Configuring ..=0 init_hca_in -> 0x10 Mlx5::init_hca;
    0x103 TEARDOWN_HCA Running ..=0 teardown_hca_in -> 0x10 Mlx5::teardown_hca;
    0x104 ENABLE_HCA Disabled ..=0 empty -> 0x0c Mlx5::enable_hca;
    0x105 DISABLE_HCA Enabled ..=0 empty -> 0x0c Mlx5::disable_hca;
    0x107 QUERY_PAGES Enabled ..=3 empty -> 0x10 Mlx5::query_pages;
    0x108 MANAGE_PAGES Enabled ..=2 manage_pages_in -> 0x10 Mlx5::manage_pages;
    0x109 SET_HCA_CAP Configuring ..=0 hca_cap -> 0x10 Mlx5::set_hca_cap;
    0x10a QUERY_ISSI Enabled ..=0 empty -> 0x70 Mlx5::query_issi;
    0x10b SET_ISSI Enabled ..=0 set_issi_in -> 0x10 Mlx5::set_issi;
    0x10d SET_DRIVER_VERSION Running ..=0 set_driver_version_in -> 0x10 Mlx5::set_driver_version;
    0x200 CREATE_MKEY Running ..=0 create_mkey_in -> 0x10 Mlx5::create_mkey;
    0x202 DESTROY_MKEY Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Mkey);
    0x203 QUERY_SPECIAL_CONTEXTS Running ..=0 empty -> 0x10 Mlx5::query_special_contexts;
    0x301 CREATE_EQ Running ..=0 create_eq_in -> 0x10 Mlx5::create_eq;
    0x302 DESTROY_EQ Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Eq);
    0x400 CREATE_CQ Running ..=0 create_cq_in -> 0x10 Mlx5::create_cq;
    0x401 DESTROY_CQ Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Cq);
    0x402 QUERY_CQ Running ..=0 object -> 0x110 Mlx5::query_cq;
    0x403 MODIFY_CQ Running ..=0 modify_cq_in -> 0x10 Mlx5::modify_cq;
    0x500 CREATE_QP Running ..=0 create_qp_in -> 0x10 Mlx5::create_qp;
    0x501 DESTROY_QP Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Qp);
    0x502 RST2INIT_QP Running ..=0 modify_qp_in -> 0x10 |card, call| card.advance_qp(call, Phase::Reset, Phase::Init);
    0x503 INIT2RTR_QP Running ..=0 modify_qp_in -> 0x10 |card, call| card.advance_qp(call, Phase::Init, Phase::ReadyToReceive);
    0x504 RTR2RTS_QP Running ..=0 modify_qp_in -> 0x10 |card, call| card.advance_qp(call, Phase::ReadyToReceive, Phase::ReadyToSend);
    0x507 QP_2ERR Running ..=0 object -> 0x10 Mlx5::fail_qp;
    0x50a QP_2RST Running ..=0 object -> 0x10 Mlx5::reset_qp;
    0x705 CREATE_XRC_SRQ Running ..=0 create_xrc_srq_in -> 0x10 Mlx5::create_xrc_srq;
    0x706 DESTROY_XRC_SRQ Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::XrcSrq);
    0x740 QUERY_ESW_FUNCTIONS Running ..=0 empty -> 0x10 Mlx5::query_switch;
    0x750 QUERY_VPORT_STATE Running ..=2 empty -> 0x10 Mlx5::query_vport_state;
    0x751 MODIFY_VPORT_STATE Running ..=2 modify_vport_state_in -> 0x10 Mlx5::modify_vport_state;
    0x752 QUERY_ESW_VPORT_CONTEXT Running ..=0 empty -> 0x110 Mlx5::query_switch;
    0x754 QUERY_NIC_VPORT_CONTEXT Running ..=0 query_nic_vport_context_in -> 0x110 Mlx5::query_nic_vport_context;
    0x755 MODIFY_NIC_VPORT_CONTEXT Running ..=0 modify_nic_vport_context_in -> 0x10 Mlx5::modify_nic_vport_context;
    0x761 SET_ROCE_ADDRESS Running ..=0 set_roce_address_in -> 0x10 Mlx5::set_roce_address;
    0x765 QUERY_HCA_VPORT_PKEY Running ..=0 query_hca_vport_pkey_in -> 0x14 Mlx5::query_partition_key;
    0x76f QUERY_VNIC_ENV Running ..=0 empty -> 0x210 Mlx5::query_vnic_env;
    0x770 QUERY_VPORT_COUNTER Running ..=0 query_vport_counter_in -> 0x210 Mlx5::query_vport_counter;
    0x771 ALLOC_Q_COUNTER Running ..=0 empty -> 0x10 Mlx5::alloc_q_counter;
    0x772 DEALLOC_Q_COUNTER Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::QCounter);
    0x773 QUERY_Q_COUNTER Running ..=0 query_q_counter_in -> 0x100 Mlx5::query_q_counter;
    0x800 ALLOC_PD Running ..=0 empty -> 0x10 |card, call| card.create(call, Kind::Pd, &[]).map(drop);
    0x801 DEALLOC_PD Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Pd);
    0x802 ALLOC_UAR Running ..=0 empty -> 0x10 |card, call| card.create(call, Kind::Uar, &[]).map(drop);
    0x803 DEALLOC_UAR Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Uar);
    0x805 ACCESS_REG Booted ..=1 access_register_in -> 0x10 Mlx5::access_register;
    0x80d NOP Enabled ..=0 empty -> 0x10 |_, _| Ok(());
    0x80e ALLOC_XRCD Running ..=0 empty -> 0x10 Mlx5::alloc_xrcd;
    0x80f DEALLOC_XRCD Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Xrcd);
    0x816 ALLOC_TRANSPORT_DOMAIN Running ..=0 empty -> 0x10 |card, call| card.create(call, Kind::Td, &[]).map(drop);
    0x817 DEALLOC_TRANSPORT_DOMAIN Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Td);
    0x826 QUERY_CONG_STATISTICS Running ..=0 empty -> 0x110 Mlx5::query_cong_statistics;
    0x827 ADD_VXLAN_UDP_DPORT Running ..=0 vxlan_udp_dport_in -> 0x10 Mlx5::add_vxlan_port;
    0x828 DELETE_VXLAN_UDP_DPORT Running ..=0 vxlan_udp_dport_in -> 0x10 Mlx5::delete_vxlan_port;
    0x829 SET_L2_TABLE_ENTRY Running ..=0 set_l2_table_entry_in -> 0x10 Mlx5::set_l2_table_entry;
    0x82b DELETE_L2_TABLE_ENTRY Running ..=0 delete_l2_table_entry_in -> 0x10 Mlx5::delete_l2_table_entry;
    0x840 CREATE_LAG Running ..=0 create_lag_in -> 0x10 Mlx5::create_lag;
    0x841 MODIFY_LAG Running ..=0 modify_lag_in -> 0x10 Mlx5::modify_lag;
    0x842 QUERY_LAG Running ..=0 empty -> 0x10 Mlx5::query_lag;
    0x843 DESTROY_LAG Running ..=0 empty -> 0x10 Mlx5::destroy_lag;
    0x844 CREATE_VPORT_LAG Running ..=0 empty -> 0x10 Mlx5::create_vport_lag;
    0x845 DESTROY_VPORT_LAG Running ..=0 empty -> 0x10 Mlx5::destroy_vport_lag;
    0x900 CREATE_TIR Running ..=0 create_tir_in -> 0x10 Mlx5::create_tir;
    0x901 MODIFY_TIR Running ..=0 modify_tir_in -> 0x10 Mlx5::modify_tir;
    0x902 DESTROY_TIR Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Tir);
    0x904 CREATE_SQ Running ..=0 create_sq_in -> 0x10 Mlx5::create_sq;
    0x905 MODIFY_SQ Running ..=0 modify_sq_in -> 0x10 Mlx5::modify_sq;
    0x906 DESTROY_SQ Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Sq);
    0x907 QUERY_SQ Running ..=0 object -> 0x110 Mlx5::query_sq;
    0x908 CREATE_RQ Running ..=0 create_rq_in -> 0x10 Mlx5::create_rq;
    0x909 MODIFY_RQ Running ..=0 modify_rq_in -> 0x10 Mlx5::modify_rq;
    0x90a DESTROY_RQ Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Rq);
    0x90b QUERY_RQ Running ..=0 object -> 0x110 Mlx5::query_rq;
    0x90c CREATE_RMP Running ..=0 create_rmp_in -> 0x10 Mlx5::create_rmp;
    0x90e DESTROY_RMP Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Rmp);
    0x912 CREATE_TIS Running ..=0 create_tis_in -> 0x10 Mlx5::create_tis;
    0x913 MODIFY_TIS Running ..=0 modify_tis_in -> 0x10 Mlx5::modify_tis;
    0x914 DESTROY_TIS Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Tis);
    0x916 CREATE_RQT Running ..=0 create_rqt_in -> 0x10 Mlx5::create_rqt;
    0x917 MODIFY_RQT Running ..=0 modify_rqt_in -> 0x10 Mlx5::modify_rqt;
    0x918 DESTROY_RQT Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Rqt);
    0x92f SET_FLOW_TABLE_ROOT Running ..=1 flow_table_in -> 0x10 Mlx5::set_flow_table_root;
    0x930 CREATE_FLOW_TABLE Running ..=1 create_flow_table_in -> 0x10 Mlx5::create_any_table;
    0x931 DESTROY_FLOW_TABLE Running ..=0 flow_table_in -> 0x10 Mlx5::destroy_any_table;
    0x932 QUERY_FLOW_TABLE Running ..=0 flow_table_in -> 0x40 Mlx5::query_flow_table;
    0x933 CREATE_FLOW_GROUP Running ..=0 create_flow_group_in -> 0x10 Mlx5::create_flow_group;
    0x934 DESTROY_FLOW_GROUP Running ..=0 destroy_flow_group_in -> 0x10 Mlx5::destroy_flow_group;
    0x936 SET_FLOW_TABLE_ENTRY Running ..=1 set_fte_in -> 0x10 Mlx5::set_flow_table_entry;
    0x938 DELETE_FLOW_TABLE_ENTRY Running ..=0 delete_fte_in -> 0x10 Mlx5::delete_flow_table_entry;
    0x939 ALLOC_FLOW_COUNTER Running ..=0 empty -> 0x10 Mlx5::alloc_flow_counter;
    0x93a DEALLOC_FLOW_COUNTER Running ..=0 flow_counter -> 0x10 Mlx5::dealloc_flow_counter;
    0x93b QUERY_FLOW_COUNTER Running ..=0 query_flow_counter_in -> 0x10 Mlx5::query_flow_counter;
    0x93c MODIFY_FLOW_TABLE Running ..=0 modify_flow_table_in -> 0x10 Mlx5::modify_any_table;
    0xa00 CREATE_GENERAL_OBJECT Running ..=0xffff create_sw_icm_in -> 0x10 Mlx5::create_sw_icm;
    0xa03 DESTROY_GENERAL_OBJECT Running ..=0xffff general_object -> 0x10 Mlx5::destroy_sw_icm;
    0xa04 CREATE_UCTX Running ..=0 create_uctx_in -> 0x10 Mlx5::create_uctx;
    0xa06 DESTROY_UCTX Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::UserContext);
    0xa08 CREATE_UMEM Running ..=0 create_umem_in -> 0x10 Mlx5::create_umem;
    0xa0a DESTROY_UMEM Running ..=0 object -> 0x10 |card, call| card.destroy(call, Kind::Umem);
    0xb00 SYNC_STEERING Running ..=0 sync_steering_in -> 0x10 Mlx5::sync_steering;
    0xb22 QUERY_VUID Running ..=0 query_vuid_in -> 0xc0 Mlx5::query_vuid;
};

/// The output of a command that failed.
pub fn failure(output_len: usize, status: u8, syndrome: u32) -> Vec<u8> {
    let mut output = vec![0; output_len];
    header_out::status.set(&mut output, status.into());
    header_out::syndrome.set(&mut output, syndrome);
    output
}

impl Mlx5 {
    /// Runs a command that was delivered intact, and returns its output.
    pub(super) fn execute(
        &mut self,
        host: &mut Host,
        mut input: Vec<u8>,
        output_len: usize,
    ) -> Vec<u8> {
        let input_len = input.len();
        input.resize(input_len.max(LONGEST), 0);
        let mut output = vec![0; output_len.max(LONGEST)];
        let opcode = header_in::opcode.get(&input);
        let op_mod = header_in::op_mod.get(&input);
        let uid = header_in::uid.get(&input);
        header_in::LAYOUT.erase(&mut input);
        let Some(command) = COMMANDS
            .iter()
            .find(|command| u32::from(command.opcode) == opcode)
        else {
            host.report.unknown_command(format!("opcode {opcode:#x}"));
            return failure(output_len, Status::BadOpcode as u8, opcode << 8);
        };
        let mut call = Call {
            op_mod,
            input: &input,
            output: &mut output,
            input_len,
            output_len,
            dma: host.dma,
            relaxed_ordering: host.relaxed_ordering,
        };
        let outcome = self
            .check_user(uid)
            .and_then(|()| self.check_and_run(command, &mut call));
        let Err(Refusal { status, blame }) = outcome else {
            output.truncate(output_len);
            return output;
        };
        match blame {
            Blame::Driver(text) => host
                .report
                .violation(format_args!("{}: {text}", command.name)),
            Blame::Model(text) => host
                .report
                .unknown_command(format!("{}: {text}", command.name)),
            Blame::Nobody => {}
        }
        failure(output_len, status as u8, opcode << 8 | status as u32)
    }

    fn check_and_run(&mut self, command: &Command, call: &mut Call) -> Outcome {
        // INIT_HCA has grown since the first drivers, which send only its header.
        let needed = if command.opcode == INIT_HCA {
            empty::SIZE
        } else {
            command.input.size
        };
        ensure!(
            call.input_len >= needed,
            BadInputLength,
            "the input has {} bytes, not {needed}",
            call.input_len
        );
        call.room(0, command.output_len)?;
        if call.op_mod > command.last_op_mod {
            return Err(not_modelled(format!("op_mod {:#x}", call.op_mod)));
        }
        reject_stray_bits(command.input, call.input)?;
        self.check_stage(command.stage)?;
        (command.run)(self, call)
    }
}

pub fn reject_stray_bits(layout: &Layout, data: &[u8]) -> Outcome {
    let stray = layout.stray_bits(data);
    let (offset, bits) = stray.unwrap_or_default();
    ensure!(
        stray.is_none(),
        BadParameter,
        "bits {bits:#010x} at {offset:#x} are reserved, or belong to a feature that is not modelled"
    );
    Ok(())
}
