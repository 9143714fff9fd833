//! The port's trust state, and the inline headers that follow from it.

use mlx_pmd_model::Model;
use mlx_pmd_model::Profile::{self, Cx4, Cx5};

use crate::host::*;
use crate::queues::*;
use crate::steering::udp;

const PCP: u32 = 1;
const DSCP: u32 = 2;

fn trusting_dscp(profile: Profile) -> Host {
    Host::running_on(Model::builder(profile).trust_dscp(true).build())
}

fn trust_state(host: &mut Host) -> u32 {
    word(&host.run_with(register(QPTS, true, 8), 0x18), 0x14)
}

/// Sends a frame of 64 bytes from a new SQ with this `min_wqe_inline_mode`. Returns whether it left.
fn sends(nic: &mut Nic, mode: u32, packet: &[u8], inline: usize) -> bool {
    nic.inline_mode = mode;
    assert_eq!(nic.open_sq(0), 0);
    nic.host.memory.write(nic.buffer, packet);
    nic.submit(&nic.send(0, inline as u32).bytes(30, &packet[..inline]));
    nic.host.model.take_sent() == [packet]
}

#[test]
fn the_trust_state_is_announced_as_linux_expects_and_survives_a_reset() {
    let mut host = trusting_dscp(Cx4);
    assert_eq!(word(&host.capabilities(1), 0x2c) >> 16 & 1, 1);
    let qcam = host.run_with(register(QCAM, true, 0x48), 0x58);
    let qpts_and_qpdpm = 1 << 2 | 1 << 19;
    assert_eq!(word(&qcam, 0x24) & qpts_and_qpdpm, qpts_and_qpdpm);
    let priorities = host.run_with(register(QPDPM, true, 0x84), 0x94);
    assert_eq!(word(&priorities, 0x90), 7 << 16 | 7);
    assert_eq!(trust_state(&mut host), DSCP);
    host.run(register(QPTS, false, 8).set(0x14, PCP));
    let mut host = host.restarted();
    assert_eq!(trust_state(&mut host), PCP);
    host.assert_no_violation();
}

#[test]
fn a_port_that_trusts_dscp_needs_the_ip_header_inline() {
    let packet = udp(7, &[0; 22]);
    let mut nic = Nic::on(trusting_dscp(Cx4), 4096);
    assert!(sends(&mut nic, 2, &packet, 34));
    assert!(sends(&mut nic, 2, &frame(64), 18));
    nic.host.assert_no_violation();
    assert!(!sends(&mut nic, 2, &packet, 33));
    nic.host
        .assert_violation("needs 34 while its port trusts DSCP");

    let mut nic = Nic::on(trusting_dscp(Cx4), 4096);
    assert!(!sends(&mut nic, 1, &packet, 34));
    nic.host.assert_violation("min_wqe_inline_mode is L2");

    let mut nic = Nic::on(trusting_dscp(Cx5), 4096);
    assert!(sends(&mut nic, 0, &packet, 0));
}
