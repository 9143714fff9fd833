//! Telling a model's work from that of the driver, on whose thread it runs.

use std::cell::Cell;

thread_local! {
    static WATCHER: Cell<Option<fn(bool)>> = const { Cell::new(None) };
}

/// Calls `watcher` with `true` whenever a model starts to work on this thread, and with `false`
/// when it stops. A benchmark uses it to leave out time and memory that would be a card's.
pub fn set_work_hook(watcher: fn(bool)) {
    WATCHER.set(Some(watcher));
}

/// Lasts as long as a piece of work. Only the outermost one is reported.
pub(crate) struct AtWork(Option<fn(bool)>);

impl AtWork {
    pub fn begin() -> AtWork {
        AtWork(WATCHER.take().inspect(|watcher| watcher(true)))
    }
}

impl Drop for AtWork {
    fn drop(&mut self) {
        if let Some(watcher) = self.0 {
            watcher(false);
            WATCHER.set(self.0);
        }
    }
}
