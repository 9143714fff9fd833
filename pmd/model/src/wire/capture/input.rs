//! Streams the frames of a pcap or pcapng file.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pcap_file::pcap::PcapReader;
use pcap_file::{DataLink, PcapError};

use super::pcapng::PcapNg;
use super::{CaptureError, Problem, Record};

const PCAP_HEADER_LEN: u64 = 24;

/// The pcap reader fills as much of an 8 MB buffer as one read gives it. Short reads keep the rest
/// untouched, so a long capture takes no more memory than a short one.
const READ_LEN: usize = 64 * 1024;

/// A capture to replay. Timestamps are ignored: frames arrive as fast as the port takes them.
///
/// If the file says that its frames end in a frame check sequence (FCS), that is taken off.
pub struct CaptureInput {
    path: PathBuf,
    reader: Reader,
    /// Whether `reader.frame` has yet to be consumed.
    held: bool,
    /// Frames yet to be consumed, or `None` if the capture repeats.
    remaining: Option<u64>,
}

impl CaptureInput {
    /// Opens a capture that is replayed once.
    ///
    /// The file is first read to its end, so a fault anywhere in it is found before a frame is
    /// replayed. Frames cut by a snap length are replayed as captured, with a logged warning.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CaptureError> {
        let path = path.as_ref();
        Self::new(path, false).map_err(|problem| problem.at(path))
    }

    /// Like [`open`](Self::open), but the first frame follows the last for ever.
    pub fn repeating(path: impl AsRef<Path>) -> Result<Self, CaptureError> {
        let path = path.as_ref();
        Self::new(path, true).map_err(|problem| problem.at(path))
    }

    fn new(path: &Path, repeat: bool) -> Result<Self, Problem> {
        let mut check = Reader::open(path, false)?;
        while check.advance()? {}
        let Reader { frames, cut, .. } = check;
        if repeat && frames == 0 {
            return Err(Problem::NothingToRepeat);
        }
        if cut > 0 {
            log::warn!(
                "capture {path:?}: {cut} of {frames} frames were cut by a snap length, \
                 and are replayed as captured"
            );
        }
        Ok(Self {
            path: path.to_owned(),
            reader: Reader::open(path, repeat)?,
            held: false,
            remaining: (!repeat).then_some(frames),
        })
    }

    pub(super) fn peek(&mut self) -> Result<Option<&[u8]>, CaptureError> {
        if self.exhausted() {
            return Ok(None);
        }
        if !self.held {
            let found = self.reader.advance();
            if !found.map_err(|problem| problem.at(&self.path))? {
                // The file has shrunk since it was checked.
                let frames = self.reader.frames;
                return Err(Problem::CutOff { frames }.at(&self.path));
            }
            self.held = true;
        }
        Ok(Some(&self.reader.frame))
    }

    pub(super) fn consume(&mut self) {
        if std::mem::take(&mut self.held)
            && let Some(remaining) = &mut self.remaining
        {
            *remaining -= 1;
        }
    }

    pub(super) fn exhausted(&self) -> bool {
        self.remaining == Some(0)
    }
}

impl fmt::Debug for CaptureInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureInput")
            .field("path", &self.path)
            .field("remaining", &self.remaining)
            .finish_non_exhaustive()
    }
}

/// The bytes of a file, going back to `repeat_from` at its end.
struct Source {
    file: File,
    repeat_from: Option<u64>,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(READ_LEN);
        match (self.file.read(&mut buffer[..len])?, self.repeat_from) {
            (0, Some(offset)) => {
                self.file.seek(SeekFrom::Start(offset))?;
                self.file.read(&mut buffer[..len])
            }
            (read, _) => Ok(read),
        }
    }
}

enum Format {
    Pcap(PcapReader<Source>),
    PcapNg(PcapNg<BufReader<Source>>),
}

struct Reader {
    format: Format,
    frame: Vec<u8>,
    frames: u64,
    /// How many of `frames` were longer on the wire than in the file.
    cut: u64,
}

impl Reader {
    fn open(path: &Path, repeat: bool) -> Result<Self, Problem> {
        // Check the file's type before opening it, because opening a pipe would block.
        let metadata = fs::metadata(path).map_err(Problem::Read)?;
        if !metadata.is_file() {
            return Err(Problem::NotAFile);
        }
        let file = File::open(path).map_err(Problem::Read)?;
        let mut magic = [0; 4];
        if file.read_at(&mut magic, 0).map_err(Problem::Read)? == 0 {
            return Err(Problem::Empty);
        }
        let source = |offset| Source {
            file,
            repeat_from: repeat.then_some(offset),
        };
        let format = match u32::from_be_bytes(magic) {
            0xa1b2_c3d4 | 0xd4c3_b2a1 | 0xa1b2_3c4d | 0x4d3c_b2a1 => {
                PcapReader::new(source(PCAP_HEADER_LEN)).map(Format::Pcap)
            }
            // A pcapng file followed by itself is a valid file of more sections.
            0x0a0d_0d0a => Ok(Format::PcapNg(PcapNg::new(BufReader::new(source(0))))),
            0x1f8b_0800..=0x1f8b_08ff => return Err(Problem::Compressed),
            _ => return Err(Problem::NotACapture),
        };
        let format = format.map_err(|error| explain(error, 0))?;
        if let Format::Pcap(reader) = &format {
            require_ethernet(link_and_fcs_len(reader.header().datalink).0)?;
        }
        Ok(Self {
            format,
            frame: Vec::new(),
            frames: 0,
            cut: 0,
        })
    }

    /// Reads the next frame into `self.frame`. Returns false at the end of the file.
    fn advance(&mut self) -> Result<bool, Problem> {
        self.frame.clear();
        let record = match &mut self.format {
            Format::Pcap(reader) => next_pcap(reader, &mut self.frame),
            Format::PcapNg(reader) => reader.next_packet(&mut self.frame),
        };
        let Some(record) = record.map_err(|error| explain(error, self.frames))? else {
            return Ok(false);
        };
        require_ethernet(record.link)?;
        self.frames += 1;
        // A snap length may have cut off the FCS already, or a part of it.
        let len = (record.original_len.max(self.frame.len())).saturating_sub(record.fcs_len);
        self.frame.truncate(len);
        self.cut += u64::from(self.frame.len() < len);
        Ok(true)
    }
}

fn next_pcap(
    reader: &mut PcapReader<Source>,
    frame: &mut Vec<u8>,
) -> Result<Option<Record>, PcapError> {
    let (link, fcs_len) = link_and_fcs_len(reader.header().datalink);
    // The checked call would refuse every frame that was longer than the file's snap length.
    let Some(packet) = reader.next_raw_packet().transpose()? else {
        return Ok(None);
    };
    frame.extend_from_slice(&packet.data);
    Ok(Some(Record {
        link,
        original_len: packet.orig_len as usize,
        fcs_len,
    }))
}

/// Splits the last word of a pcap header into the link type and the bytes of each frame's FCS.
fn link_and_fcs_len(word: DataLink) -> (DataLink, usize) {
    // If bit 26 is set, the top four bits count the FCS in 16-bit words. Bit 27 is unused.
    const FCS_PRESENT: u32 = 1 << 26;
    let word = u32::from(word);
    let fcs_words = if word & FCS_PRESENT != 0 {
        word >> 28
    } else {
        0
    };
    ((word & (FCS_PRESENT - 1)).into(), 2 * fcs_words as usize)
}

fn require_ethernet(link: DataLink) -> Result<(), Problem> {
    match link {
        DataLink::ETHERNET => Ok(()),
        other => Err(Problem::LinkType(other)),
    }
}

fn explain(error: PcapError, frames: u64) -> Problem {
    match error {
        PcapError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => {
            Problem::CutOff { frames }
        }
        PcapError::IoError(error) => Problem::Read(error),
        other => Problem::Damaged {
            frames,
            detail: other.to_string(),
        },
    }
}
