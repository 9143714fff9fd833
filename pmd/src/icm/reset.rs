//! Resetting a card through its own register, as these cards have no function-level reset.

use std::time::Duration;

use super::layout::{CONTROL_BAR, RESET, SEMAPHORE};
use crate::bus::Function;
use crate::error::Result;

const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(10);
/// The card must be left alone for this long.
const SILENCE: Duration = Duration::from_secs(1);
const RETURN_TIMEOUT: Duration = Duration::from_secs(10);

const HEADER: usize = 64;
const COMMAND: usize = 0x04;
const CAPABILITY_LIST: usize = 0x34;
const PCI_X: u8 = 0x07;
const PCI_EXPRESS: u8 = 0x10;

/// The configuration that a reset loses, but for the command register: places and their bytes.
fn save(function: &dyn Function) -> Result<Vec<(usize, Vec<u8>)>> {
    let read = |offset: usize, len| {
        let mut bytes = vec![0; len];
        function
            .config_read(offset, &mut bytes)
            .map(|()| (offset, bytes))
    };
    let mut saved = Vec::new();
    let mut next = read(CAPABILITY_LIST, 1)?.1[0];
    // The list cannot be longer than this, whatever a card says.
    for _ in 0..48 {
        let at @ HEADER.. = usize::from(next & !3) else {
            break;
        };
        let (_, entry) = read(at, 2)?;
        match entry[0] {
            PCI_X => saved.push(read(at, 4)?),
            // The device's and the link's control register.
            PCI_EXPRESS => saved.extend([read(at + 0x08, 2)?, read(at + 0x10, 2)?]),
            _ => {}
        }
        next = entry[1];
    }
    for offset in (0..HEADER).step_by(4).filter(|&offset| offset != COMMAND) {
        saved.push(read(offset, 4)?);
    }
    Ok(saved)
}

/// Leaves the BARs on and bus mastering off, so that no queue of an earlier user can do DMA.
pub(super) fn reset(function: &(dyn Function + 'static), has_semaphore: bool) -> Result<()> {
    function.stop_dma();
    function.enable_bars()?;
    let saved = save(function)?;
    if has_semaphore {
        function.wait("taking the flash semaphore", SEMAPHORE_TIMEOUT, || {
            Ok((function.read(CONTROL_BAR, SEMAPHORE) == 0).then_some(()))
        })?;
    }
    function.write(CONTROL_BAR, RESET, 1);
    function.pause(SILENCE);
    function.wait("the reset", RETURN_TIMEOUT, || {
        let mut vendor = [0; 2];
        function.config_read(0, &mut vendor)?;
        Ok((vendor != [0xff; 2]).then_some(()))
    })?;
    // VFIO keeps the real BAR addresses from us, and restores them when the BARs are turned on.
    for (offset, bytes) in saved {
        function.config_write(offset, &bytes)?;
    }
    function.enable_bars()
}
