//! The registers at the start of BAR 0, `mlx5_init_seg` in Linux.

use super::clock::Format;
use super::command_queue::{LOG_SLOTS, LOG_STRIDE};
use super::layout::general;
use super::opcodes::DISABLE_HCA;
use super::{Mlx5, caps, registers};
use crate::device::{Device, Host};
use crate::layout::be32;

/// The init segment and the MSI-X structures. UARs lie above.
pub const SIZE: u64 = 0x4000;

const FIRMWARE_REVISION: u64 = 0x00;
const INTERFACE_REVISION: u64 = 0x04;
const QUEUE_ADDRESS_HIGH: u64 = 0x10;
const QUEUE_ADDRESS_LOW: u64 = 0x14;
const COMMAND_DOORBELL: u64 = 0x18;
const INITIALIZING: u64 = 0x1fc;
const HEALTH_SYNDROME: u64 = 0x23c;
const COMMAND_TIMEOUT: u64 = 0xff8;
const INIT_TIMEOUT: u64 = 0xffc;
const TIMER_HIGH: u64 = 0x1000;
const TIMER_LOW: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;
const REAL_TIME_HIGH: u64 = 0x1040;
const REAL_TIME_LOW: u64 = 0x1044;

const COMMAND_INTERFACE: u32 = 5;
const FIRMWARE_INTERNAL_ERROR: u32 = 1;

/// Values of the interface state, in bits 10:8 of the low address word.
const FULL_DRIVER: u32 = 0;
const DISABLED: u32 = 1;
const SOFTWARE_RESET: u32 = 7;

#[derive(Default)]
pub struct InitSegment {
    /// Firmware takes one step to start, and one to take over a command queue.
    ready: bool,
    /// The high word, until the low word takes it.
    address_high: Option<u32>,
    health_counter: u32,
}

impl InitSegment {
    /// Firmware's heartbeat. Returns whether it has just become ready.
    pub fn tick(&mut self) -> bool {
        self.health_counter = self.health_counter.wrapping_add(1);
        !std::mem::replace(&mut self.ready, true)
    }
}

impl Mlx5 {
    pub(super) fn read_init_segment(&mut self, host: &mut Host, offset: u64, data: &mut [u8]) {
        let mut word = [0; 4];
        for (at, byte) in (offset..).zip(data) {
            if at == offset || at.is_multiple_of(4) {
                word = self.register(host, at & !3).to_be_bytes();
            }
            *byte = word[at as usize % 4];
        }
    }

    fn register(&mut self, host: &Host, offset: u64) -> u32 {
        let [major, minor, patch] = caps::card(self.options.profile).firmware;
        let address = self.commands.address.unwrap_or_default();
        let real_time = self.has_real_time();
        // Linux looks at it only from the end of ENABLE_HCA to the start of DISABLE_HCA, because
        // firmware may call the interface disabled at any other time.
        let enabled = self.hca.is_enabled() && !self.commands.is_busy_with(DISABLE_HCA);
        let interface_state = if enabled { FULL_DRIVER } else { DISABLED };
        let segment = &mut self.init_segment;
        match offset {
            FIRMWARE_REVISION => minor << 16 | major,
            INTERFACE_REVISION => COMMAND_INTERFACE << 16 | patch,
            QUEUE_ADDRESS_HIGH => segment.address_high.unwrap_or((address >> 32) as u32),
            QUEUE_ADDRESS_LOW => {
                address as u32 | interface_state << 8 | LOG_SLOTS << 4 | LOG_STRIDE
            }
            INITIALIZING => u32::from(!segment.ready) << 31,
            HEALTH_SYNDROME if host.faults.dead_firmware => FIRMWARE_INTERNAL_ERROR << 16,
            COMMAND_TIMEOUT if self.caps.has(general::dtor) => registers::COMMAND_TIMEOUT,
            INIT_TIMEOUT if self.caps.has(general::dtor) => registers::INIT_TIMEOUT,
            TIMER_HIGH => (self.read_clock(Format::FreeRunning) >> 32) as u32,
            TIMER_LOW => self.read_clock(Format::FreeRunning) as u32,
            REAL_TIME_HIGH if real_time => (self.read_clock(Format::RealTime) >> 32) as u32,
            REAL_TIME_LOW if real_time => self.read_clock(Format::RealTime) as u32,
            HEALTH_COUNTER => {
                segment.health_counter = segment
                    .health_counter
                    .wrapping_add((!host.faults.dead_firmware).into());
                segment.health_counter & 0xff_ffff
            }
            _ => 0,
        }
    }

    pub(super) fn write_init_segment(
        &mut self,
        host: &mut Host,
        offset: u64,
        data: &[u8],
    ) -> Result<(), String> {
        if data.len() != 4 {
            return Err(format!(
                "{} bytes were written at {offset:#x}; the init segment takes words",
                data.len()
            ));
        }
        let value = be32(data, 0);
        if !self.init_segment.ready {
            return Err(format!(
                "register {offset:#x} was written while firmware was initializing"
            ));
        }
        match offset {
            QUEUE_ADDRESS_HIGH => self.init_segment.address_high = Some(value),
            QUEUE_ADDRESS_LOW => return self.write_address_low(host, value),
            COMMAND_DOORBELL if !host.bus_master => {
                return Err("a command was rung with bus mastering off".into());
            }
            COMMAND_DOORBELL if self.commands.address.is_none() => {
                return Err("a command was rung without a command queue".into());
            }
            COMMAND_DOORBELL => return self.commands.ring(value),
            _ => return Err(format!("register {offset:#x} is read-only")),
        }
        Ok(())
    }

    fn write_address_low(&mut self, host: &mut Host, value: u32) -> Result<(), String> {
        match value >> 8 & 0xf {
            FULL_DRIVER => {
                let high = self.init_segment.address_high.take();
                let high = high.ok_or(
                    "the command queue's low address word was written before the high one",
                )?;
                if self.hca.is_enabled() || !self.commands.is_idle() {
                    return Err("the command queue was moved while firmware was using it".into());
                }
                if ![0, LOG_SLOTS << 4 | LOG_STRIDE].contains(&(value & 0xff)) {
                    return Err("the command queue is not aligned to 4 KiB".into());
                }
                self.commands.address = Some(u64::from(high) << 32 | u64::from(value & !0xfff));
                self.init_segment.ready = false;
                Ok(())
            }
            state @ (DISABLED | SOFTWARE_RESET) => {
                let orderly = state == SOFTWARE_RESET || self.hca.fast_teardown_prepared();
                self.reset();
                if state == SOFTWARE_RESET {
                    host.faults.dead_firmware = false;
                    host.report.counters.resets += 1;
                }
                orderly.then_some(()).ok_or_else(|| {
                    "the interface was disabled without preparing a fast teardown".into()
                })
            }
            other => Err(format!(
                "interface state {other} was written; is the command queue aligned to 4 KiB?"
            )),
        }
    }
}
