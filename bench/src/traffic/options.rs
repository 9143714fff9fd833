//! Parses and checks the option values that the traffic benchmarks share.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use mlx_pmd::PortConfig;
use mlx_pmd::model::units;
use mlx_pmd_tools::cli;

use super::environment::SECOND;

/// A week, which keeps every sum of nanoseconds far inside 64 bits.
const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_LIST_LEN: usize = 64;
const MAX_RATE: u64 = SECOND;

/// Parses seconds such as `0.5`, or a time with its unit such as `20ms`, into nanoseconds.
pub fn parse_duration(text: &str) -> Result<u64, &'static str> {
    units::parse_time(text)
        .or_else(|| cli::parse_seconds(text).ok())
        .filter(|time| !time.is_zero() && *time <= MAX_DURATION)
        .map(|time| time.as_nanos() as u64)
        .ok_or("expected a positive time up to a week: seconds, or with a unit as in 20ms")
}

pub fn parse_rate(text: &str) -> Result<u64, &'static str> {
    units::parse_amount(text)
        .filter(|rate| (1..=MAX_RATE).contains(rate))
        .ok_or("expected packets per second from 1 to 1G, such as 5000, 100k or 1.5M")
}

/// A number of queue pairs that the library allows.
pub fn parse_queues(text: &str) -> Result<usize> {
    let (queues, mut config) = (text.parse()?, PortConfig::default());
    (config.rx_queues, config.tx_queues) = (queues, queues);
    config.validate()?;
    Ok(queues)
}

pub fn check_length<T>(flag: &str, values: &[T]) -> Result<()> {
    if values.len() > MAX_LIST_LEN {
        return Err(cli::usage(format!(
            "{flag} takes at most {MAX_LIST_LEN} values"
        )));
    }
    Ok(())
}

/// Refuses a sweep that is too long or lists a value twice.
pub fn check_distinct<T: PartialEq + Display>(flag: &str, values: &[T]) -> Result<()> {
    check_length(flag, values)?;
    match (0..values.len()).find(|&nth| values[..nth].contains(&values[nth])) {
        Some(nth) => Err(cli::usage(format!("{flag} lists {} twice", values[nth]))),
        None => Ok(()),
    }
}
