//! The commands that firmware knows, and the checks that they all share.

use super::registers::access_register;
use crate::device::Host;
use crate::layout::Layout;
use crate::mlx5::command::{
    Blame, Call, INIT_HCA, Outcome, Refusal, Status, ensure, not_modelled, reject_stray_bits,
};
use crate::mlx5::hca::{Stage, query_adapter, set_driver_version};
use crate::mlx5::layout::*;
use crate::mlx5::mkey::create::query_special_contexts;
use crate::mlx5::qp::Phase;
use crate::mlx5::registry::Kind;
use crate::mlx5::roce::{query_cong_statistics, query_pkey};
use crate::mlx5::srq::alloc_xrcd;
use crate::mlx5::state::{Mlx5, Objects};
use crate::mlx5::uctx::{check_uid, create_uctx};
use crate::mlx5::vport::query_eswitch;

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
    0x100 QUERY_HCA_CAP Enabled ..=0xffff empty -> 0x1010
        |dev, call| dev.caps.query(call);
    0x101 QUERY_ADAPTER Booted ..=0 empty -> 0x110
        |dev, call| query_adapter(call, &dev.options);
    0x102 INIT_HCA Configuring ..=0 init_hca_in -> 0x10
        |dev, call| dev.hca.init(call, &dev.pages);
    0x103 TEARDOWN_HCA Running ..=0 teardown_hca_in -> 0x10
        teardown_hca;
    0x104 ENABLE_HCA Disabled ..=0 empty -> 0x0c
        |dev, call| dev.hca.enable(call, &dev.caps, &dev.options, &mut dev.pages);
    0x105 DISABLE_HCA Enabled ..=0 empty -> 0x0c
        |dev, call| dev.hca.disable(call, &mut dev.caps, &dev.options, &mut dev.pages);
    0x107 QUERY_PAGES Enabled ..=3 empty -> 0x10
        |dev, call| dev.pages.query(call);
    0x108 MANAGE_PAGES Enabled ..=2 manage_pages_in -> 0x10
        |dev, call| dev.pages.manage(call, dev.hca.is_running());
    0x109 SET_HCA_CAP Configuring ..=0 hca_cap -> 0x10
        |dev, call| dev.caps.set(call);
    0x10a QUERY_ISSI Enabled ..=0 empty -> 0x70
        |dev, call| dev.hca.query_issi(call);
    0x10b SET_ISSI Enabled ..=0 set_issi_in -> 0x10
        |dev, call| dev.hca.set_issi(call);
    0x10d SET_DRIVER_VERSION Running ..=0 set_driver_version_in -> 0x10
        |dev, call| set_driver_version(call, &dev.caps);
    0x200 CREATE_MKEY Running ..=0 create_mkey_in -> 0x10
        |dev, call| dev.objects.mkeys.create(call, &dev.caps, &mut dev.objects.registry, &dev.objects.steering.icm);
    0x202 DESTROY_MKEY Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Mkey);
    0x203 QUERY_SPECIAL_CONTEXTS Running ..=0 empty -> 0x10
        |dev, call| query_special_contexts(call, &dev.caps);
    0x301 CREATE_EQ Running ..=0 create_eq_in -> 0x10
        |dev, call| dev.objects.eqs.create(call, &dev.caps, &mut dev.objects.registry);
    0x302 DESTROY_EQ Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Eq);
    0x400 CREATE_CQ Running ..=0 create_cq_in -> 0x10
        |dev, call| dev.objects.cqs.create(call, &dev.caps, &mut dev.objects.registry);
    0x401 DESTROY_CQ Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Cq);
    0x402 QUERY_CQ Running ..=0 object -> 0x110
        |dev, call| dev.objects.cqs.query(call);
    0x403 MODIFY_CQ Running ..=0 modify_cq_in -> 0x10
        |dev, call| dev.objects.cqs.modify(call);
    0x500 CREATE_QP Running ..=0 create_qp_in -> 0x10
        |dev, call| dev.objects.qps.create(call, &dev.caps, &mut dev.objects.registry, &mut dev.objects.umems);
    0x501 DESTROY_QP Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Qp);
    0x502 RST2INIT_QP Running ..=0 modify_qp_in -> 0x10
        |dev, call| dev.objects.qps.advance(call, Phase::Reset, Phase::Init, &dev.caps, &mut dev.objects.registry, dev.vport.roce);
    0x503 INIT2RTR_QP Running ..=0 modify_qp_in -> 0x10
        |dev, call| dev.objects.qps.advance(call, Phase::Init, Phase::ReadyToReceive, &dev.caps, &mut dev.objects.registry, dev.vport.roce);
    0x504 RTR2RTS_QP Running ..=0 modify_qp_in -> 0x10
        |dev, call| dev.objects.qps.advance(call, Phase::ReadyToReceive, Phase::ReadyToSend, &dev.caps, &mut dev.objects.registry, dev.vport.roce);
    0x507 QP_2ERR Running ..=0 object -> 0x10
        |dev, call| dev.objects.qps.move_to_error(call);
    0x50a QP_2RST Running ..=0 object -> 0x10
        |dev, call| dev.objects.qps.reset(call);
    0x705 CREATE_XRC_SRQ Running ..=0 create_xrc_srq_in -> 0x10
        |dev, call| dev.objects.srqs.create_xrc_srq(call, &dev.caps, &mut dev.objects.registry);
    0x706 DESTROY_XRC_SRQ Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::XrcSrq);
    0x740 QUERY_ESW_FUNCTIONS Running ..=0 empty -> 0x10
        |dev, call| query_eswitch(call, &dev.caps);
    0x750 QUERY_VPORT_STATE Running ..=2 empty -> 0x10
        |dev, call| dev.port.query_vport_state(call, &dev.caps);
    0x751 MODIFY_VPORT_STATE Running ..=2 modify_vport_state_in -> 0x10
        |dev, call| dev.port.modify_vport_state(call, &dev.caps);
    0x752 QUERY_ESW_VPORT_CONTEXT Running ..=0 empty -> 0x110
        |dev, call| query_eswitch(call, &dev.caps);
    0x754 QUERY_NIC_VPORT_CONTEXT Running ..=0 query_nic_vport_context_in -> 0x110
        |dev, call| dev.vport.query_context(call, &dev.caps, &dev.options);
    0x755 MODIFY_NIC_VPORT_CONTEXT Running ..=0 modify_nic_vport_context_in -> 0x10
        |dev, call| dev.vport.modify_context(call, &dev.caps);
    0x761 SET_ROCE_ADDRESS Running ..=0 set_roce_address_in -> 0x10
        |dev, call| dev.objects.roce_addresses.set(call, &dev.caps);
    0x765 QUERY_HCA_VPORT_PKEY Running ..=0 query_hca_vport_pkey_in -> 0x14
        |_, call| query_pkey(call);
    0x76f QUERY_VNIC_ENV Running ..=0 empty -> 0x210
        |dev, call| dev.vnic_env.query(call, &dev.caps);
    0x770 QUERY_VPORT_COUNTER Running ..=0 query_vport_counter_in -> 0x210
        |dev, call| dev.vport.counters.query(call, &dev.caps);
    0x771 ALLOC_Q_COUNTER Running ..=0 empty -> 0x10
        |dev, call| dev.objects.q_counters.alloc(call, &dev.caps, &mut dev.objects.registry);
    0x772 DEALLOC_Q_COUNTER Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::QCounter);
    0x773 QUERY_Q_COUNTER Running ..=0 query_q_counter_in -> 0x100
        |dev, call| dev.objects.q_counters.query(call);
    0x800 ALLOC_PD Running ..=0 empty -> 0x10
        |dev, call| dev.objects.registry.create(call, Kind::Pd, &[], &dev.caps).map(drop);
    0x801 DEALLOC_PD Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Pd);
    0x802 ALLOC_UAR Running ..=0 empty -> 0x10
        |dev, call| dev.objects.registry.create(call, Kind::Uar, &[], &dev.caps).map(drop);
    0x803 DEALLOC_UAR Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Uar);
    0x805 ACCESS_REG Booted ..=1 access_register_in -> 0x10
        access_register;
    0x80d NOP Enabled ..=0 empty -> 0x10
        |_, _| Ok(());
    0x80e ALLOC_XRCD Running ..=0 empty -> 0x10
        |dev, call| alloc_xrcd(call, &dev.caps, &mut dev.objects.registry);
    0x80f DEALLOC_XRCD Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Xrcd);
    0x816 ALLOC_TRANSPORT_DOMAIN Running ..=0 empty -> 0x10
        |dev, call| dev.objects.registry.create(call, Kind::Td, &[], &dev.caps).map(drop);
    0x817 DEALLOC_TRANSPORT_DOMAIN Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Td);
    0x826 QUERY_CONG_STATISTICS Running ..=0 empty -> 0x110
        |dev, call| query_cong_statistics(call, &dev.caps);
    0x827 ADD_VXLAN_UDP_DPORT Running ..=0 vxlan_udp_dport_in -> 0x10
        |dev, call| dev.objects.vxlan_ports.add(call, &dev.caps, &dev.options);
    0x828 DELETE_VXLAN_UDP_DPORT Running ..=0 vxlan_udp_dport_in -> 0x10
        |dev, call| dev.objects.vxlan_ports.delete(call);
    0x829 SET_L2_TABLE_ENTRY Running ..=0 set_l2_table_entry_in -> 0x10
        |dev, call| dev.objects.l2_table.set_entry(call, &dev.caps);
    0x82b DELETE_L2_TABLE_ENTRY Running ..=0 delete_l2_table_entry_in -> 0x10
        |dev, call| dev.objects.l2_table.delete_entry(call);
    0x840 CREATE_LAG Running ..=0 create_lag_in -> 0x10
        |dev, call| dev.lag.create(call, &dev.caps, &dev.options);
    0x841 MODIFY_LAG Running ..=0 modify_lag_in -> 0x10
        |dev, call| dev.lag.modify(call, &dev.caps, &dev.options);
    0x842 QUERY_LAG Running ..=0 empty -> 0x10
        |dev, call| dev.lag.query(call, &dev.caps, &dev.options);
    0x843 DESTROY_LAG Running ..=0 empty -> 0x10
        |dev, call| dev.lag.destroy(call, &dev.caps, &dev.options);
    0x844 CREATE_VPORT_LAG Running ..=0 empty -> 0x10
        |dev, call| dev.lag.create_vport_lag(call, &dev.caps, &dev.options);
    0x845 DESTROY_VPORT_LAG Running ..=0 empty -> 0x10
        |dev, call| dev.lag.destroy_vport_lag(call, &dev.caps, &dev.options, dev.objects.steering.demux);
    0x900 CREATE_TIR Running ..=0 create_tir_in -> 0x10
        |dev, call| dev.objects.tirs.create(call, &dev.caps, &mut dev.objects.registry);
    0x901 MODIFY_TIR Running ..=0 modify_tir_in -> 0x10
        |dev, call| dev.objects.tirs.modify(call, &dev.caps);
    0x902 DESTROY_TIR Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Tir);
    0x904 CREATE_SQ Running ..=0 create_sq_in -> 0x10
        |dev, call| dev.objects.sqs.create(call, &dev.caps, &mut dev.objects.registry, &dev.objects.tises);
    0x905 MODIFY_SQ Running ..=0 modify_sq_in -> 0x10
        |dev, call| dev.objects.sqs.modify(call);
    0x906 DESTROY_SQ Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Sq);
    0x907 QUERY_SQ Running ..=0 object -> 0x110
        |dev, call| dev.objects.sqs.query(call);
    0x908 CREATE_RQ Running ..=0 create_rq_in -> 0x10
        |dev, call| dev.objects.rqs.create(call, &dev.caps, &mut dev.objects.registry);
    0x909 MODIFY_RQ Running ..=0 modify_rq_in -> 0x10
        |dev, call| dev.objects.rqs.modify(call, &dev.caps, &mut dev.objects.registry);
    0x90a DESTROY_RQ Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Rq);
    0x90b QUERY_RQ Running ..=0 object -> 0x110
        |dev, call| dev.objects.rqs.query(call);
    0x90c CREATE_RMP Running ..=0 create_rmp_in -> 0x10
        |dev, call| dev.objects.srqs.create_rmp(call, &dev.caps, &mut dev.objects.registry);
    0x90e DESTROY_RMP Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Rmp);
    0x912 CREATE_TIS Running ..=0 create_tis_in -> 0x10
        |dev, call| dev.objects.tises.create(call, &dev.caps, &mut dev.objects.registry, &dev.lag);
    0x913 MODIFY_TIS Running ..=0 modify_tis_in -> 0x10
        |dev, call| dev.objects.tises.modify(call, &dev.caps, &dev.lag);
    0x914 DESTROY_TIS Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Tis);
    0x916 CREATE_RQT Running ..=0 create_rqt_in -> 0x10
        |dev, call| dev.objects.rqts.create(call, &dev.caps, &mut dev.objects.registry);
    0x917 MODIFY_RQT Running ..=0 modify_rqt_in -> 0x10
        |dev, call| dev.objects.rqts.modify(call, &mut dev.objects.registry);
    0x918 DESTROY_RQT Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Rqt);
    0x92f SET_FLOW_TABLE_ROOT Running ..=1 flow_table_in -> 0x10
        |dev, call| dev.objects.steering.set_root(call, &dev.caps);
    0x930 CREATE_FLOW_TABLE Running ..=1 create_flow_table_in -> 0x10
        |dev, call| dev.objects.steering.create_table(call, &dev.caps, &dev.options, &mut dev.objects.registry, &mut dev.lag);
    0x931 DESTROY_FLOW_TABLE Running ..=0 flow_table_in -> 0x10
        |dev, call| dev.objects.steering.destroy_table(call, &dev.caps, &mut dev.objects.registry, dev.objects.qps.has_pending_writes());
    0x932 QUERY_FLOW_TABLE Running ..=0 flow_table_in -> 0x40
        |dev, call| dev.objects.steering.tables.query(call, &dev.caps);
    0x933 CREATE_FLOW_GROUP Running ..=0 create_flow_group_in -> 0x10
        |dev, call| dev.objects.steering.tables.create_group(call, &dev.caps, &mut dev.objects.registry);
    0x934 DESTROY_FLOW_GROUP Running ..=0 destroy_flow_group_in -> 0x10
        |dev, call| dev.objects.steering.tables.destroy_group(call, &mut dev.objects.registry);
    0x936 SET_FLOW_TABLE_ENTRY Running ..=1 set_fte_in -> 0x10
        |dev, call| dev.objects.steering.tables.set_entry(call, &dev.caps, &mut dev.objects.registry);
    0x938 DELETE_FLOW_TABLE_ENTRY Running ..=0 delete_fte_in -> 0x10
        |dev, call| dev.objects.steering.tables.delete_entry(call, &mut dev.objects.registry);
    0x939 ALLOC_FLOW_COUNTER Running ..=0 empty -> 0x10
        |dev, call| dev.objects.steering.counters.alloc(call, &dev.caps, &mut dev.objects.registry);
    0x93a DEALLOC_FLOW_COUNTER Running ..=0 flow_counter -> 0x10
        |dev, call| dev.objects.steering.counters.dealloc(call, &mut dev.objects.registry);
    0x93b QUERY_FLOW_COUNTER Running ..=0 query_flow_counter_in -> 0x10
        |dev, call| dev.objects.steering.counters.query(call, &mut dev.objects.registry);
    0x93c MODIFY_FLOW_TABLE Running ..=0 modify_flow_table_in -> 0x10
        |dev, call| dev.objects.steering.modify_table(call, &dev.caps, &mut dev.objects.registry);
    0xa00 CREATE_GENERAL_OBJECT Running ..=0xffff create_sw_icm_in -> 0x10
        |dev, call| dev.objects.steering.icm.create_object(call, &dev.caps, &mut dev.objects.registry);
    0xa03 DESTROY_GENERAL_OBJECT Running ..=0xffff general_object -> 0x10
        |dev, call| dev.objects.steering.icm.destroy_object(call, &dev.caps, &mut dev.objects.registry);
    0xa04 CREATE_UCTX Running ..=0 create_uctx_in -> 0x10
        |dev, call| create_uctx(call, &dev.caps, &mut dev.objects.registry);
    0xa06 DESTROY_UCTX Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::UserContext);
    0xa08 CREATE_UMEM Running ..=0 create_umem_in -> 0x10
        |dev, call| dev.objects.umems.create(call, &dev.caps, &mut dev.objects.registry);
    0xa0a DESTROY_UMEM Running ..=0 object -> 0x10
        |dev, call| dev.objects.destroy(call, Kind::Umem);
    0xb00 SYNC_STEERING Running ..=0 sync_steering_in -> 0x10
        sync_steering;
    0xb22 QUERY_VUID Running ..=0 query_vuid_in -> 0xc0
        |dev, call| dev.caps.query_vuid(call, &dev.options);
};

/// The output of a command that failed.
pub fn failure(output_len: usize, status: u8, syndrome: u32) -> Vec<u8> {
    let mut output = vec![0; output_len];
    header_out::status.set(&mut output, status.into());
    header_out::syndrome.set(&mut output, syndrome);
    output
}

/// Linux does not wait for its writes first, so this covers all whose doorbell has been rung.
pub fn sync_steering(dev: &mut Mlx5, _: &mut Call) -> Outcome {
    ensure!(
        dev.caps.steers_by_software(),
        BadOpcode,
        "this card has no software steering"
    );
    dev.objects.steering.icm.sync();
    dev.objects.qps.values_mut().for_each(|qp| qp.note_sync());
    Ok(())
}

/// TEARDOWN_HCA, which concerns every kind of object.
fn teardown_hca(dev: &mut Mlx5, call: &mut Call) -> Outcome {
    let alive = dev.object_names();
    let check_released = || {
        dev.lag.check_unbonded()?;
        ensure!(
            alive.is_empty(),
            ResourceBusy,
            "objects are still alive: {}",
            alive.join(", ")
        );
        Ok(())
    };
    let forced = dev
        .hca
        .teardown(call, check_released, &dev.caps, &mut dev.pages)?;
    if forced {
        dev.objects = Objects::default();
        dev.lag.own = None;
    }
    Ok(())
}

/// Runs a command that was delivered intact, and returns its output.
pub fn execute(dev: &mut Mlx5, host: &mut Host, mut input: Vec<u8>, output_len: usize) -> Vec<u8> {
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
    let outcome = check_uid(uid, &mut dev.objects.registry)
        .and_then(|()| check_and_run(dev, command, &mut call));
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

fn check_and_run(dev: &mut Mlx5, command: &Command, call: &mut Call) -> Outcome {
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
    dev.hca.check_stage(command.stage, &dev.pages)?;
    (command.run)(dev, call)
}
