//! A TAP device as the wire: the kernel's network stack is on the far side.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use super::Wire;

/// The largest MTU of a TAP device, with an Ethernet header and two VLAN tags.
const LARGEST_FRAME: usize = 65_535 + 22;

/// A TAP device. As on a real link, frames do not wait for a port that is not ready.
#[derive(Debug)]
pub struct Tap {
    name: String,
    file: File,
    buffer: Vec<u8>,
    /// Length of the frame in `buffer`, if there is one.
    held: Option<usize>,
}

impl Tap {
    /// Whether the kernel would take `name` as it is. It reads `%` as a numbering pattern.
    pub(crate) fn is_valid_name(name: &str) -> bool {
        (1..libc::IFNAMSIZ).contains(&name.len())
            && !matches!(name, "." | "..")
            && name
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && !b"/:%".contains(&byte))
    }

    /// Attaches to the TAP device `name`, or creates one that lasts as long as this value.
    ///
    /// A new device is down and has no address.
    pub fn open(name: &str) -> io::Result<Self> {
        let file = attach(name).map_err(|error| describe(name, &error))?;
        Ok(Self {
            name: name.to_owned(),
            file,
            buffer: vec![0; LARGEST_FRAME],
            held: None,
        })
    }
}

#[allow(unsafe_code)]
fn attach(name: &str) -> io::Result<File> {
    if !Tap::is_valid_name(name) {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "not an interface name",
        ));
    }
    let file = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")
        .map_err(|error| io::Error::new(error.kind(), format!("/dev/net/tun: {error}")))?;

    // SAFETY: `ifreq` holds only integers and raw pointers, for which zero is a valid value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, and `request` outlives the call.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}

fn describe(name: &str, error: &io::Error) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM) => "needs CAP_NET_ADMIN, or a device made for this user".to_owned(),
        Some(libc::EINVAL) => "another kind of interface has that name".to_owned(),
        Some(libc::EBUSY) => "it is in use".to_owned(),
        Some(libc::EBADFD) => "it was deleted".to_owned(),
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("TAP device {name}: {cause}"))
}

impl Wire for Tap {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        if self.held.is_none() {
            match self.file.read(&mut self.buffer) {
                Ok(len) => self.held = Some(len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(describe(&self.name, &error)),
            }
        }
        Ok(self.held.map(|len| &self.buffer[..len]))
    }

    fn consume(&mut self) {
        self.held = None;
    }

    fn waits(&self) -> bool {
        false
    }

    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        match self.file.write(frame) {
            Ok(_) => Ok(()),
            // The interface is down or busy. The frame is lost, as it would be on a link.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EIO | libc::EAGAIN)) => Ok(()),
            Err(error) => Err(describe(&self.name, &error)),
        }
    }
}
