//! Writes frames to a pcap file, which is left alone until there is reason to write.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use byteorder::LittleEndian;
use pcap_file::pcap::{PcapHeader, PcapPacket};
use pcap_file::{Endianness, PcapError, TsResolution};

use super::{CaptureError, Problem};
use crate::wire::{OutputFile, OutputPath};

/// The snap length that tcpdump writes. No frame that a card sends is longer.
const SNAP_LEN: u32 = 262_144;
const RESOLUTION: TsResolution = TsResolution::MicroSecond;

/// A pcap file for the frames that leave a port.
///
/// The file is created only by the first frame or the first flush, and replaces an earlier one
/// only at a flush or when this value is dropped. So a program that gives up before it forwards, or
/// that fills the disk, leaves an earlier capture as it was.
#[derive(Debug)]
pub struct CaptureOutput {
    path: PathBuf,
    target: OutputPath,
    file: Option<BufWriter<OutputFile>>,
}

impl CaptureOutput {
    /// Checks that `path` could be written, without touching it. `-` is standard output.
    pub fn new(path: impl AsRef<Path>) -> Result<Self, CaptureError> {
        let path = path.as_ref();
        let target = OutputPath::new(path).map_err(|error| Problem::Write(error).at(path))?;
        Ok(Self {
            path: path.to_owned(),
            target,
            file: None,
        })
    }

    /// Whether writing here would change the file at `path`, by whatever name or link.
    pub fn overwrites(&self, path: &Path) -> bool {
        self.target.overwrites(path)
    }

    pub(super) fn write(&mut self, frame: &[u8]) -> Result<(), CaptureError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let packet = PcapPacket::new(now, frame.len() as u32, frame);
        self.with_file(|file| {
            let written = packet.write_to::<_, LittleEndian>(file, RESOLUTION, SNAP_LEN);
            written.map_err(into_io)?;
            // A reader such as tcpdump should show each frame when it leaves.
            if file.get_ref().is_pipe() {
                file.flush()?;
            }
            Ok(())
        })
    }

    pub(super) fn flush(&mut self) -> Result<(), CaptureError> {
        self.with_file(Write::flush)
    }

    fn with_file(
        &mut self,
        action: impl FnOnce(&mut BufWriter<OutputFile>) -> io::Result<()>,
    ) -> Result<(), CaptureError> {
        let result = match &mut self.file {
            Some(file) => action(file),
            None => create(&self.target).and_then(|file| action(self.file.insert(file))),
        };
        result.map_err(|error| Problem::Write(error).at(&self.path))
    }
}

impl Drop for CaptureOutput {
    fn drop(&mut self) {
        if let Some(file) = &mut self.file {
            // A caller that wants to see the error flushes first.
            let _ = file.flush();
        }
    }
}

fn create(target: &OutputPath) -> io::Result<BufWriter<OutputFile>> {
    let mut file = BufWriter::with_capacity(64 * 1024, target.create()?);
    let header = PcapHeader {
        snaplen: SNAP_LEN,
        ts_resolution: RESOLUTION,
        endianness: Endianness::Little,
        ..PcapHeader::default()
    };
    header.write_to(&mut file).map_err(into_io)?;
    Ok(file)
}

fn into_io(error: PcapError) -> io::Error {
    match error {
        PcapError::IoError(error) => error,
        other => io::Error::other(other),
    }
}
