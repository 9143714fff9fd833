//! Streams the frames of a pcap or pcapng file.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use byteorder::{BigEndian, LittleEndian};
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::blocks::{ENHANCED_PACKET_BLOCK, PACKET_BLOCK, SIMPLE_PACKET_BLOCK};
use pcap_file::pcapng::{Block, PcapNgReader};
use pcap_file::{DataLink, Endianness, PcapError};

use super::{CaptureError, Problem};

const PCAP_HEADER_LEN: u64 = 24;

/// The readers fill as much of an 8 MB buffer as one read gives them. Short reads keep the rest
/// untouched, so a long capture takes no more memory than a short one.
const READ_LEN: usize = 64 * 1024;

/// A capture to replay. Timestamps are ignored: frames arrive as fast as the port takes them.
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
    PcapNg(PcapNgReader<Source>),
}

/// What a file says about a frame, besides its bytes.
struct Record {
    link: DataLink,
    original_len: u32,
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
        // Asked before opening, which would block on a pipe.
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
            0x0a0d_0d0a => PcapNgReader::new(source(0)).map(Format::PcapNg),
            0x1f8b_0800..=0x1f8b_08ff => return Err(Problem::Compressed),
            _ => return Err(Problem::NotACapture),
        };
        let format = format.map_err(|error| explain(error, 0))?;
        if let Format::Pcap(reader) = &format {
            require_ethernet(reader.header().datalink)?;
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
            Format::PcapNg(reader) => next_pcapng(reader, &mut self.frame),
        };
        let Some(record) = record.map_err(|error| explain(error, self.frames))? else {
            return Ok(false);
        };
        require_ethernet(record.link)?;
        self.frames += 1;
        self.cut += u64::from(self.frame.len() < record.original_len as usize);
        Ok(true)
    }
}

fn next_pcap(
    reader: &mut PcapReader<Source>,
    frame: &mut Vec<u8>,
) -> Result<Option<Record>, PcapError> {
    let link = reader.header().datalink;
    // The checked call would refuse every frame that was longer than the file's snap length.
    let Some(packet) = reader.next_raw_packet().transpose()? else {
        return Ok(None);
    };
    frame.extend_from_slice(&packet.data);
    Ok(Some(Record {
        link,
        original_len: packet.orig_len,
    }))
}

fn next_pcapng(
    reader: &mut PcapNgReader<Source>,
    frame: &mut Vec<u8>,
) -> Result<Option<Record>, PcapError> {
    loop {
        let endianness = reader.section().endianness;
        let Some(raw) = reader.next_raw_block().transpose()? else {
            return Ok(None);
        };
        if ![ENHANCED_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, PACKET_BLOCK].contains(&raw.type_) {
            continue;
        }
        let block = match endianness {
            Endianness::Big => raw.try_into_block::<BigEndian>()?,
            Endianness::Little => raw.try_into_block::<LittleEndian>()?,
        };
        let (id, original_len, data, padded) = match block {
            Block::EnhancedPacket(b) => (b.interface_id, b.original_len, b.data, false),
            Block::Packet(b) => (b.interface_id.into(), b.original_len, b.data, false),
            Block::SimplePacket(b) => (0, b.original_len, b.data, true),
            _ => continue,
        };
        frame.extend_from_slice(&data);
        let interface = reader.interfaces().get(id as usize);
        let interface = interface.ok_or(PcapError::InvalidInterfaceId(id))?;
        if padded {
            // A simple block does not say where the frame ends and the padding begins.
            frame.truncate(original_len as usize);
            if interface.snaplen != 0 {
                frame.truncate(interface.snaplen as usize);
            }
        }
        return Ok(Some(Record {
            link: interface.linktype,
            original_len,
        }));
    }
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
