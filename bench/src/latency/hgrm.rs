//! Reads and writes HdrHistogram's percentile format (`.hgrm`), with values in microseconds.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::distribution::{Distribution, Statistic};

/// The words in a file's comment that mark its figures as a model's.
pub const ON_A_MODEL: &str = "on a software model";
const TICKS_PER_HALF: u32 = 5;
const MAX_FILE_LEN: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub microseconds: f64,
    pub quantile: f64,
    /// The samples up to this value.
    pub count: u64,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

pub fn rows(times: &Distribution) -> Vec<Row> {
    let mut count = 0;
    let steps = times.histogram.iter_quantiles(TICKS_PER_HALF).map(|step| {
        count += step.count_since_last_iteration();
        Row {
            microseconds: microseconds(times.clamp_to_observed(step.value_iterated_to())),
            quantile: step.quantile_iterated_to(),
            count,
        }
    });
    steps.collect()
}

pub fn write(times: &Distribution, comment: &str) -> String {
    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    for Row {
        microseconds,
        quantile,
        count,
    } in rows(times)
    {
        text += &format!("{microseconds:12.3} {quantile:2.12} {count:10}");
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text += "\n";
    }
    let histogram = &times.histogram;
    let [mean, max] = [Statistic::Mean, Statistic::Max].map(|which| microseconds(times.get(which)));
    let (deviation, total) = (histogram.stdev() / 1e3, times.samples());
    let buckets = usize::from(histogram.buckets());
    let sub_buckets = 2 * histogram.distinct_values() / (buckets + 1);
    text + &format!(
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n\
         #[Max     = {max:12.3}, Total count    = {total:12}]\n\
         #[Buckets = {buckets:12}, SubBuckets     = {sub_buckets:12}]\n\
         #{comment}\n"
    )
}

/// The warnings in a file's comments that its curve's label must repeat: that it was measured on a
/// model, and how many probes were lost or not sent.
fn caveats(text: &str) -> Vec<String> {
    // A copy from a web page may have no-break spaces.
    let text = text.replace('\u{a0}', " ");
    let comments = text
        .split(['\r', '\n'])
        .filter(|line| line.starts_with('#'));
    let parts = comments.flat_map(|line| line.split(", ")).map(str::trim);
    let missing = parts.filter(|part| {
        matches!(part.split_once(' '), Some((count, "lost" | "unsent")) if count.parse::<u64>().is_ok())
    });
    let model = text.contains(ON_A_MODEL).then_some("model");
    model.into_iter().chain(missing).map(Into::into).collect()
}

/// The rows of a file, and its caveats.
pub fn read(path: &Path) -> Result<(Vec<Row>, Vec<String>)> {
    let mut bytes = Vec::new();
    let mut read = || {
        File::open(path)?
            .take(MAX_FILE_LEN + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_LEN,
            "over 1 MiB is too long for an .hgrm file"
        );
        let text = String::from_utf8_lossy(&bytes);
        ensure!(!text.contains('\0'), "this is not UTF-8 text");
        Ok((parse(&text)?, caveats(&text)))
    };
    read().map_err(|error| anyhow!("{}: {error}", path.display()))
}

fn parse_row(line: &str) -> Option<Row> {
    let mut fields = line.split_whitespace();
    let row = Row {
        microseconds: fields.next()?.parse().ok()?,
        quantile: fields.next()?.parse().ok()?,
        count: fields.next()?.parse().ok()?,
    };
    let is_valid = (0.0..1e15).contains(&row.microseconds) && (0.0..=1.0).contains(&row.quantile);
    (is_valid && fields.count() <= 1).then_some(row)
}

fn parse(text: &str) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines.map(str::trim)) {
        if line.is_empty() || line.starts_with('#') || line.starts_with("Value") {
            continue;
        }
        let Some(row) = parse_row(line) else {
            let start: String = line.chars().take(60).collect();
            bail!(
                "line {number}: expected a value, a percentile from 0 to 1 and a count, not {start:?}"
            );
        };
        let rises = |last: &Row| {
            last.microseconds <= row.microseconds
                && last.quantile <= row.quantile
                && last.count <= row.count
        };
        ensure!(
            rows.last().is_none_or(rises),
            "line {number}: the figures fall; a file holds one distribution, in order"
        );
        rows.push(row);
    }
    match rows.last() {
        None => bail!("no percentiles in it; --hgrm writes such a file"),
        Some(last) if last.quantile < 1.0 => {
            bail!("cut off: it ends at percentile {}, not 1", last.quantile)
        }
        Some(_) => Ok(rows),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> String {
        let mut times = Distribution::new();
        (1..=1000).for_each(|time| times.record(time * 1000));
        write(&times, "a comment")
    }

    #[test]
    fn the_layout_is_hdrhistograms() {
        let text = sample();
        for part in [
            "       Value     Percentile TotalCount 1/(1-Percentile)\n\n       1.000 0.000000000000          1           1.00\n",
            "\n     500.223 0.500000000000        500           2.00\n",
            "\n    1000.000 1.000000000000       1000\n#[Mean    =      500.500, StdDeviation   =",
            "Total count    =         1000]\n#[Buckets =           41, SubBuckets     =         2048]\n",
        ] {
            assert!(text.contains(part), "{text}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let (text, rows) = (sample(), parse(&sample()).unwrap());
        assert_eq!(rows.last().unwrap().microseconds, 1000.0);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for saved in [&windows, &text.replace('\n', "\r"), text.trim_end()] {
            assert_eq!(parse(saved).unwrap(), rows);
        }
    }

    #[test]
    fn caveats_outlast_no_break_spaces() {
        let comment = format!("#64 bytes, 3 lost, {}", ON_A_MODEL);
        assert_eq!(
            caveats(&comment.replace(' ', "\u{a0}")),
            ["model", "3 lost"]
        );
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line() {
        for (text, cause) in [
            ("", "no percentiles"),
            ("# c\r\n\r\n1,5 0,5 1", "line 3: expected"),
            ("1 50 1", "line 1: expected"),
            ("NaN 1 1", "line 1: expected"),
            ("2 0.5 1\n1 1 2", "line 2: the figures fall"),
            ("1 0.5 1 2", "cut off"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
