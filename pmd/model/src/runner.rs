//! [`Runner`], a thread that steps models so that they behave like cards that work on their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::model::Model;

/// After this many idle rounds, the thread sleeps instead of yielding.
const IDLE_YIELDS: u32 = 200;
const IDLE_SLEEP: Duration = Duration::from_micros(100);

/// Steps models on a thread of its own until it is dropped.
#[derive(Debug)]
#[must_use = "the models stop when the runner is dropped"]
pub struct Runner {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Runner {
    /// Starts one thread for all of `models`.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    pub fn spawn(models: Vec<Model>) -> Runner {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = thread::spawn(move || {
            let mut idle = 0;
            while !stopped.load(Ordering::Relaxed) {
                let mut busy = false;
                for model in &models {
                    model.yield_to_waiters();
                    busy |= model.step();
                }
                if busy {
                    idle = 0;
                } else if idle < IDLE_YIELDS {
                    idle += 1;
                    thread::yield_now();
                } else {
                    thread::sleep(IDLE_SLEEP);
                }
            }
        });
        Runner {
            stop,
            thread: Some(thread),
            process: std::process::id(),
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // A forked child has no such thread to wait for.
        if self.process != std::process::id() {
            return std::mem::forget(self.thread.take());
        }
        self.stop.store(true, Ordering::Relaxed);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}
