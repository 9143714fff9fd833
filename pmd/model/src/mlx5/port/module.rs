//! The optical module in the port's cage: PMLP and MCIA.
//!
//! A port of 25 Gb/s has an SFP28 (SFF-8472), a faster one a QSFP28 (SFF-8636). Both are made up.

use crate::mlx5::caps::Caps;
use crate::mlx5::command::{CommandResult, ensure};
use crate::mlx5::layout::{mcia, pmlp};

/// The module number. It is not zero, to catch a driver that does not read it from PMLP.
const MODULE: u32 = 1;
/// The module's I2C addresses. Only an SFP has the second, for its diagnostics.
const IDENTITY: u32 = 0x50;
const DIAGNOSTICS: u32 = 0x51;
/// Values of MCIA's status.
const NOT_CONNECTED: u32 = 3;
const I2C_ERROR: u32 = 9;

const VENDOR: &[u8; 16] = b"MLX-PMD MODEL   ";
const SERIAL_AND_DATE: &[u8; 24] = b"MODEL0000001    240101  ";
/// The monitored values: 35.5 °C in units of 1/256 °C, 3.3 V in units of 100 µV, 7 mA in units of 2
/// µA, and 0.8 mW and 0.7 mW in units of 0.1 µW.
const TEMPERATURE: u16 = 0x2380;
const VOLTAGE: u16 = 33_000;
const BIAS: u16 = 3500;
const SENT_POWER: u16 = 8000;
const RECEIVED_POWER: u16 = 7000;
/// Each set of limits has the high and low alarm, and then the high and low warning.
const TEMPERATURE_LIMITS: [u16; 4] = [80 << 8, 0xf600, 70 << 8, 0];
const VOLTAGE_LIMITS: [u16; 4] = [36_000, 30_000, 35_000, 31_000];
const BIAS_LIMITS: [u16; 4] = [6000, 1000, 5500, 1500];
const POWER_LIMITS: [u16; 4] = [21_000, 500, 17_000, 1000];

/// The EEPROM at one I2C address: the lower page, then the selected upper page.
struct Memory([u8; 256]);

impl Memory {
    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
    }

    fn put_words(&mut self, at: usize, words: &[u16]) {
        for (index, word) in words.iter().enumerate() {
            self.put(at + 2 * index, &word.to_be_bytes());
        }
    }

    /// Stores the check code of a range right after it.
    fn store_check_code(&mut self, range: std::ops::Range<usize>) {
        let end = range.end;
        self.0[end] = self.0[range]
            .iter()
            .fold(0, |sum, &byte| byte.wrapping_add(sum));
    }
}

fn sfp(address: u32, page: u32, rx_power: u16) -> Option<Memory> {
    let mut memory = Memory([0; 256]);
    match (address, page) {
        (IDENTITY, 0) => {
            // This is an SFP with an LC connector, and 64B/66B encoding at the rate in byte 66.
            memory.put(0, &[0x03, 0x04, 0x07]);
            memory.put(11, &[0x06, 0xff]);
            memory.put(20, VENDOR);
            // The compliance code is 25GBASE-SR.
            memory.put(36, &[0x02]);
            memory.put(40, b"SFP28-25G-SR    A1  ");
            memory.put_words(60, &[850]);
            memory.put(66, &[103]);
            memory.put(68, SERIAL_AND_DATE);
            // It has calibrated diagnostics with average power and alarms, as in revision 12.
            memory.put(92, &[0x68, 0x80, 0x08]);
            memory.store_check_code(0..63);
            memory.store_check_code(64..95);
        }
        (DIAGNOSTICS, 0) => {
            let limits = [
                TEMPERATURE_LIMITS,
                VOLTAGE_LIMITS,
                BIAS_LIMITS,
                POWER_LIMITS,
                POWER_LIMITS,
            ];
            memory.put_words(0, limits.as_flattened());
            memory.store_check_code(0..95);
            memory.put_words(96, &[TEMPERATURE, VOLTAGE, BIAS, SENT_POWER, rx_power]);
        }
        _ => return None,
    }
    Some(memory)
}

fn qsfp(address: u32, page: u32, rx_power: u16) -> Option<Memory> {
    let mut memory = Memory([0; 256]);
    // This is a QSFP28 of revision 2.5, with paged memory.
    memory.put(0, &[0x11, 0x07]);
    memory.put_words(22, &[TEMPERATURE, 0, VOLTAGE]);
    memory.put_words(
        34,
        [[rx_power; 4], [BIAS; 4], [SENT_POWER; 4]].as_flattened(),
    );
    match (address, page) {
        (IDENTITY, 0) => {
            // It has an MPO connector. The compliance code is in byte 192, and the rate in byte
            // 222.
            memory.put(128, &[0x11, 0x8c, 0x0c, 0x80]);
            memory.put(139, &[0x05, 0xff]);
            memory.put(148, VENDOR);
            memory.put(168, b"QSFP28-100G-SR4 A1");
            // The wavelength is 850 nm, in units of 0.05 nm.
            memory.put_words(186, &[17_000]);
            // The compliance code is 100GBASE-SR4.
            memory.put(192, &[0x02]);
            memory.put(196, SERIAL_AND_DATE);
            // It measures temperature, voltage, and average power in both directions.
            memory.put(220, &[0x3c, 0, 103]);
            memory.store_check_code(128..191);
            memory.store_check_code(192..223);
        }
        (IDENTITY, 1 | 2) => {}
        (IDENTITY, 3) => {
            memory.put_words(128, &TEMPERATURE_LIMITS);
            memory.put_words(144, &VOLTAGE_LIMITS);
            memory.put_words(
                176,
                [POWER_LIMITS, BIAS_LIMITS, POWER_LIMITS].as_flattened(),
            );
        }
        _ => return None,
    }
    Some(memory)
}

pub fn read_pmlp(reply: &mut [u8], caps: &Caps) -> CommandResult {
    let width = if caps.has_sfp() { 1 } else { 4 };
    pmlp::width.set(reply, width);
    for lane in 0..width {
        pmlp::module.at(4 * lane as usize).set(reply, MODULE);
        pmlp::tx_lane.at(4 * lane as usize).set(reply, lane);
    }
    Ok(())
}

pub fn read_mcia(reply: &mut [u8], caps: &Caps, carrier: bool, has_module: bool) -> CommandResult {
    let module = mcia::module.get(reply);
    ensure!(
        module == MODULE,
        BadParameter,
        "the port has no module {module}"
    );
    let start = mcia::device_address.get(reply) as usize;
    let len = mcia::size.get(reply) as usize;
    ensure!(
        len <= mcia::dwords.bytes(reply).len() && start + len <= 256,
        BadParameter,
        "{len} bytes at {start} do not fit the register or the page"
    );
    let read = if caps.has_sfp() { sfp } else { qsfp };
    let rx_power = if carrier { RECEIVED_POWER } else { 0 };
    match read(
        mcia::i2c_device_address.get(reply),
        mcia::page_number.get(reply),
        rx_power,
    ) {
        _ if !has_module => mcia::status.set(reply, NOT_CONNECTED),
        None => mcia::status.set(reply, I2C_ERROR),
        Some(memory) => {
            mcia::dwords.bytes_mut(reply)[..len].copy_from_slice(&memory.0[start..][..len])
        }
    }
    Ok(())
}
