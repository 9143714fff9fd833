//! A distribution of times: an HdrHistogram, with the exact minimum, maximum and sum beside it.

use hdrhistogram::Histogram;
use serde_json::{Value, json};

/// Thirteen days, in nanoseconds.
const MAX_TIME: u64 = 1 << 50;
const DIGITS: u8 = 3;
/// A percentile is unreliable if fewer samples than this lie above it.
pub const TAIL_SAMPLES: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Min,
    Mean,
    /// The time that only one sample in this many exceeds. So 100 is the 99th percentile.
    Percentile(u64),
    Max,
}

pub const STATISTICS: [(&str, Statistic); 9] = [
    ("min", Statistic::Min),
    ("mean", Statistic::Mean),
    ("p50", Statistic::Percentile(2)),
    ("p90", Statistic::Percentile(10)),
    ("p99", Statistic::Percentile(100)),
    ("p99.9", Statistic::Percentile(1000)),
    ("p99.99", Statistic::Percentile(10_000)),
    ("p99.999", Statistic::Percentile(100_000)),
    ("max", Statistic::Max),
];

/// An empty histogram that never grows. Its pages are touched now, so that the timed loop takes no
/// page fault.
pub fn histogram() -> Histogram<u64> {
    let mut histogram = Histogram::new_with_max(MAX_TIME, DIGITS).expect("the bounds are fixed");
    std::hint::black_box(&mut histogram).reset();
    histogram
}

pub struct Distribution {
    pub histogram: Histogram<u64>,
    min: u64,
    max: u64,
    sum: u128,
}

impl Distribution {
    pub fn new() -> Distribution {
        Distribution {
            histogram: histogram(),
            min: u64::MAX,
            max: 0,
            sum: 0,
        }
    }

    #[inline]
    pub fn record(&mut self, time: u64) {
        self.histogram.saturating_record(time);
        (self.min, self.max) = (self.min.min(time), self.max.max(time));
        self.sum += u128::from(time);
    }

    pub fn samples(&self) -> u64 {
        self.histogram.len()
    }

    /// Limits a bucket's edge to the range of the times that were really seen. There must be a
    /// sample.
    pub fn clamp_to_observed(&self, time: u64) -> u64 {
        time.clamp(self.min, self.max)
    }

    /// In nanoseconds. There must be a sample.
    pub fn get(&self, statistic: Statistic) -> u64 {
        match statistic {
            Statistic::Min => self.min,
            Statistic::Mean => (self.sum / u128::from(self.samples())) as u64,
            Statistic::Percentile(one_in) => self.max_without_slowest(self.samples() / one_in),
            Statistic::Max => self.max,
        }
    }

    /// Like [`get`](Self::get), but as if there were `lost` more samples, each longer than any
    /// other. Returns `None` if the statistic depends on how long those were.
    pub fn get_with_lost(&self, statistic: Statistic, lost: u64) -> Option<u64> {
        match statistic {
            Statistic::Min => Some(self.min),
            Statistic::Mean | Statistic::Max => (lost == 0).then(|| self.get(statistic)),
            Statistic::Percentile(one_in) => {
                let tail = (self.samples() + lost) / one_in;
                Some(self.max_without_slowest(tail.checked_sub(lost)?))
            }
        }
    }

    /// The longest time once the `slowest` samples are left out. At least one must remain.
    fn max_without_slowest(&self, slowest: u64) -> u64 {
        // The rank is half a sample less, so that rounding cannot reach into the next sample.
        let rank = (self.samples() - slowest) as f64 - 0.5;
        self.clamp_to_observed(
            self.histogram
                .value_at_quantile(rank / self.samples() as f64),
        )
    }

    pub fn has_too_few_samples(&self, statistic: Statistic) -> bool {
        matches!(statistic, Statistic::Percentile(one_in) if self.samples() / one_in < TAIL_SAMPLES)
    }

    pub fn json(&self) -> Value {
        let values = STATISTICS.map(|(name, statistic)| (name, json!(self.get(statistic))));
        Value::from_iter(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_have_their_rank_and_the_extremes_are_exact() {
        let mut times = Distribution::new();
        (1..1000)
            .chain([123_456_789])
            .for_each(|time| times.record(time));
        let values = STATISTICS.map(|(_, statistic)| times.get(statistic));
        let max = 123_456_789;
        assert_eq!(values, [1, 123_956, 500, 900, 990, 999, max, max, max]);
        let too_few = STATISTICS
            .iter()
            .filter(|(_, statistic)| times.has_too_few_samples(*statistic));
        assert!(
            too_few
                .map(|(name, _)| *name)
                .eq(["p99.9", "p99.99", "p99.999"])
        );
    }

    #[test]
    fn lost_times_rank_last() {
        let mut times = Distribution::new();
        (1..=990).for_each(|time| times.record(time));
        let with = |lost| STATISTICS.map(|(_, statistic)| times.get_with_lost(statistic, lost));
        assert_eq!(with(0), STATISTICS.map(|(_, which)| Some(times.get(which))));
        assert_eq!(
            with(10)[..5],
            [Some(1), None, Some(500), Some(900), Some(990)]
        );
        assert_eq!(with(10)[5..], [None; 4]);
        assert_eq!(with(11)[3..5], [Some(901), None]);
    }
}
