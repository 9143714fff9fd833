//! A listening socket that removes its own file, and never anyone else's.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
    file: Option<(u64, u64)>,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Socket> {
        let listener = UnixListener::bind(path).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "it exists; remove it or choose another path".to_owned(),
                ErrorKind::NotFound => "its folder does not exist".to_owned(),
                ErrorKind::InvalidInput => "a socket's path has at most 107 bytes".to_owned(),
                _ => error.to_string(),
            };
            anyhow!("--socket: cannot listen on {}: {cause}", path.display())
        })?;
        Ok(Socket {
            listener,
            path: path.to_owned(),
            file: file_id(path),
        })
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.listener.try_clone().map(OwnedFd::from)
    }
}

fn file_id(path: &Path) -> Option<(u64, u64)> {
    let metadata = fs::symlink_metadata(path).ok()?;
    Some((metadata.dev(), metadata.ino()))
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.file.is_some()
            && file_id(&self.path) == self.file
            && let Err(error) = fs::remove_file(&self.path)
        {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}
