//! Maps the guest's memory for one function's DMA, as far as the guest's IOMMU allows.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use memmap2::MmapRaw;
use mlx_pmd_model::{Iommu, Model};

pub struct GuestMemory {
    iommu: Iommu,
    /// The mapped files, by device, inode and length. Every DMA mapping comes with its own
    /// descriptor for one of a few files, so each file is mapped once, whole, and for as long as
    /// the process lives.
    files: HashMap<(u64, u64, u64), &'static MmapRaw>,
    /// Whether the client has announced memory without a file, as it does for ROMs and BARs.
    private: bool,
}

impl GuestMemory {
    pub fn attach(model: &Model) -> GuestMemory {
        let iommu = Iommu::unlimited();
        model.attach(&iommu);
        GuestMemory {
            iommu,
            files: HashMap::new(),
            private: false,
        }
    }

    /// Lets the function reach `len` bytes from `offset` in `file` as `iova`.
    pub fn map(
        &mut self,
        iova: u64,
        len: u64,
        file: Option<File>,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let Some(file) = file else {
            self.private = true;
            return Ok(());
        };
        let metadata = file.metadata()?;
        let whole = match self
            .files
            .entry((metadata.dev(), metadata.ino(), metadata.len()))
        {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(Box::leak(Box::new(MmapRaw::map_raw(&file)?))),
        };
        let inside = offset
            .checked_add(len)
            .is_some_and(|end| end <= whole.len() as u64);
        let host = NonNull::new(whole.as_mut_ptr().wrapping_add(offset as usize))
            .filter(|_| inside)
            .ok_or_else(|| io::Error::other("it lies outside its file"))?;
        // SAFETY: the bytes lie inside `whole`, which is never unmapped, and which this program
        // reaches only through the model's raw pointers.
        unsafe {
            match writable {
                true => self.iommu.map(iova, host, len as usize),
                false => self.iommu.map_read_only(iova, host, len as usize),
            }
        }
    }

    pub fn unmap(&self, iova: u64, len: u64) -> io::Result<()> {
        self.iommu.unmap(iova, len as usize)
    }

    pub fn unmap_all(&self) -> io::Result<()> {
        const HALF: u64 = 1 << 63;
        self.unmap(0, HALF).and(self.unmap(HALF, HALF))
    }

    /// Whether the client has memory, but shares none of it.
    pub fn is_unshared(&self) -> bool {
        self.private && self.files.is_empty()
    }
}
