//! The uplink, local loopback, the clocks and the registers that describe a card.

use mlx_pmd_model::Profile::{Cx4, Cx5, Cx6dx, Cx7};
use mlx_pmd_model::{Fault, Model};

use crate::host::*;
use crate::queues::*;

const REAL_TIME: u32 = 2 << 4;

fn link_is_up(nic: &mut Nic) -> bool {
    nic.host.call(command(QUERY_VPORT_STATE, 0, 16), 16)[15] & 0xf == 1
}

#[test]
fn an_uplink_that_was_left_down_stays_down_for_the_next_driver() {
    let uplink = |state: u32| command(MODIFY_VPORT_STATE, 2, 16).set(12, state << 4);
    let mut nic = Nic::new(Cx5);
    assert!(link_is_up(&mut nic));
    nic.host.run(uplink(0));

    let mut nic = Nic::on(nic.host.restarted(), 4096);
    assert!(!link_is_up(&mut nic));
    nic.host.run(uplink(2));
    assert!(link_is_up(&mut nic));
    nic.host.assert_no_violation();

    let mut host = Host::running(Cx4, 0);
    host.assert_refused(uplink(2), BAD_PARAMETER, "does not control the uplink");
}

/// Makes a NIC that is receiving, and has a frame for its own address in its buffer.
fn with_frame_to_self(loopback: u32) -> (Nic, Vec<u8>) {
    address_frame_to_self(Nic::new(Cx5), loopback)
}

fn address_frame_to_self(mut nic: Nic, loopback: u32) -> (Nic, Vec<u8>) {
    nic.loopback = loopback;
    nic.start_receiving();
    let mac = nic.host.model.mac();
    nic.host
        .run(command(SET_L2_TABLE_ENTRY, 0, 0x40).bytes(0x22, &mac));
    let own = Words(frame(64)).bytes(0, &mac).0;
    nic.host.memory.write(nic.buffer, &own);
    (nic, own)
}

#[test]
fn a_frame_for_the_own_address_stays_inside_and_can_be_corrupted() {
    let (nic, mut own) = with_frame_to_self(1);
    nic.host.model.fault(Fault::CorruptPayload);
    nic.submit(&nic.send(0, 0));
    own[63] ^= 1;
    assert_eq!(nic.host.memory.read(nic.buffer, 64), own);
    assert!(nic.host.model.take_sent().is_empty());
}

#[test]
fn a_set_bit_of_self_lb_block_lets_the_own_frames_in() {
    for (bits, echoed) in [(0, 0), (1, 1), (2, 0), (3, 1)] {
        let (nic, _) = with_frame_to_self(bits);
        nic.submit(&nic.send(0, 0));
        assert_eq!(nic.host.model.counters().frames_echoed, echoed, "{bits}");
    }
}

#[test]
fn a_tir_blocks_a_later_sq_only_on_new_firmware_or_after_modify_tir() {
    for (any_order, modifiable, echoed) in [(0, 1, [1, 1]), (1, 1, [0, 0]), (0, 0, [1, 2])] {
        let builder = Model::builder(Cx5)
            .capability("tis_tir_td_order", any_order)
            .capability("self_lb_en_modifiable", modifiable);
        let nic = Nic::on(Host::running_on(builder.build()), 4096);
        let (mut nic, _) = address_frame_to_self(nic, 0);
        let echoes = |nic: &Nic, index| {
            nic.submit(&nic.send(index, 0));
            nic.host.model.counters().frames_echoed
        };
        assert_eq!(echoes(&nic, 0), 0);
        assert_eq!(nic.open_sq(0), 0);
        assert_eq!(echoes(&nic, 0), echoed[0]);
        let self_lb_en = command(MODIFY_TIR, 0, 0x110)
            .set(8, nic.tir)
            .set(0x14, 1 << 4);
        nic.host.run(self_lb_en);
        assert_eq!(echoes(&nic, 1), echoed[1]);
        nic.host.assert_no_violation();
    }
}

#[test]
fn loopback_can_be_made_to_need_a_link() {
    for (needs_link, cable, echoed) in [(false, false, 1), (true, false, 0), (true, true, 1)] {
        let model = Model::builder(Cx5).loopback_needs_link(needs_link).build();
        let (nic, _) = address_frame_to_self(Nic::on(Host::running_on(model), 4096), 1);
        nic.host.model.fault(Fault::Link(cable));
        nic.submit(&nic.send(0, 0));
        let counters = nic.host.model.counters();
        assert_eq!(
            (counters.frames_echoed, counters.dropped_link_down),
            (echoed, 1 - echoed)
        );
        assert_eq!(counters.send_completions, 1);
        nic.host.assert_no_violation();
    }
}

#[test]
fn without_local_loopback_it_leaves_like_any_other() {
    let (mut nic, own) = with_frame_to_self(1);
    nic.host.run(
        command(MODIFY_NIC_VPORT_CONTEXT, 0, 0x200)
            .set(0xc, 1 << 11)
            .set(0x100, 1 << 1),
    );
    nic.submit(&nic.send(0, 0));
    assert_eq!(nic.host.model.take_sent(), [own]);
    assert_eq!(nic.host.model.counters().frames_received, 0);
}

#[test]
fn real_time_stamps_follow_the_clock_that_was_set() {
    const SET: u32 = 1_800_000_000;
    let mut nic = Nic::new(Cx6dx);
    nic.host.run_with(
        register(MTUTC, false, 0x1c).set(0x10, 1).set(0x20, SET),
        0x2c,
    );
    assert_eq!(nic.open_sq(REAL_TIME), 0);
    nic.submit(&nic.send(0, 0));
    let mut now = [0; 4];
    nic.host.model.bar_read(0, 0x1040, &mut now);
    let entry = nic.entry(0);
    assert!((SET..=word(&now, 0)).contains(&word(&entry, 0x30)));
    assert!(word(&entry, 0x34) < 1_000_000_000);

    let mut nic = Nic::new(Cx5);
    assert_eq!(nic.open_sq(REAL_TIME), BAD_PARAMETER);
    nic.host.assert_violation("lacks timestamp format 2");
}

#[test]
fn a_card_has_only_the_registers_that_it_announces() {
    let mut host = Host::running(Cx7, 0);
    let pcam = host.run_with(register(PCAM, true, 0x50), 0x60);
    // These bits are PMLP, PMTU, PTYS, PAOS, PFCC and PPCNT.
    assert_eq!(word(&pcam, 0x24), 0x1dc);
    let dtor = host.run_with(register(DTOR, true, 0x40), 0x50);
    assert_eq!(word(&dtor, 0x38), 3000);

    for (profile, id) in [(Cx4, PCAM), (Cx5, MTUTC), (Cx5, DTOR)] {
        let mut host = Host::running(profile, 0);
        assert_eq!(host.call(register(id, true, 0x50), 0x60)[0], BAD_PARAMETER);
        host.assert_violation("has no register");
    }
}
