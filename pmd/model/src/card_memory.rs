//! Memory on the card itself, such as Tavor's DDR. A driver may map it and write to it directly,
//! without the model seeing the access.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// Card memory, backed by a memfd so that another process can map it too. Pages that are never
/// touched take no memory.
pub struct CardMemory {
    file: File,
    map: MmapRaw,
}

impl CardMemory {
    pub fn new(size: u64) -> io::Result<CardMemory> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("card memory", flags)?);
        file.set_len(size)?;
        // The seal stops a process that is given the file from truncating it under our mapping.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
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
