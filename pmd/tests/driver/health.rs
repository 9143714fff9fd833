//! Firmware's own account of a failure reaches the application.

use std::time::Duration;

use mlx_pmd::model::{Fault, FirmwareError, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

/// The failures that stop firmware, each with its syndrome and extended syndrome.
const FATAL: [(FirmwareError, &str); 3] = [
    (
        FirmwareError::Crashed,
        "an internal error (syndrome 0x1, extended 0x8f7a)",
    ),
    (
        FirmwareError::Unrecoverable,
        "beyond recovery (syndrome 0x8, extended 0x3d)",
    ),
    (
        FirmwareError::Overheated,
        "a high temperature (syndrome 0x10, extended 0x0)",
    ),
];

#[test]
fn a_stopped_health_counter_comes_with_its_cause() {
    for (error, words) in FATAL {
        let rig = Rig::new(Profile::Cx6dx, &config(64));
        rig.model.fault(Fault::Firmware(error));
        let dead = (0..20).find_map(|_| {
            rig.model.wait(Duration::from_secs(1));
            rig.card.poll().err()
        });
        assert!(matches!(dead, Some(Error::Dead { .. })), "{dead:?}");
        assert_error_says(Err::<(), _>(dead.unwrap()), words);
    }
}

#[test]
fn a_command_that_times_out_comes_with_its_cause() {
    for (error, words) in FATAL {
        let rig = Rig::new(Profile::Cx6dx, &config(64));
        rig.model.fault(Fault::Firmware(error));
        assert_error_says(rig.port.link(), words);
        assert_error_says(rig.card.poll(), words);
    }
}

#[test]
fn a_syndrome_that_firmware_survives_is_kept_and_the_port_goes_on() {
    let mut rig = Rig::new(Profile::Cx5, &config(256));
    assert_eq!(rig.card.health_buffer(), None);
    rig.model.fault(Fault::Firmware(FirmwareError::Internal));
    rig.events();
    rig.assert_forwards();
    let buffer = rig.card.health_buffer().unwrap();
    assert_eq!(
        buffer.to_string(),
        "firmware reports an internal error (syndrome 0x1, extended 0x802b): severity 3, rfr 0, \
         irisc_index 9, assert_var 0x8040700 0x0 0x0 0x0 0x0 0x0, assert_exit_ptr 0x00aaf800, \
         assert_callra 0x00aaf70c, time 1634819758, fw_ver 0x102001ec, hw_id 0x20d"
    );
    rig.finish();
}
