//! Captures what the driver logs on this thread: the names of its commands, and its warnings.

use std::cell::RefCell;
use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};

#[derive(Default)]
pub struct DriverLog {
    /// The device and the name of each command, in order.
    commands: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

thread_local! {
    pub static DRIVER_LOG: RefCell<DriverLog> = RefCell::default();
}

impl DriverLog {
    /// The name of the `nth` command that was sent to `device`.
    pub fn command(&self, device: &str, nth: usize) -> Option<String> {
        let mut own = self.commands.iter().filter(|command| command.0 == device);
        own.nth(nth).map(|command| command.1.clone())
    }

    /// Records a command from a line of the trace, which has `device: NAME input` and later
    /// `device: NAME reply output`.
    fn trace(&mut self, line: &str) -> Option<()> {
        let (device, rest) = line.split_once(": ")?;
        let (name, rest) = rest.split_once(' ')?;
        if !name.contains(char::is_lowercase) && !rest.starts_with("reply") {
            self.commands.push((device.into(), name.into()));
        }
        Some(())
    }
}

struct Logger;

impl Log for Logger {
    /// The model logs a trace too, which is left out.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("mlx_pmd::")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        DRIVER_LOG.with_borrow_mut(|driver_log| match record.level() {
            Level::Error | Level::Warn => driver_log.warnings.push(record.args().to_string()),
            Level::Debug => {
                // Only the start of the line is needed. Formatting stops when the buffer is full.
                let mut start = [0; 56];
                _ = start.as_mut_slice().write_fmt(*record.args());
                driver_log.trace(&String::from_utf8_lossy(&start));
            }
            _ => {}
        });
    }

    fn flush(&self) {}
}

/// Installs the logger, unless an earlier test has.
pub fn install() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
