//! A hook that tells a model's work apart from that of the driver, on whose thread it runs.

use std::cell::Cell;

thread_local! {
    static HOOK: Cell<Option<fn(bool)>> = const { Cell::new(None) };
}

/// Calls `hook` with `true` whenever a model starts to work on this thread, and with `false` when
/// it stops. A benchmark uses it to leave out the time and memory that a real card would not take
/// from the host.
pub fn set_work_hook(hook: fn(bool)) {
    HOOK.set(Some(hook));
}

/// Calls the hook when it is made and when it is dropped. Of nested guards, only the outermost
/// does.
pub(crate) struct WorkGuard(Option<fn(bool)>);

impl WorkGuard {
    pub fn begin() -> WorkGuard {
        WorkGuard(HOOK.take().inspect(|hook| hook(true)))
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        if let Some(hook) = self.0 {
            hook(false);
            HOOK.set(self.0);
        }
    }
}
