//! Keeping a forked child away from its parent's cards.
//!
//! A child has a copy of every value, and descriptors that still lead to the same devices. Before
//! `fork` returns to it, each [`Withheld`] descriptor is replaced by one that leads nowhere, and
//! each withheld mapping by zeroes of its own. Whatever the child then does stays in the child.
//!
//! It also has a copy of every lock, held perhaps by a thread that it lacks. So commands and
//! destructors ask their [`Process`] before they take one.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once};

use memmap2::{Advice, MmapRaw};

use crate::error::{Error, Result};
use crate::sync::lock;

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);
static ONLY_INHERITED: AtomicBool = AtomicBool::new(false);
static WITHHELD: Mutex<BTreeSet<Resource>> = Mutex::new(BTreeSet::new());

thread_local! {
    static FORKING: Cell<Option<MutexGuard<'static, BTreeSet<Resource>>>> = const { Cell::new(None) };
}

/// The process that created a value. By default, this one.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Default for Process {
    fn default() -> Process {
        watch();
        ONLY_INHERITED.store(false, Relaxed);
        Process(GENERATION.load(Relaxed))
    }
}

impl Process {
    /// Whether the value has come from an ancestor.
    pub fn is_other(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }

    pub fn check(self) -> Result<()> {
        if self.is_other() {
            let what = "a domain and its cards stay with the process that created the domain; \
                        create it after `fork`";
            return Err(Error::invalid(what));
        }
        Ok(())
    }
}

/// False in a forked child until it creates a domain of its own. A thread that does not exist in the
/// child may have held the logger's lock at the fork.
pub(crate) fn may_log() -> bool {
    !ONLY_INHERITED.load(Relaxed)
}

/// Has every `fork` call `before`, and then `in_parent` or `in_child`, on the forking thread.
pub(crate) fn around(before: Hook, in_parent: Hook, in_child: Hook) {
    // SAFETY: the call only notes three functions, which take no argument.
    let status = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    assert!(status == 0, "out of memory for a fork handler");
}

type Hook = extern "C" fn();

fn watch() {
    extern "C" fn before() {
        let _ = FORKING.try_with(|forking| forking.set(Some(lock(&WITHHELD))));
    }
    extern "C" fn in_parent() {
        let _ = FORKING.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        ONLY_INHERITED.store(true, Relaxed);
        if let Ok(Some(withheld)) = FORKING.try_with(Cell::take) {
            withheld.iter().for_each(Resource::replace);
        }
    }
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| around(before, in_parent, in_child));
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Descriptor(RawFd),
    Mapping { address: usize, len: usize },
}

impl Resource {
    /// Puts a stand-in at its number or address, which nothing else can then come to have.
    fn replace(&self) {
        match *self {
            // SAFETY: a `Withheld` owns the descriptor, which is open again before the child's only
            // thread goes on. It is closed first so that a number is free at any limit.
            Resource::Descriptor(fd) => unsafe {
                libc::close(fd);
                let nowhere = libc::eventfd(0, libc::EFD_CLOEXEC);
                if nowhere != fd {
                    libc::dup3(nowhere, fd, libc::O_CLOEXEC);
                    libc::close(nowhere);
                }
            },
            // SAFETY: this only fills addresses at which nothing is mapped.
            Resource::Mapping { address, len } => unsafe {
                let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
                let (rights, flags) = (
                    libc::PROT_READ | libc::PROT_WRITE,
                    private | libc::MAP_FIXED_NOREPLACE,
                );
                libc::mmap(address as *mut _, len, rights, flags, -1, 0);
            },
        }
    }
}

/// A descriptor or a mapping that a forked child does not get.
pub(crate) struct Withheld<T> {
    value: T,
    resource: Resource,
}

impl<T> Withheld<T> {
    fn new(value: T, resource: Resource) -> Withheld<T> {
        watch();
        lock(&WITHHELD).insert(resource);
        Withheld { value, resource }
    }
}

impl Withheld<File> {
    pub fn file(file: File) -> Withheld<File> {
        let resource = Resource::Descriptor(file.as_raw_fd());
        Withheld::new(file, resource)
    }
}

impl Withheld<MmapRaw> {
    /// Nor does a fork make its pages copy-on-write, which would part them from the pinned ones.
    pub fn mapping(map: MmapRaw) -> io::Result<Withheld<MmapRaw>> {
        map.advise(Advice::DontFork)?;
        let (address, len) = (map.as_ptr().addr(), map.len());
        Ok(Withheld::new(map, Resource::Mapping { address, len }))
    }
}

impl<T> Deref for Withheld<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Withheld<T> {
    fn drop(&mut self) {
        lock(&WITHHELD).remove(&self.resource);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A file stands for a VFIO device, with its configuration space and a BAR.
    #[test]
    fn a_child_reaches_a_device_neither_by_descriptor_nor_by_mapping() {
        let (device, other) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        device.write_all_at(&[7; 4096], 0).unwrap();
        let bar = Withheld::mapping(MmapRaw::map_raw(&device).unwrap()).unwrap();
        let device = Withheld::file(device);
        // SAFETY: the child makes only system calls and a store to the stand-in, and ends by `_exit`.
        let status = unsafe {
            let child = libc::fork();
            if child == 0 {
                bar.as_mut_ptr().write_volatile(1);
                let cut = device.write_at(&[2], 1).is_err() && other.write_at(&[3], 0).is_ok();
                libc::_exit((!cut).into());
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(status, 0);
        let mut bytes = [0; 2];
        device.read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(bytes, [7; 2]);
    }
}
