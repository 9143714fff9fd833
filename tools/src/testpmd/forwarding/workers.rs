//! The forwarding threads, which are testpmd's forwarding lcores.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::cores;
use anyhow::{Result, anyhow};

use crate::testpmd::config::Config;
use crate::testpmd::stream::Stream;

/// Threads that own the streams and poll them, until halted or dropped.
pub struct Workers {
    halt: Arc<AtomicBool>,
    threads: Vec<JoinHandle<(Vec<Stream>, Result<()>)>>,
}

impl Workers {
    /// Shares all of `streams` among new threads. With `yielding`, an idle thread yields its core,
    /// so that the models' thread can run.
    pub fn spawn(streams: &mut Vec<Stream>, config: &Config, yielding: bool) -> Result<Self> {
        let mut workers = Self {
            halt: Arc::default(),
            threads: Vec::new(),
        };
        for (number, share) in config.streams_per_thread().enumerate() {
            let mut own: Vec<Stream> = streams.drain(..share).collect();
            let core = config.cores.as_ref().map(|cores| cores.workers()[number]);
            let halt = Arc::clone(&workers.halt);
            let thread = thread::Builder::new()
                .name(format!("forward-{number}"))
                .spawn(move || {
                    let result = work(&mut own, core, yielding, &halt);
                    (own, result)
                })
                .map_err(|error| anyhow!("cannot start a forwarding thread: {error}"))?;
            workers.threads.push(thread);
        }
        Ok(workers)
    }

    /// Whether a thread has ended by itself. [`halt`](Self::halt) tells why.
    pub fn failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Ends the threads and puts their streams back, in the old order.
    pub fn halt(&mut self, streams: &mut Vec<Stream>) -> Result<()> {
        self.halt.store(true, Ordering::Relaxed);
        let mut outcome = Ok(());
        for thread in self.threads.drain(..) {
            let (own, result) = thread
                .join()
                .unwrap_or_else(|_| (Vec::new(), Err(anyhow!("a forwarding thread panicked"))));
            streams.extend(own);
            outcome = outcome.and(result);
        }
        outcome
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Threads are left only when another error is already on its way to the user.
        let _ = self.halt(&mut Vec::new());
    }
}

fn work(
    streams: &mut [Stream],
    core: Option<usize>,
    yielding: bool,
    halt: &AtomicBool,
) -> Result<()> {
    core.map(cores::pin).transpose()?;
    while !halt.load(Ordering::Relaxed) {
        if !poll_all(streams)? && yielding {
            thread::yield_now();
        }
    }
    Ok(())
}

/// Polls each stream once. Returns whether any packet moved.
pub fn poll_all(streams: &mut [Stream]) -> Result<bool> {
    let mut moved = false;
    for stream in streams {
        moved |= stream.poll()?;
    }
    Ok(moved)
}
