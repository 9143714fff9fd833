//! When firmware hangs, refuses to destroy a queue or dies, no memory is reused under the card.

use mlx_pmd::model::{Fault, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

const MANAGE_PAGES: u16 = 0x108;
const DESTROY_SQ: u16 = 0x906;

#[test]
fn a_command_that_finishes_late_finds_its_mailbox_untouched() {
    let rig = Rig::new(Profile::Cx6dx, &config(16));
    let opcode = Some(MANAGE_PAGES);
    rig.model.fault(Fault::HangCommand { opcode, skip: 0 });
    rig.model.fault(Fault::RequestPages(100));
    rig.model.settle();
    let error = rig.card.poll().unwrap_err().to_string();
    assert!(error.contains("MANAGE_PAGES timed out"), "{error}");

    let commands = rig.model.counters().commands;
    assert!(matches!(rig.port.link(), Err(Error::Dead { .. })));
    assert_eq!(rig.model.counters().commands, commands);
    rig.model.fault(Fault::CompleteHung);
    rig.model.settle();
    let model = rig.model.clone();
    drop(rig);
    model.assert_clean();
}

#[test]
fn buffers_that_the_card_did_not_give_up_stay_out_of_the_pool_until_it_is_reset() {
    let mut rig = Rig::new(Profile::Cx6dx, &config(16));
    rig.rx.clear();
    let mut burst = rig.burst_of(&[frame(0, 128)]);
    // The frame cannot leave, so the queue still has its buffer when it is dropped.
    rig.model.fault(SEND_ERROR);
    assert_eq!(rig.tx[0].send(&mut burst), Ok(1));
    let (opcode, skip, status, syndrome) = (Some(DESTROY_SQ), 0, 0x01, 0);
    rig.model.fault(Fault::FailCommand {
        opcode,
        skip,
        status,
        syndrome,
    });
    drop((rig.tx, rig.port));
    assert_eq!(rig.pool.available(), rig.pool.capacity() - 1);

    let error = rig.card.close().unwrap_err().to_string();
    assert!(error.contains("DESTROY_SQ failed"), "{error}");
    assert_eq!(rig.pool.available(), rig.pool.capacity());
    assert!(rig.model.leftovers().is_empty());
}

#[test]
fn a_failed_card_is_noticed_and_held_packets_survive_it() {
    for fault in [Fault::DeadFirmware, Fault::AllOnes] {
        let mut rig = Rig::new(Profile::Cx6dx, &config(16));
        rig.inject(&[frame(3, 64)]);
        let mut burst = Burst::new(1).unwrap();
        assert_eq!(rig.rx[0].receive(&mut burst), Ok(1));
        rig.model.fault(fault);
        assert!(rig.port.link().is_err());
        assert!(matches!(rig.card.poll(), Err(Error::Dead { .. })));
        let model = rig.model.clone();
        drop(rig);
        assert_eq!(*burst[0], frame(3, 64));
        model.assert_clean();
    }
}
