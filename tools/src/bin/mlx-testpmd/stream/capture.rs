//! Writes the packets that pass a port to a pcap file.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail, ensure};
use mlx_pmd::Packet;
use mlx_pmd::model::wire::{Capture, CaptureOutput, Wire};
use mlx_pmd_tools::cli::reserve_if_stdout;

use crate::config::Config;
use crate::forwarding::Recorders;

/// What to capture, and where to.
#[derive(Clone, Debug)]
pub struct Request {
    pub port: usize,
    pub received: bool,
    pub sent: bool,
    pub path: PathBuf,
}

impl Request {
    /// `side` is `rx`, `tx`, or anything else for both.
    pub fn new(port: usize, side: &str, path: impl Into<PathBuf>) -> Self {
        Self {
            port,
            received: side != "tx",
            sent: side != "rx",
            path: path.into(),
        }
    }
}

/// A file that any stream may write to. It is not touched before the first packet or flush.
pub struct Recorder {
    pub request: Request,
    /// With the number of packets in it.
    file: Mutex<(Capture, u64)>,
}

impl Recorder {
    /// Refuses a file that the run uses, by whatever name: one of `config`, `others` or `scripts`.
    pub fn new(
        request: Request,
        config: &Config,
        others: &Recorders,
        scripts: &[PathBuf],
    ) -> Result<Arc<Self>> {
        let port = config.port(request.port)?;
        ensure!(
            !others.contains_key(&port),
            "port {port} has a capture already"
        );
        let output = CaptureOutput::new(&request.path)?;
        let captures = others.values().map(|other| &other.request.path);
        let mut in_use = config.wire_files().chain(captures).chain(scripts);
        if let Some(path) = in_use.find(|path| output.overwrites(path)) {
            bail!("the capture would overwrite {path:?}, which this run uses");
        }
        reserve_if_stdout(&format!("the capture of port {port}"), &request.path)?;
        Ok(Arc::new(Self {
            request,
            file: Mutex::new((Capture::new(None, Some(output)), 0)),
        }))
    }

    pub fn record(&self, packets: &[Packet]) -> Result<()> {
        let (file, count) = &mut *self.lock();
        packets.iter().try_for_each(|packet| file.send(packet))?;
        *count += packets.len() as u64;
        Ok(())
    }

    /// Completes the file, and says what it holds.
    pub fn flush(&self) -> Result<String> {
        let (file, count) = &mut *self.lock();
        file.flush()?;
        let Request { port, path, .. } = &self.request;
        Ok(format!("Port {port}: {count} packets captured in {path:?}"))
    }

    fn lock(&self) -> MutexGuard<'_, (Capture, u64)> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
