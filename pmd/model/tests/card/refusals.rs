//! Commands that firmware refuses every time.

use mlx_pmd_model::Profile::Cx5;
use mlx_pmd_model::{Commands, Fault, Model};

use crate::host::*;

const BAD_OPCODE: u8 = 2;

fn refuse(host: &Host, commands: Commands) {
    let status = BAD_OPCODE;
    host.model.fault(Fault::Refuse { commands, status });
}

fn set_port_mtu(mtu: u32) -> Words {
    register(PMTU, false, 0x10).set(0x18, mtu << 16)
}

fn modify_vport(fields: u32) -> Words {
    command(MODIFY_NIC_VPORT_CONTEXT, 0, 0x200)
        .set(0xc, fields)
        .set(0x124, 9000)
}

#[test]
fn a_refusal_lasts_across_a_reset_and_spares_other_commands() {
    let read = |id| register(id, true, 0x10);
    let state = |op_mod| command(QUERY_VPORT_STATE, op_mod, 16);
    let cases = [
        (Commands::Opcode(0x750), state(0), read(PMTU)),
        (Commands::OpMod(0x750, 2), state(2), state(0)),
        (Commands::RegisterRead(0x5003), read(PMTU), read(PAOS)),
        (Commands::RegisterRead(0x5003), read(PMTU), set_port_mtu(99)),
        (
            Commands::RegisterWrite(0x5003),
            set_port_mtu(99),
            read(PMTU),
        ),
        (
            Commands::VportFields(1 << 6),
            modify_vport(1 << 6 | 1 << 4),
            modify_vport(1 << 4),
        ),
    ];
    for (commands, refused, spared) in cases {
        let mut host = Host::running(Cx5, 0);
        refuse(&host, commands);
        assert_eq!(host.call(refused.clone(), 32)[0], BAD_OPCODE);
        let mut host = host.restarted();
        assert_eq!(host.call(refused.clone(), 32)[0], BAD_OPCODE);
        host.run(spared);
        host.model.clear_faults();
        host.run(refused);
        assert_eq!(host.model.counters().refused_commands, 2, "{commands:?}");
        host.assert_no_violation();
    }
}

#[test]
fn the_old_mtus_read_back_after_a_refused_write() {
    let mut host = Host::running(Cx5, 0);
    refuse(&host, Commands::RegisterWrite(0x5003));
    refuse(&host, Commands::VportFields(1 << 6));
    assert_eq!(host.call(set_port_mtu(9000), 32)[0], BAD_OPCODE);
    assert_eq!(host.status(modify_vport(1 << 6)), BAD_OPCODE);
    let port = host.run_with(register(PMTU, true, 0x10), 32);
    let vport = host.run_with(command(QUERY_NIC_VPORT_CONTEXT, 0, 16), 0x110);
    assert_eq!([word(&port, 0x1c) >> 16, word(&vport, 0x34)], [1522; 2]);
}

#[test]
fn a_port_that_another_host_keeps_up_needs_no_paos() {
    for up in [false, true] {
        let model = Model::builder(Cx5).port_starts_up(up).build();
        let mut host = Host::running_on(model).restarted();
        let state = host.run_with(command(QUERY_VPORT_STATE, 0, 16), 16)[15] & 0xf;
        assert_eq!(state, u8::from(up));
    }
}
