//! `--fail-above`: limits that decide the exit status.

use std::str::FromStr;

use mlx_pmd::model::units::{parse_amount, parse_time};

use super::distribution::{STATISTICS, Statistic};
use super::prober::Outcome;

#[derive(Clone, Debug)]
pub enum Threshold {
    Time(&'static str, Statistic, u64),
    Lost(u64),
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Threshold, String> {
        let (key, limit) = text.split_once('=').unwrap_or((text, ""));
        if key == "lost" {
            let limit = parse_amount(limit).ok_or("expected a number of probes, as in lost=0")?;
            return Ok(Threshold::Lost(limit));
        }
        let Some((name, statistic)) = STATISTICS.into_iter().find(|(name, _)| *name == key) else {
            let names = STATISTICS.map(|(name, _)| name).join(", ");
            return Err(format!("expected one of {names} or lost, as in p99=20us"));
        };
        let limit =
            parse_time(limit).ok_or(format!("expected a time with its unit, as in {name}=20us"))?;
        Ok(Threshold::Time(name, statistic, limit.as_nanos() as u64))
    }
}

impl Threshold {
    /// Says how the run went over the limit, if it did. There must be a sample.
    ///
    /// A lost probe ranks as slower than any limit: its reply may only have missed the run's end.
    pub fn breach(&self, outcome: &Outcome) -> Option<String> {
        let lost = outcome.lost();
        match *self {
            Threshold::Lost(limit) => {
                (lost > limit).then(|| format!("{lost} lost is above {limit}"))
            }
            Threshold::Time(name, statistic, limit) => {
                let time = outcome.stats.round_trips.get_with_lost(statistic, lost);
                if time.is_some_and(|time| time <= limit) {
                    return None;
                }
                let shown = time.map_or(String::new(), |time| {
                    format!(" of {} µs", time as f64 / 1e3)
                });
                let counted = match lost {
                    0 => String::new(),
                    _ => format!(", with {lost} lost ranked as the slowest"),
                };
                let allowed = limit as f64 / 1e3;
                Some(format!("{name}{shown} is above {allowed} µs{counted}"))
            }
        }
    }
}
