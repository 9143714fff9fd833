//! Compares the health buffers of the model with those that real cards left.

use crate::{Fault, FirmwareError, Model, Profile, recorded};

#[test]
#[ignore = "needs MLX_PMD_REFERENCE_DATA"]
fn firmware_errors_leave_the_recorded_health_buffers() {
    use FirmwareError::*;
    let text = recorded::text("health-buffers.txt");
    let sections: Vec<_> = text.split("\n[").skip(1).collect();
    let errors = [Crashed, Internal, Unrecoverable, Overheated];
    assert_eq!(sections.len(), errors.len());
    for (section, error) in sections.into_iter().zip(errors) {
        let mut expected = [0; 0x40];
        for line in section.lines().filter(|line| line.starts_with("0x")) {
            let [offset, name, value] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}");
            };
            let (at, value) = (recorded::number(offset) - 0x200, recorded::number(value));
            let (len, value) = match name {
                "rfr" => (1, value << 7),
                "severity" => (1, value | 0x08),
                "irisc_index" | "synd" => (1, value),
                "ext_synd" => (2, value),
                _ => (4, value),
            };
            for (byte, bits) in expected[at as usize..]
                .iter_mut()
                .zip(&value.to_be_bytes()[8 - len..])
            {
                *byte |= bits;
            }
        }
        let model = Model::builder(Profile::Cx6dx).build();
        let read = |offset, len| {
            let mut bytes = vec![0; len];
            model.bar_read(0, offset, &mut bytes);
            bytes
        };
        model.fault(Fault::Firmware(error));
        assert_eq!(read(0x200, 0x40), expected, "{error:?}");
        let stopped = read(0x1010, 4) == read(0x1010, 4);
        // The source of the unrecoverable error says nothing of the counter.
        let title = section.lines().next().unwrap();
        assert_eq!(
            stopped,
            title.contains("counter stopped") || error == Unrecoverable
        );
        model.reset();
        assert_eq!(read(0x200, 0x40), [0; 0x40]);
    }
}
