//! The initialization segment: the registers at the start of BAR 0, `mlx5_init_seg` in Linux.
//!
//! A driver reads the firmware version, the health counter and the clocks here, and tells firmware
//! where the command queue is.

use super::caps::Caps;
use super::clock::{Clock, TimestampFormat};
use super::command::DISABLE_HCA;
use super::command_queue::{CommandQueue, LOG_SLOTS, LOG_STRIDE};
use super::hca::Hca;
use super::health;
use super::layout::{TIMEOUT_SECONDS, general};
use crate::device::Host;
use crate::layout::be32;

/// The size of the init segment and the MSI-X structures. The UARs come after them.
pub const SIZE: u64 = 0x4000;

const FIRMWARE_REVISION: u64 = 0x00;
const INTERFACE_REVISION: u64 = 0x04;
const QUEUE_ADDRESS_HIGH: u64 = 0x10;
const QUEUE_ADDRESS_LOW: u64 = 0x14;
const COMMAND_DOORBELL: u64 = 0x18;
const INITIALIZING: u64 = 0x1fc;
const COMMAND_TIMEOUT: u64 = 0xff8;
const INIT_TIMEOUT: u64 = 0xffc;
const TIMER_HIGH: u64 = 0x1000;
const TIMER_LOW: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;
const REAL_TIME_HIGH: u64 = 0x1040;
const REAL_TIME_LOW: u64 = 0x1044;

const COMMAND_INTERFACE: u32 = 5;

/// Values of the interface state, in bits 10:8 of the low address word.
const FULL_DRIVER: u32 = 0;
const DISABLED: u32 = 1;
const SOFTWARE_RESET: u32 = 7;
const COMMAND_TIMEOUT_VALUE: u32 = TIMEOUT_SECONDS | 60;
const INIT_TIMEOUT_VALUE: u32 = 2000;

#[derive(Default)]
pub struct InitSegment {
    /// Clear while firmware initializes, which takes one step after a reset and one after it is
    /// given a command queue.
    ready: bool,
    /// The high word of the command queue's address. It takes effect when the low word is written.
    address_high: Option<u32>,
    health_counter: u32,
}

/// A reset of the whole function, which a driver asks for by writing the interface state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    /// The last step of a fast teardown.
    InterfaceDisabled,
    Software,
}

impl InitSegment {
    /// Advances the health counter by one step. Returns whether firmware has just become ready.
    pub fn tick(&mut self) -> bool {
        self.health_counter = self.health_counter.wrapping_add(1);
        !std::mem::replace(&mut self.ready, true)
    }

    /// Reads the 32-bit register at an aligned offset.
    pub fn read_register(
        &mut self,
        host: &Host,
        offset: u64,
        caps: &Caps,
        hca: &Hca,
        commands: &CommandQueue,
        clock: &Clock,
    ) -> u32 {
        let [major, minor, patch] = caps.card.firmware;
        let address = commands.address.unwrap_or_default();
        let real_time = caps.has_real_time();
        // Linux checks the interface state only from the end of ENABLE_HCA to the start of
        // DISABLE_HCA, because firmware may report it as disabled at any other time.
        let enabled = hca.is_enabled() && !commands.is_busy_with(DISABLE_HCA);
        let interface_state = if enabled { FULL_DRIVER } else { DISABLED };
        match offset {
            FIRMWARE_REVISION => minor << 16 | major,
            INTERFACE_REVISION => COMMAND_INTERFACE << 16 | patch,
            QUEUE_ADDRESS_HIGH => self.address_high.unwrap_or((address >> 32) as u32),
            QUEUE_ADDRESS_LOW => {
                address as u32 | interface_state << 8 | LOG_SLOTS << 4 | LOG_STRIDE
            }
            INITIALIZING => u32::from(!self.ready) << 31,
            _ if health::BUFFER.contains(&offset) => {
                let error = host.faults.firmware_error;
                error.map_or(0, |error| health::read_word(error, offset))
            }
            COMMAND_TIMEOUT if caps.has(general::dtor) => COMMAND_TIMEOUT_VALUE,
            INIT_TIMEOUT if caps.has(general::dtor) => INIT_TIMEOUT_VALUE,
            TIMER_HIGH => (clock.read(TimestampFormat::FreeRunning, caps) >> 32) as u32,
            TIMER_LOW => clock.read(TimestampFormat::FreeRunning, caps) as u32,
            REAL_TIME_HIGH if real_time => {
                (clock.read(TimestampFormat::RealTime, caps) >> 32) as u32
            }
            REAL_TIME_LOW if real_time => clock.read(TimestampFormat::RealTime, caps) as u32,
            HEALTH_COUNTER => {
                self.health_counter = self
                    .health_counter
                    .wrapping_add((!host.faults.dead_firmware).into());
                self.health_counter & 0xff_ffff
            }
            _ => 0,
        }
    }

    /// Handles a write. Returns the reset that the write asks for, which the caller must carry out.
    pub fn write(
        &mut self,
        host: &mut Host,
        offset: u64,
        data: &[u8],
        hca: &Hca,
        commands: &mut CommandQueue,
    ) -> Result<Option<Reset>, String> {
        if data.len() != 4 {
            return Err(format!(
                "{} bytes were written at {offset:#x}; the init segment takes words",
                data.len()
            ));
        }
        let value = be32(data, 0);
        if !self.ready {
            return Err(format!(
                "register {offset:#x} was written while firmware was initializing"
            ));
        }
        match offset {
            QUEUE_ADDRESS_HIGH => self.address_high = Some(value),
            QUEUE_ADDRESS_LOW => return self.write_address_low(value, hca, commands),
            COMMAND_DOORBELL if !host.bus_master => {
                return Err("a command was rung with bus mastering off".into());
            }
            COMMAND_DOORBELL if commands.address.is_none() => {
                return Err("a command was rung without a command queue".into());
            }
            COMMAND_DOORBELL => commands.ring(value)?,
            _ => return Err(format!("register {offset:#x} is read-only")),
        }
        Ok(None)
    }

    fn write_address_low(
        &mut self,
        value: u32,
        hca: &Hca,
        commands: &mut CommandQueue,
    ) -> Result<Option<Reset>, String> {
        match value >> 8 & 0xf {
            FULL_DRIVER => {
                let high = self.address_high.take();
                let high = high.ok_or(
                    "the command queue's low address word was written before the high one",
                )?;
                if hca.is_enabled() || !commands.is_idle() {
                    return Err("the command queue was moved while firmware was using it".into());
                }
                if ![0, LOG_SLOTS << 4 | LOG_STRIDE].contains(&(value & 0xff)) {
                    return Err("the command queue is not aligned to 4 KiB".into());
                }
                commands.address = Some(u64::from(high) << 32 | u64::from(value & !0xfff));
                self.ready = false;
                Ok(None)
            }
            DISABLED => Ok(Some(Reset::InterfaceDisabled)),
            SOFTWARE_RESET => Ok(Some(Reset::Software)),
            other => Err(format!(
                "interface state {other} was written; is the command queue aligned to 4 KiB?"
            )),
        }
    }
}
