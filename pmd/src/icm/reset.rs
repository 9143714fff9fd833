//! Resets a card through its own reset register, as Linux does. The reset clears PCI configuration
//! space, so that is saved and restored.

use std::time::Duration;

use super::layout::{CONTROL_BAR, OWNERSHIP, RESET, SEMAPHORE};
use crate::bus::Function;
use crate::bus::config::{DEVICE_CONTROL, PCI_EXPRESS, PCI_X};
use crate::error::{Feature, Result};

const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(10);
/// The card must not be accessed for this long after the reset.
const RESET_DELAY: Duration = Duration::from_secs(1);
const RETURN_TIMEOUT: Duration = Duration::from_secs(10);

const HEADER: usize = 64;
const DEVICE_ID: usize = 0x02;
const COMMAND: usize = 0x04;
/// VFIO answers reads of the ids from a copy, so this is the first word that shows whether the card
/// is back.
const CLASS: usize = 0x0a;
/// In the PCI Express device control register. Zero stands for 128 bytes.
const PAYLOAD_SIZE: u16 = 0x00e0;
const READ_REQUEST_SIZE: u16 = 0x7000;
/// The PCI-X InfiniHost, whose reset register also resets a bridge that VFIO does not give us.
const BEHIND_A_BRIDGE: u16 = 0x5a44;

/// The two values to write to the device control register, given the one from before the reset.
///
/// The reset sets the maximum payload size to 128 bytes, and VFIO does not let us raise it. If the
/// host uses a larger one, read requests must be limited to 128 bytes so that their completions
/// fit. VFIO passes the read request size on only when it changes, so a different value is written
/// first.
fn device_control(before: u16) -> [u16; 2] {
    let after = match before & PAYLOAD_SIZE {
        0 => before,
        _ => before & !READ_REQUEST_SIZE,
    };
    [after ^ 0x1000, after]
}

/// Reads the configuration that a reset clears, except for the command register, as offsets and
/// bytes.
fn save(function: &(dyn Function + 'static)) -> Result<Vec<(usize, Vec<u8>)>> {
    let read = |offset: usize| {
        let mut bytes = vec![0; 4];
        (function.config_read(offset, &mut bytes)).map(|()| (offset, bytes))
    };
    let mut saved = Vec::from_iter(function.capability(PCI_X)?.map(read).transpose()?);
    if let Some(at) = function.capability(PCI_EXPRESS)? {
        let place = at + DEVICE_CONTROL;
        let values = device_control(function.config_word(place)?);
        saved.extend(values.map(|value| (place, value.to_le_bytes().to_vec())));
    }
    for offset in (0..HEADER).step_by(4).filter(|&offset| offset != COMMAND) {
        saved.push(read(offset)?);
    }
    Ok(saved)
}

/// Leaves the BARs on and bus mastering off, so that no queue of an earlier user can do DMA.
pub(super) fn reset(function: &(dyn Function + 'static), has_semaphore: bool) -> Result<()> {
    function.stop_dma();
    if function.config_word(DEVICE_ID)? == BEHIND_A_BRIDGE {
        if !function.reset()? {
            return Err(function.unsupported(
                Feature::Device,
                "VFIO cannot reset it, and its bridge is in the way",
            ));
        }
        function.pause(RESET_DELAY);
        return function.enable_bars();
    }
    function.enable_bars()?;
    let (command, saved) = (function.command()?, save(function)?);
    if has_semaphore {
        let taken = function.wait("taking the flash semaphore", SEMAPHORE_TIMEOUT, || {
            Ok((function.read(CONTROL_BAR, SEMAPHORE) == 0).then_some(()))
        });
        // Release the ownership on failure, or no other function could ever claim the card.
        taken.inspect_err(|_| function.write(CONTROL_BAR, OWNERSHIP, 0))?;
    }
    function.write(CONTROL_BAR, RESET, 1);
    function.pause(RESET_DELAY);
    function.wait("the reset", RETURN_TIMEOUT, || {
        Ok((function.config_word(CLASS)? != 0xffff).then_some(()))
    })?;
    // VFIO keeps the real BAR addresses from us, and restores them when the BARs are turned on.
    for (offset, bytes) in saved {
        function.config_write(offset, &bytes)?;
    }
    function.set_command(command)
}

#[cfg(test)]
mod tests {
    use super::device_control;

    #[test]
    fn reads_are_shortened_only_where_the_payload_size_is_lost() {
        assert_eq!(device_control(0x2810), [0x3810, 0x2810]);
        assert_eq!(device_control(0x5930), [0x1930, 0x0930]);
    }
}
