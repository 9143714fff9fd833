//! The files that captures and the tools' results are written to, including pipes.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use tempfile::TempPath;

const STDOUT: &str = "/proc/self/fd/1";
/// How often a wait for a pipe's reader looks whether the program is ending.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// How long a program that is ending still waits for a reader that takes nothing.
const LAST_WAIT: Duration = Duration::from_millis(500);

static ENDING: AtomicBool = AtomicBool::new(false);

/// A place that can be written, and has not been touched. The path `-` is standard output.
#[derive(Debug)]
pub struct OutputPath(PathBuf);

impl OutputPath {
    /// Checks that `path` could be written.
    pub fn new(path: &Path) -> io::Result<Self> {
        if Self::is_stdout(path) {
            return Ok(Self(STDOUT.into()));
        }
        let (target, existing) = match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(_) => (std::path::absolute(path)?, true),
            Err(_) => (resolve(path)?, false),
        };
        let changed = target.parent().filter(|_| !existing).unwrap_or(&target);
        accessat(CWD, changed, Access::WRITE_OK, AtFlags::EACCESS)?;
        Ok(Self(target))
    }

    /// Whether `path` is `-`, or any name of the pipe or file that standard output leads to.
    pub fn is_stdout(path: &Path) -> bool {
        path == "-" || same_file(path, STDOUT.as_ref())
    }

    /// Whether writing here would change the file at `path`, by whatever name or link.
    pub fn overwrites(&self, path: &Path) -> bool {
        match self.0.exists() {
            true => same_file(&self.0, path),
            false => resolve(path).is_ok_and(|theirs| theirs == self.0),
        }
    }

    /// Opens the file. For a named pipe this waits until it has a reader.
    pub fn create(&self) -> io::Result<OutputFile> {
        if self.0 == Path::new(STDOUT) {
            // Opening it by name would fail for a socket, and would empty a file that `>>` gave.
            return OutputFile::duplicate(io::stdout().as_fd());
        }
        match fs::metadata(&self.0) {
            Ok(old) if old.file_type().is_fifo() => OutputFile::new(open_fifo(&self.0)?, None),
            Ok(old) if old.is_file() && old.len() > 0 => match self.create_beside(&old) {
                // The user may write this file, but may not add one to its folder.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => self.create_in_place(),
                result => result,
            },
            _ => self.create_in_place(),
        }
    }

    fn create_in_place(&self) -> io::Result<OutputFile> {
        OutputFile::new(File::create(&self.0)?, None)
    }

    fn create_beside(&self, old: &Metadata) -> io::Result<OutputFile> {
        // It is the file that is replaced, and not a symbolic link to it.
        let target = fs::canonicalize(&self.0)?;
        let folder = target.parent().expect("a regular file is in a folder");
        let mut builder = tempfile::Builder::new();
        let new = builder.prefix("mlx-").suffix(".part").tempfile_in(folder)?;
        let (file, temporary) = new.into_parts();
        // Only root can keep another user as the owner, and some file systems have no modes.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        let _ = file.set_permissions(old.permissions());
        OutputFile::new(file, Some((temporary, target)))
    }
}

/// An open output.
///
/// If it replaces an earlier file, it has a temporary name until the first [`flush`](Write::flush)
/// that succeeds. So a full disk leaves the earlier file as it was. If it is a pipe, a write waits
/// for the reader, until [`stop_waiting`](Self::stop_waiting) is called.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    is_pipe: bool,
    /// The temporary name, and the file to replace.
    replacement: Option<(TempPath, PathBuf)>,
    /// The first error. The output has a gap from then on, so every later call fails too.
    failure: Option<(ErrorKind, String)>,
}

impl OutputFile {
    fn new(file: File, replacement: Option<(TempPath, PathBuf)>) -> io::Result<Self> {
        let kind = file.metadata()?.file_type();
        Ok(Self {
            file,
            is_pipe: kind.is_fifo() || kind.is_socket(),
            replacement,
            failure: None,
        })
    }

    /// Writes to a descriptor that is already open, such as standard error.
    pub fn duplicate(descriptor: BorrowedFd<'_>) -> io::Result<Self> {
        Self::new(descriptor.try_clone_to_owned()?.into(), None)
    }

    /// Says that the program is ending. From now on, every output of this process fails if it is a
    /// pipe whose reader takes nothing for half a second. A signal handler may call this.
    pub fn stop_waiting() {
        ENDING.store(true, Relaxed);
    }

    /// Whether another program reads the bytes as they are written.
    pub(super) fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    fn unless_failed<T>(&mut self, call: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        if let Some((kind, text)) = &self.failure {
            return Err(io::Error::new(*kind, text.clone()));
        }
        call(self).inspect_err(|error| {
            if error.kind() != ErrorKind::Interrupted {
                self.failure = Some((error.kind(), error.to_string()));
                self.replacement = None;
            }
        })
    }

    fn write_to_pipe(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let period = Timespec::try_from(POLL_PERIOD).expect("the period is short");
        wait_for_reader(|| {
            let mut pipe = [PollFd::new(&self.file, PollFlags::OUT)];
            match poll(&mut pipe, Some(&period)) {
                Ok(0) | Err(Errno::INTR) => Ok(None),
                result => Ok(Some(result?)),
            }
        })?;
        // A pipe that polls as writable takes this much without blocking.
        self.file.write(&bytes[..bytes.len().min(libc::PIPE_BUF)])
    }

    fn replace(&mut self) -> io::Result<()> {
        let Some((temporary, target)) = self.replacement.take() else {
            return Ok(());
        };
        // A network file system may report a full disk only now.
        self.file.sync_data()?;
        match temporary.persist(&target) {
            // A file that is mounted on its own, as into a container, cannot be renamed over.
            Err(refused) if refused.error.kind() == ErrorKind::ResourceBusy => {
                self.file = File::create(&target)?;
                io::copy(&mut File::open(&refused.path)?, &mut self.file).map(drop)
            }
            result => result.map_err(|refused| refused.error),
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_failed(|output| match output.is_pipe {
            true => output.write_to_pipe(bytes),
            false => output.file.write(bytes),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_failed(Self::replace)
    }
}

/// Repeats `attempt`, which waits for a moment and returns `None` if the reader is not ready.
fn wait_for_reader<T>(mut attempt: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let mut ending_since = None;
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        if ENDING.load(Relaxed)
            && ending_since.get_or_insert_with(Instant::now).elapsed() > LAST_WAIT
        {
            return Err(io::Error::new(ErrorKind::TimedOut, "nobody reads the pipe"));
        }
    }
}

fn open_fifo(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    wait_for_reader(|| match options.open(path) {
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
            thread::sleep(POLL_PERIOD);
            Ok(None)
        }
        result => result.map(Some),
    })
}

fn same_file(one: &Path, other: &Path) -> bool {
    match (fs::metadata(one), fs::metadata(other)) {
        // Any number of outputs may share `/dev/null`.
        (Ok(one), Ok(other)) if !one.file_type().is_char_device() => {
            (one.dev(), one.ino()) == (other.dev(), other.ino())
        }
        _ => false,
    }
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
