//! Link modes, error correction, pause frames and the module.

use mlx_pmd_model::Fault;
use mlx_pmd_model::Profile::{Cx4, Cx5, Cx6dx};

use crate::host::*;
use crate::queues::*;

fn ptys(read: bool) -> Words {
    register(PTYS, read, 0x40).set(0x10, 1 << 16 | 4)
}

fn pplm(read: bool) -> Words {
    register(PPLM, read, 0x28).set(0x10, 1 << 16)
}

fn mcia(address: u32, start: u32, len: u32) -> Words {
    register(MCIA, true, 0x40)
        .set(0x10, 1 << 16)
        .set(0x14, address << 24 | start)
        .set(0x18, len)
}

#[test]
fn speed_and_error_correction_change_when_the_link_next_comes_up() {
    let active = |nic: &mut Nic| {
        let modes = word(&nic.host.run_with(ptys(true), 0x50), 0x30);
        (modes, word(&nic.host.run_with(pplm(true), 0x38), 0x1c))
    };
    let mut nic = Nic::new(Cx6dx);
    // Allow 10 and 25 Gb/s, and ask for Firecode at 25 Gb/s.
    nic.host
        .run_with(ptys(false).set(0x24, 1 << 4 | 1 << 6), 0x50);
    nic.host.run_with(pplm(false).set(0x24, 2 << 4), 0x38);
    assert_eq!(active(&mut nic), (1 << 9, 4));
    nic.link(false);
    nic.link(true);
    assert_eq!(active(&mut nic), (1 << 6, 2));
    nic.host.assert_no_violation();
}

#[test]
fn settings_that_the_port_lacks_are_refused() {
    for (profile, input, cause) in [
        (Cx4, ptys(false).set(0x28, 1 << 20), "lacks link modes"),
        (Cx5, ptys(false).set(0x24, 1 << 9), "lacks link modes"),
        (Cx6dx, ptys(false), "exactly one of"),
        (Cx4, pplm(true), "has no register"),
        (Cx5, pplm(false).set(0x24, 2 << 12), "FEC override"),
        (Cx5, mcia(0x50, 0, 1).set(0x10, 0), "has no module 0"),
        (Cx5, mcia(0x50, 0, 49), "do not fit"),
        (Cx5, mcia(0x50, 250, 7), "do not fit"),
    ] {
        let mut host = Host::running(profile, 0);
        assert_eq!(host.call(input, 0x50)[0], BAD_PARAMETER, "{cause}");
        host.assert_violation(cause);
    }
}

#[test]
fn a_module_answers_until_it_is_pulled() {
    let mut nic = Nic::new(Cx4);
    let reply = nic.host.run_with(mcia(0x50, 40, 12), 0x50);
    assert_eq!((reply[0x13], &reply[0x20..0x2c]), (0, &b"SFP28-25G-SR"[..]));
    nic.host.model.fault(Fault::Module(false));
    assert_eq!(nic.host.run_with(mcia(0x50, 40, 12), 0x50)[0x13], 3);
    assert_eq!(word(&nic.host.run_with(ptys(true), 0x50), 0x34), 0);
    nic.host.assert_no_violation();
}

#[test]
fn pause_frames_count_as_such_and_as_good_frames() {
    let mut nic = Nic::new(Cx5);
    nic.host.model.fault(Fault::PauseFrames {
        received: 3,
        sent: 5,
    });
    let reply = nic.host.run_with(register(PPCNT, true, 0x100), 0x110);
    let counters = [0x88, 0x90, 0x08, 0x00, 0x28].map(|at| word(&reply, 0x1c + at));
    assert_eq!(counters, [3, 5, 3, 5, 3 * 64]);
}
