//! Memory on the card, which a driver may map and store into without the model seeing it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use memmap2::MmapRaw;

/// A shared file, so that another process can map it too. Untouched pages cost nothing.
pub struct CardMemory {
    file: File,
    map: MmapRaw,
}

impl CardMemory {
    pub fn new(size: u64) -> io::Result<CardMemory> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and the call touches no other memory.
        let fd = unsafe { libc::memfd_create(c"card memory".as_ptr(), flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor was just opened, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(size)?;
        // Whoever is given the file must not take pages from under the mapping.
        // SAFETY: the request takes a number.
        if unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let map = MmapRaw::map_raw(&file)?;
        Ok(CardMemory { file, map })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self) -> Option<NonNull<[u8]>> {
        let start = NonNull::new(self.map.as_mut_ptr())?;
        Some(NonNull::slice_from_raw_parts(start, self.map.len()))
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(data, offset)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        if offset.saturating_add(data.len() as u64) > self.map.len() as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.file.write_all_at(data, offset)
    }
}
