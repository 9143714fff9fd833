//! Presents one model as a vfio-user device. This handles only PCI, so it is the same for every
//! card family.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Thread;

use mlx_pmd_model::Model;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{
    DmaMapFlags, DmaUnmapFlags, Error, IrqInfo, Server, ServerBackend, ServerRegion, SparseArea,
};

use crate::model_server::interrupts::Interrupts;
use crate::model_server::memory::GuestMemory;

const CONFIG_SIZE: u64 = 4096;
const CONFIG_COMMAND: usize = 4;
/// QEMU's flag for unmapping everything. The crate gives that name to the next bit.
const UNMAP_ALL: u32 = 1 << 1;

/// The state of a connection, shared between its server thread and the main thread.
#[derive(Default)]
pub struct Connection {
    used: AtomicBool,
    error: Mutex<Option<String>>,
}

impl Connection {
    /// Whether a client has asked anything of the function.
    pub fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// The first thing that went wrong between client and server.
    pub fn error(&self) -> Option<String> {
        self.error
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn fail(&self, model: &Model, error: impl Display) {
        let mut first = self.error.lock().unwrap_or_else(PoisonError::into_inner);
        first.get_or_insert_with(|| {
            log::warn!("{}: {error}", model.name());
            error.to_string()
        });
    }
}

/// Answers one client's requests. A request never returns an error, because the vfio-user crate
/// would send errno 0, which QEMU takes for success. Failures are recorded in the [`Connection`]
/// instead.
pub struct Backend {
    model: Model,
    memory: GuestMemory,
    interrupts: Interrupts,
    connection: Arc<Connection>,
    /// The thread that steps every model.
    stepper: Thread,
}

impl Backend {
    pub fn new(model: &Model, connection: Arc<Connection>, stepper: Thread) -> Backend {
        Backend {
            model: model.clone(),
            memory: GuestMemory::attach(model),
            interrupts: Interrupts::attach(model),
            connection,
            stepper,
        }
    }

    /// Serves one client until it goes.
    pub fn serve(mut self, listener: OwnedFd) {
        let irqs = (0..VFIO_PCI_NUM_IRQS)
            .map(|index| self.irq(index))
            .collect();
        // The server only borrows these descriptors.
        let files: Vec<_> = (0..VFIO_PCI_NUM_REGIONS)
            .map(|index| self.file(index))
            .collect();
        let regions = (0..)
            .zip(&files)
            .map(|(index, file)| self.region(index, file.as_ref()));
        let server = Server::from_owned_fd(listener, true, irqs, regions.collect());
        match server.run(&mut self) {
            Err(error) if !is_hangup(&error) => self.fail(error),
            _ => {}
        }
        // The guest has gone, so bus mastering is turned off. Other functions may still be running.
        // SAFETY: clearing the command register only ends DMA.
        unsafe { self.model.config_write(CONFIG_COMMAND, &[0]) };
    }

    fn irq(&self, index: u32) -> IrqInfo {
        let (flags, count) = match index {
            VFIO_PCI_MSIX_IRQ_INDEX => (VFIO_IRQ_INFO_EVENTFD, self.model.vectors().into()),
            // Never raised, but QEMU warns of a PCI Express function without it.
            VFIO_PCI_ERR_IRQ_INDEX => (VFIO_IRQ_INFO_EVENTFD, 1),
            _ => (0, 0),
        };
        IrqInfo {
            index,
            flags,
            count,
        }
    }

    /// The file behind a BAR that is plain memory.
    fn file(&self, index: u32) -> Option<File> {
        // SAFETY: only the guest writes it, and `self.memory` makes no reference to what DMA can reach.
        unsafe { self.model.bar_file(index as u8) }.unwrap_or_else(|error| {
            self.fail(format_args!("cannot share BAR {index}: {error}"));
            None
        })
    }

    /// The client maps a BAR that has a file. Others are trapped whole, because Linux shares
    /// doorbell pages between queues.
    fn region(&self, index: u32, file: Option<&File>) -> ServerRegion {
        let size = match index {
            VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE,
            _ => self.model.bar_size(index as u8),
        };
        let trapped = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
        let flags = match (size, file) {
            (0, _) => 0,
            (_, None) => trapped,
            (_, Some(_)) => trapped | VFIO_REGION_INFO_FLAG_MMAP,
        };
        let area = vfio_region_sparse_mmap_area { offset: 0, size };
        ServerRegion {
            region_info: vfio_region_info {
                argsz: size_of::<vfio_region_info>() as u32,
                flags,
                index,
                size,
                ..Default::default()
            },
            sparse_areas: file.map(|_| SparseArea { area }).into_iter().collect(),
            mmap_fd: file.map(File::as_raw_fd),
        }
    }

    fn mark_used(&self) {
        self.connection.used.store(true, Ordering::Relaxed);
    }

    fn fail(&self, error: impl Display) {
        self.connection.fail(&self.model, error);
    }

    /// Steps the model at once, so that a register write takes effect before its reply. The main
    /// thread is woken if there is more to do.
    fn step(&self) {
        if self.model.step() {
            self.stepper.unpark();
        }
    }
}

/// Whether the client went away in mid-request, as a killed QEMU does.
fn is_hangup(error: &Error) -> bool {
    match error {
        Error::ReceiveWithFd(error) => error.errno() == libc::ECONNRESET,
        Error::StreamWrite(error) => {
            matches!(
                error.kind(),
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            )
        }
        _ => false,
    }
}

impl ServerBackend for Backend {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.mark_used();
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => self.model.config_read(offset as usize, data),
            bar => self.model.bar_read(bar as u8, offset, data),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.mark_used();
        if region == VFIO_PCI_CONFIG_REGION_INDEX {
            // SAFETY: as for a BAR, below.
            unsafe { self.model.config_write(offset as usize, data) };
        } else {
            if self.memory.is_unshared() {
                self.fail(
                    "the guest's memory is not shared; give QEMU -machine memory-backend=ram \
                     -object memory-backend-memfd,id=ram,size=SIZE,share=on",
                );
            }
            // SAFETY: DMA reaches only the guest's memory, to which `self.memory` makes no reference.
            unsafe { self.model.bar_write(region as u8, offset, data) };
        }
        self.step();
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        iova: u64,
        len: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        self.mark_used();
        let writable = flags.contains(DmaMapFlags::WRITE);
        if let Err(error) = self.memory.map(iova, len, file, offset, writable) {
            self.fail(format_args!(
                "cannot map {len:#x} bytes at {iova:#x}: {error}"
            ));
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, iova: u64, len: u64) -> io::Result<()> {
        let result = match flags.bits() & (UNMAP_ALL | DmaUnmapFlags::UNMAP_ALL.bits()) {
            0 => self.memory.unmap(iova, len),
            _ => self.memory.unmap_all(),
        };
        if let Err(error) = result {
            self.fail(format_args!(
                "cannot unmap {len:#x} bytes at {iova:#x}: {error}"
            ));
        }
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.mark_used();
        self.model.reset();
        self.step();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        events: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        let vectors = start as usize..start as usize + count as usize;
        if count == 0 {
            self.interrupts.disable();
        } else if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0
            && !self.interrupts.connect(vectors.clone(), events)
        {
            self.fail(format_args!("there are no MSI-X vectors {vectors:?}"));
        }
        Ok(())
    }
}
