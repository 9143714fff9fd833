//! Capture files as the wire: frames arrive from one file and leave to another.

mod input;
mod output;
mod pcapng;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

pub use input::CaptureInput;
pub use output::CaptureOutput;

use super::Wire;

/// Why a capture cannot be read or written. It displays as one line that names the file.
#[derive(Debug, thiserror::Error)]
#[error("{label}{path:?}: {problem}")]
pub struct CaptureError {
    label: String,
    path: PathBuf,
    problem: Problem,
}

impl CaptureError {
    /// Makes the message name the model and the key that gave the file, such as `rx_pcap`.
    pub(crate) fn of_key(mut self, model: &str, key: &str) -> Self {
        self.label = format!("{model}: {key}=");
        self
    }
}

/// What a file says about a frame, besides its bytes.
struct Record {
    link: pcap_file::DataLink,
    /// The length on the wire, which includes the `fcs_len` bytes of the frame check sequence.
    original_len: usize,
    fcs_len: usize,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}")]
    Read(io::Error),
    #[error("cannot write: {0}")]
    Write(io::Error),
    #[error("not a regular file")]
    NotAFile,
    #[error("the file is empty")]
    Empty,
    #[error("not a pcap or pcapng file")]
    NotACapture,
    #[error("it is compressed; unpack it with gunzip")]
    Compressed,
    #[error("cut off after {frames} whole frames")]
    CutOff { frames: u64 },
    #[error("damaged after {frames} whole frames: {detail}")]
    Damaged { frames: u64, detail: String },
    #[error("link type {:?} ({}) is not Ethernet", .0, u32::from(*.0))]
    LinkType(pcap_file::DataLink),
    #[error("no frame to repeat")]
    NothingToRepeat,
}

impl Problem {
    fn at(self, path: &Path) -> CaptureError {
        CaptureError {
            label: "capture ".into(),
            path: path.to_owned(),
            problem: self,
        }
    }
}

/// A wire made of capture files. Arriving frames wait for the port, so none is lost.
#[derive(Debug)]
pub struct Capture {
    input: Option<CaptureInput>,
    output: Option<CaptureOutput>,
}

impl Capture {
    /// Without an input nothing arrives. Without an output, frames that leave are discarded.
    pub fn new(input: Option<CaptureInput>, output: Option<CaptureOutput>) -> Self {
        Self { input, output }
    }
}

impl Wire for Capture {
    fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        match &mut self.input {
            Some(input) => input.peek().map_err(io::Error::other),
            None => Ok(None),
        }
    }

    fn consume(&mut self) {
        if let Some(input) = &mut self.input {
            input.consume();
        }
    }

    fn waits(&self) -> bool {
        true
    }

    fn exhausted(&self) -> bool {
        self.input.as_ref().is_some_and(CaptureInput::exhausted)
    }

    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        match &mut self.output {
            Some(output) => output.write(frame).map_err(io::Error::other),
            None => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.output {
            Some(output) => output.flush().map_err(io::Error::other),
            None => Ok(()),
        }
    }
}
