//! Send doorbells that a driver in this process rings by a store to memory, and that each step
//! polls.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::device::{Device, Host};

/// It has a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Word(AtomicU64);

/// One send queue's way to a doorbell register: an 8-byte word in memory.
///
/// A word keeps only its last store, while a card sees every store. So queues that share a register
/// each have a word of their own.
pub struct MappedDoorbell(Arc<Word>);

impl MappedDoorbell {
    /// The word's address, which is valid for as long as this value or the model lives.
    pub fn as_ptr(&self) -> NonNull<u8> {
        NonNull::from(&self.0.0).cast()
    }
}

struct Doorbell {
    bar: u8,
    offset: u64,
    word: Arc<Word>,
    /// Whether stores to the word still reach the card.
    connected: bool,
}

/// Every word that a function has given out.
#[derive(Default)]
pub(crate) struct Doorbells(Vec<Doorbell>);

impl Doorbells {
    /// Gives out a word that nobody else has.
    pub fn map(&mut self, bar: u8, offset: u64) -> MappedDoorbell {
        let word = Arc::<Word>::default();
        let is_free = |it: &&mut Doorbell| {
            (it.bar, it.offset) == (bar, offset) && Arc::strong_count(&it.word) == 1
        };
        if let Some(free) = self.0.iter_mut().find(is_free) {
            free.word.0.store(0, Ordering::Relaxed);
            free.connected = true;
            return MappedDoorbell(free.word.clone());
        }
        self.0.push(Doorbell {
            bar,
            offset,
            word: word.clone(),
            connected: true,
        });
        MappedDoorbell(word)
    }

    /// The first word of a register, which a queue may be using.
    pub fn first(&mut self, bar: u8, offset: u64) -> MappedDoorbell {
        let known = (self.0.iter()).find(|it| (it.bar, it.offset) == (bar, offset));
        let known = known.map(|it| MappedDoorbell(it.word.clone()));
        known.unwrap_or_else(|| self.map(bar, offset))
    }

    /// Passes the doorbells that were rung to the device. This comes first in a step, because they
    /// were rung before any command that is now waiting.
    pub fn poll(&self, device: &mut dyn Device, host: &mut Host) -> bool {
        let mut busy = false;
        for doorbell in &self.0 {
            if doorbell.word.0.load(Ordering::Relaxed) != 0 && doorbell.connected {
                let value = doorbell.word.0.swap(0, Ordering::Acquire);
                device.write(host, doorbell.bar, doorbell.offset, &value.to_ne_bytes());
                busy = true;
            }
        }
        busy
    }

    /// Forgets the doorbells that no step has seen yet.
    pub fn discard(&self) {
        for doorbell in &self.0 {
            doorbell.word.0.store(0, Ordering::Relaxed);
        }
    }

    pub fn disconnect(&mut self) {
        self.0.iter_mut().for_each(|it| it.connected = false);
    }
}
