//! A directory to run the tool in, and frames to give it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::time::Duration;

use etherparse::PacketBuilder;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapReader, PcapWriter};
use serde_json::Value;
use tempfile::TempDir;

pub const TESTPMD: &str = env!("CARGO_BIN_EXE_mlx-testpmd");
pub const CARDS: [&str; 7] = ["cx3", "cx4", "cx5", "cx6dx", "cx7", "cx8", "cx6dx,vf=1"];

pub const THROUGH: &str = "--vdev model0,rx_pcap=in,tx_pcap=out";

pub type Frame = Vec<u8>;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let header = PcapHeader {
            snaplen: 262_144,
            ..PcapHeader::default()
        };
        let file = BufWriter::new(File::create(self.path(name)).unwrap());
        let mut writer = PcapWriter::with_header(file, header).unwrap();
        for frame in frames {
            let frame = frame.as_ref();
            let packet = PcapPacket::new(Duration::ZERO, frame.len() as u32, frame);
            writer.write_packet(&packet).unwrap();
        }
    }

    pub fn read(&self, name: &str) -> impl Iterator<Item = Frame> + use<> {
        read_pcap(&self.path(name))
    }

    /// Asserts that the capture `name` holds exactly these frames, in this order.
    #[track_caller]
    pub fn assert_holds(&self, name: &str, expected: impl IntoIterator<Item = Frame>) {
        let mut found = self.read(name);
        for (number, frame) in expected.into_iter().enumerate() {
            assert_eq!(found.next(), Some(frame), "frame {number} of {name}");
        }
        assert_eq!(found.count(), 0, "extra frames in {name}");
    }

    /// The tool with the words of `line`, to be run in this directory.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(TESTPMD);
        command.current_dir(&self.0).args(line.split_whitespace());
        command
    }

    /// The same, started by a shell that has run `setup` first.
    pub fn command_after(&self, setup: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{setup}; exec "$0" "$@""#), TESTPMD]);
        command.current_dir(&self.0).args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The text of a run that has to succeed.
    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        String::from_utf8(succeeded(self.run(line)).stdout).unwrap()
    }

    /// The document of a run that has to succeed, which it does only without a violation.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        document(self.run(&format!("{line} --json")))
    }

    /// Runs `commands` as a command file that ends with `quit`. `line` must have its `--`.
    pub fn try_script(&self, line: &str, commands: &str) -> Output {
        std::fs::write(self.path("commands"), format!("{commands}\nquit\n")).unwrap();
        self.run(&format!("{line} --cmdline-file=commands"))
    }

    /// The text of such a run, which has to succeed.
    #[track_caller]
    pub fn script(&self, line: &str, commands: &str) -> String {
        String::from_utf8(succeeded(self.try_script(line, commands)).stdout).unwrap()
    }

    /// Pipes `commands` to the prompt. `line` must have its `--`.
    #[track_caller]
    pub fn typed(&self, line: &str, commands: &str) -> String {
        let mut command = self.command(&format!("{line} -i"));
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        (child.stdin.take().unwrap().write_all(commands.as_bytes())).unwrap();
        String::from_utf8(succeeded(child.wait_with_output().unwrap()).stdout).unwrap()
    }

    /// Starts a run that shows its statistics often. `line` must have its `--`.
    pub fn spawn(&self, line: &str) -> Running {
        let mut command = self.command(&format!("{line} --stats-period 0.02 --json"));
        let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let text = BufReader::new(child.stderr.take().unwrap());
        Running { child, text }
    }
}

#[track_caller]
fn succeeded(output: Output) -> Output {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}\n{stderr}", output.status);
    output
}

#[track_caller]
fn document(output: Output) -> Value {
    let document: Value = serde_json::from_slice(&succeeded(output).stdout).unwrap();
    assert_eq!(document["ok"], true);
    document
}

/// A run that goes on until it is stopped.
pub struct Running {
    child: Child,
    text: BufReader<ChildStderr>,
}

impl Running {
    /// Reads statistics until `port` has received `packets`.
    pub fn wait_for(&mut self, port: usize, packets: u64) {
        self.wait_until(port, "RX-packets:", packets);
    }

    /// Reads statistics until the figure after `label` in the block of `port` is at least `least`.
    pub fn wait_until(&mut self, port: usize, label: &str, least: u64) {
        let (mut ours, mut last) = (false, String::new());
        // About a minute's worth, so that a run that has jammed fails the test.
        for line in self.text.by_ref().lines().take(60_000) {
            last = line.unwrap();
            if last.contains("NIC statistics") {
                ours = last.contains(&format!("port {port} "));
            } else if ours && figure(&last, label).is_some_and(|found| found >= least) {
                return;
            }
        }
        panic!("port {port} never showed {label} {least}; the last line was: {last}");
    }

    /// The most memory that the run has held so far, in KiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()));
        figure(&status.unwrap(), "VmHWM:").unwrap()
    }

    pub fn stop(mut self, signal: libc::c_int) -> Value {
        send(&self.child, signal);
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.text.read_to_end(&mut stderr).unwrap();
        let pipe = self.child.stdout.as_mut().unwrap();
        pipe.read_to_end(&mut stdout).unwrap();
        document(Output {
            status: self.child.wait().unwrap(),
            stdout,
            stderr,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail, harmlessly, if the run has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Sends a signal to a child that has not been waited for.
#[allow(unsafe_code)]
pub fn send(child: &Child, signal: libc::c_int) {
    // SAFETY: `kill` takes no pointer, and the id is our child's until we have waited for it.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// The number after the first `label` in `text`.
pub fn figure(text: &str, label: &str) -> Option<u64> {
    let (_, rest) = text.split_once(label)?;
    rest.split_whitespace().next()?.parse().ok()
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

pub fn read_pcap(path: &Path) -> impl Iterator<Item = Frame> + use<> {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    std::iter::from_fn(move || Some(reader.next_raw_packet()?.unwrap().data.into_owned()))
}

/// A UDP frame of `len` bytes, whose addresses and payload follow from `number`.
pub fn frame(number: u32, len: usize) -> Frame {
    let [_, a, b, c] = number.to_be_bytes();
    let payload: Vec<u8> = (0..len - 42).map(|at| (at as u8 ^ b) ^ c).collect();
    let mut frame = Vec::with_capacity(len);
    PacketBuilder::ethernet2([6, 1, 1, a, b, c], [10, 2, 2, c, b, a])
        .ipv4([10, a, b, c], [192, 0, 2, 1], 64)
        .udp(1000, 2000)
        .write(&mut frame, &payload)
        .unwrap();
    frame
}

/// Distinct frames of every length from 42 to 1514 bytes, with runs of one short length between.
pub fn mixed(frames: u32) -> impl Iterator<Item = Frame> + Clone {
    (0..frames).map(|number| match number / 50 % 4 {
        0 => frame(number, 42 + number as usize * 7919 % 1473),
        1 => frame(number, 64),
        _ => frame(number, 42 + number as usize * 31 % 200),
    })
}

/// `frame` as it leaves in `io` mode.
pub fn padded(mut frame: Frame) -> Frame {
    frame.resize(frame.len().max(60), 0);
    frame
}

/// `frame` as it leaves in `macswap` mode.
pub fn swapped(frame: Frame) -> Frame {
    padded([&frame[6..12], &frame[..6], &frame[12..]].concat())
}

/// A directory whose capture `in` has that many [`mixed`] frames.
pub fn scratch_with(frames: u32) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in", mixed(frames));
    scratch
}

/// Asserts that `text` has these pieces, in this order.
#[track_caller]
pub fn assert_in_order(text: &str, pieces: &[&str]) {
    let mut rest = text;
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else {
            panic!("{piece:?} is not in its place in:\n{text}");
        };
        rest = after;
    }
}

/// TCP or UDP with `data` bytes and good checksums.
pub fn segment(v6: bool, tcp: bool, data: usize) -> Frame {
    let ethernet = PacketBuilder::ethernet2([6, 0, 0, 0, 0, 1], [6, 0, 0, 0, 0, 2]);
    let ip = match v6 {
        true => ethernet.ipv6([0x20; 16], [0x21; 16], 64),
        false => ethernet.ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64),
    };
    let (mut frame, data) = (
        Vec::new(),
        Vec::from_iter((0..data).map(|at| (at % 251) as u8)),
    );
    match tcp {
        true => ip.tcp(1000, 2000, 7, 512).ack(9).write(&mut frame, &data),
        false => ip.udp(1000, 2000).write(&mut frame, &data),
    }
    .unwrap();
    frame
}

/// A [`segment`] with every checksum wrong.
pub fn spoiled(v6: bool, tcp: bool, data: usize) -> Frame {
    let mut frame = segment(v6, tcp, data);
    frame[if v6 { 54 } else { 34 } + if tcp { 16 } else { 6 }] ^= 0x10;
    if !v6 {
        frame[24] ^= 0x10;
    }
    frame
}

/// Both versions of IP, with TCP and with UDP.
pub const KINDS: [(bool, bool); 4] = [(false, true), (false, false), (true, true), (true, false)];

/// UDP in IPv6 behind one extension header of type `kind`, with the checksum of a [`segment`].
pub fn extended(kind: u8, extension: &[u8]) -> Frame {
    let mut frame = segment(true, false, 16);
    frame.splice(54..54, extension.iter().copied());
    (frame[19], frame[20]) = (frame[19] + extension.len() as u8, kind);
    frame
}
