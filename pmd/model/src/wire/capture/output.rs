//! Writes frames to a pcap file, which is left alone until there is reason to write.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use byteorder::LittleEndian;
use pcap_file::pcap::{PcapHeader, PcapPacket};
use pcap_file::{Endianness, PcapError, TsResolution};

use super::{CaptureError, Problem};

/// The snap length that tcpdump writes. No frame that a card sends is longer.
const SNAP_LEN: u32 = 262_144;
const RESOLUTION: TsResolution = TsResolution::MicroSecond;

/// A pcap file for the frames that leave a port.
///
/// The file is created, or emptied, only by the first frame or the first flush. So a program
/// that gives up before it forwards leaves an earlier capture as it was.
#[derive(Debug)]
pub struct CaptureOutput {
    path: PathBuf,
    /// Where the file is or will be. If it is yet to be made, this has no symbolic link in it.
    target: PathBuf,
    file: Option<BufWriter<File>>,
}

impl CaptureOutput {
    /// Checks that `path` could be written, without touching it.
    pub fn new(path: impl AsRef<Path>) -> Result<Self, CaptureError> {
        let path = path.as_ref();
        let target = writable_target(path).map_err(|error| Problem::Write(error).at(path))?;
        Ok(Self {
            path: path.to_owned(),
            target,
            file: None,
        })
    }

    /// Whether writing here would change the file at `path`, by whatever name or link.
    pub fn overwrites(&self, path: &Path) -> bool {
        match (fs::metadata(&self.target), fs::metadata(path)) {
            // Any number of outputs may share `/dev/null`.
            (Ok(ours), _) if ours.file_type().is_char_device() => false,
            (Ok(ours), Ok(theirs)) => (ours.dev(), ours.ino()) == (theirs.dev(), theirs.ino()),
            _ => resolve(path).is_ok_and(|theirs| theirs == self.target),
        }
    }

    pub(super) fn write(&mut self, frame: &[u8]) -> Result<(), CaptureError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let packet = PcapPacket::new(now, frame.len() as u32, frame);
        self.with_file(|file| {
            let written = packet.write_to::<_, LittleEndian>(file, RESOLUTION, SNAP_LEN);
            written.map(drop).map_err(into_io)
        })
    }

    pub(super) fn flush(&mut self) -> Result<(), CaptureError> {
        self.with_file(Write::flush)
    }

    fn with_file(
        &mut self,
        action: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), CaptureError> {
        let result = match &mut self.file {
            Some(file) => action(file),
            None => create(&self.target).and_then(|file| action(self.file.insert(file))),
        };
        result.map_err(|error| Problem::Write(error).at(&self.path))
    }
}

fn create(path: &Path) -> io::Result<BufWriter<File>> {
    let mut file = BufWriter::with_capacity(64 * 1024, File::create(path)?);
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

fn writable_target(path: &Path) -> io::Result<PathBuf> {
    let target = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(_) => std::path::absolute(path)?,
        Err(_) => {
            let target = resolve(path)?;
            require_write_access(target.parent().unwrap_or(&target))?;
            return Ok(target);
        }
    };
    require_write_access(&target)?;
    Ok(target)
}

/// Like [`fs::canonicalize`], but the file itself may be missing, even behind a link.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let missing = match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        // Among the errors is a loop of links, so the recursion below ends.
        other => return other,
    };
    let path = std::path::absolute(path)?;
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(missing);
    };
    if path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(missing);
    }
    match fs::read_link(&path) {
        Ok(link) => resolve(&directory.join(link)),
        Err(_) => Ok(fs::canonicalize(directory)?.join(name)),
    }
}

#[allow(unsafe_code)]
fn require_write_access(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a NUL-terminated string that outlives the call, which only reads it.
    match unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::W_OK, libc::AT_EACCESS) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
