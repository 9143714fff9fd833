//! The interval log. The timed loop fills histograms, and the main thread encodes them.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::distribution::histogram;

const HISTOGRAMS: usize = 16;
const IN_MEMORY: &str = "writing to memory cannot fail";

struct Interval {
    histogram: Histogram<u64>,
    start: u64,
    end: u64,
}

/// The timed loop's end of the channel. Neither end ever blocks, so the timed loop never makes a
/// system call to wake the other.
pub struct Recorder {
    current: Interval,
    length: u64,
    filled: SyncSender<Interval>,
    emptied: Receiver<Interval>,
}

/// The main thread's end of the channel.
pub struct Collector {
    tag: Option<String>,
    filled: Receiver<Interval>,
    emptied: SyncSender<Interval>,
}

pub fn channel(length: u64, tag: Option<String>) -> (Recorder, Collector) {
    let interval = || Interval {
        histogram: histogram(),
        start: 0,
        end: 0,
    };
    let (filled, emptied) = (sync_channel(HISTOGRAMS), sync_channel(HISTOGRAMS));
    (1..HISTOGRAMS).for_each(|_| drop(emptied.0.try_send(interval())));
    let recorder = Recorder {
        current: interval(),
        length,
        filled: filled.0,
        emptied: emptied.1,
    };
    let collector = Collector {
        tag,
        filled: filled.1,
        emptied: emptied.0,
    };
    (recorder, collector)
}

impl Recorder {
    pub fn begin(&mut self, now: u64) {
        self.current.start = now;
    }

    pub fn record(&mut self, time: u64) {
        self.current.histogram.saturating_record(time);
    }

    /// Ends the interval if its time is up. If no empty histogram is ready, the interval goes on
    /// for longer.
    pub fn advance(&mut self, now: u64) {
        if now - self.current.start >= self.length
            && let Ok(mut other) = self.emptied.try_recv()
        {
            (self.current.end, other.start) = (now, now);
            std::mem::swap(&mut self.current, &mut other);
            // The channel has room for every histogram that there is.
            drop(self.filled.try_send(other));
        }
    }

    pub fn finish(mut self, now: u64) {
        self.current.end = now;
        drop(self.filled.try_send(self.current));
    }
}

/// A log in HdrHistogram's format, with values in nanoseconds and maxima in milliseconds.
pub struct Log {
    pub text: Vec<u8>,
    origin: u64,
}

impl Log {
    pub fn new(now: u64, comment: &str) -> Log {
        let (mut text, time) = (Vec::new(), SystemTime::now());
        IntervalLogWriterBuilder::new()
            .add_comment("[Histogram log format version 1.3]")
            .add_comment(comment)
            .with_start_time(time)
            .with_base_time(time)
            .begin_log_with(&mut text, &mut V2DeflateSerializer::new())
            .expect(IN_MEMORY);
        text.extend(b"\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n");
        Log { text, origin: now }
    }

    pub fn collect(&mut self, from: &Collector) {
        for mut interval in from.filled.try_iter() {
            let start = Duration::from_nanos(interval.start - self.origin);
            let length = Duration::from_nanos(interval.end - interval.start);
            let (mut line, tag) = (Vec::new(), from.tag.as_deref().and_then(Tag::new));
            IntervalLogWriterBuilder::new()
                .with_max_value_divisor(1e6)
                .begin_log_with(&mut line, &mut V2DeflateSerializer::new())
                .expect(IN_MEMORY)
                .write_histogram(&interval.histogram, start, length, tag)
                .expect(IN_MEMORY);
            // Each new writer starts by stating its divisor, which is the format's usual one.
            let lines = line.split_inclusive(|&byte| byte == b'\n');
            self.text
                .extend(lines.filter(|line| !line.starts_with(b"#")).flatten());
            interval.histogram.reset();
            drop(from.emptied.try_send(interval));
        }
    }
}
