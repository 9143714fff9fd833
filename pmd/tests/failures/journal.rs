//! What the driver logs on this thread: the names of its commands, and its warnings.

use std::cell::RefCell;
use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};

#[derive(Default)]
pub struct Journal {
    /// The device and the name of each.
    commands: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

thread_local! {
    pub static JOURNAL: RefCell<Journal> = RefCell::default();
}

impl Journal {
    pub fn command(&self, device: &str, nth: usize) -> Option<String> {
        let mut own = self.commands.iter().filter(|command| command.0 == device);
        own.nth(nth).map(|command| command.1.clone())
    }

    /// The trace has `device: NAME input`, and then `device: NAME reply output`.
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
    /// The model has a trace too.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("mlx_pmd::")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        JOURNAL.with_borrow_mut(|journal| match record.level() {
            Level::Error | Level::Warn => journal.warnings.push(record.args().to_string()),
            Level::Debug => {
                // Formatting ends, with an error, where the buffer does.
                let mut start = [0; 56];
                _ = start.as_mut_slice().write_fmt(*record.args());
                journal.trace(&String::from_utf8_lossy(&start));
            }
            _ => {}
        });
    }

    fn flush(&self) {}
}

pub fn install() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
