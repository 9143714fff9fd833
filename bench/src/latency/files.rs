//! The files of a run. They are checked before it, and written only once there is a result.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use mlx_pmd::model::Spec;
use mlx_pmd::model::wire::OutputPath;
use mlx_pmd_tools::cli::{reserve_if_stdout, usage, with_option, write_result};
use mlx_pmd_tools::devices::check_not_overwritten;

use super::hgrm;
use super::plot::Curve;
use crate::traffic::parse_duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct FileArgs {
    /// Write the percentiles in HdrHistogram's format, in µs. A sweep writes a file for each run
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,

    /// Write a histogram for each interval, in HdrHistogram's log format
    #[arg(long, value_name = "FILE")]
    pub interval_log: Option<PathBuf>,

    /// The length of an interval
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_duration, requires = "interval_log")]
    pub interval: u64,

    /// Draw the percentiles as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,

    /// Add the .hgrm file of an earlier run to the plot. May be repeated
    #[arg(long, value_name = "FILE", requires = "plot")]
    overlay: Vec<PathBuf>,
}

fn cannot_write(option: &str, path: &Path, error: io::Error) -> anyhow::Error {
    anyhow!("{option}: cannot write {}: {error}", path.display())
}

/// Writes the file of `option`. If that fails, an earlier file stays as it was.
pub fn write(option: &str, path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_result(path, content.as_ref()).map_err(|error| cannot_write(option, path, error))
}

impl FileArgs {
    /// Where the percentiles of a run go. Only the runs of a sweep have tags.
    pub fn hgrm(&self, tag: Option<&str>) -> Option<PathBuf> {
        let path = self.hgrm.as_ref()?;
        let (Some(tag), Some(stem)) = (tag, path.file_stem()) else {
            return Some(path.clone());
        };
        let mut name = stem.to_owned();
        name.push(format!("-{tag}."));
        name.push(path.extension().unwrap_or("hgrm".as_ref()));
        Some(path.with_file_name(name))
    }

    pub fn read_overlays(&self) -> Result<Vec<Curve>> {
        crate::traffic::check_length("--overlay", &self.overlay)?;
        let read = |path: &PathBuf| {
            let (rows, caveats) =
                hgrm::read(path).map_err(|error| with_option("--overlay", error))?;
            let mut label = path.display().to_string();
            if !caveats.is_empty() {
                label += &format!(" ({})", caveats.join(", "));
            }
            Ok(Curve { label, rows })
        };
        self.overlay.iter().map(read).collect()
    }

    /// Fails unless every output can be written and is a file of its own, which neither an overlay
    /// nor a capture of `models` is. It changes none.
    pub fn check<'a>(
        &self,
        tags: impl Iterator<Item = Option<&'a str>>,
        models: &[Spec],
    ) -> Result<()> {
        let mut in_use = Vec::new();
        for path in &self.overlay {
            check_not_overwritten(models, path, "the file of --overlay")?;
            in_use.push(("--overlay", path.clone()));
        }
        for (input, output) in models.iter().map(Spec::captures) {
            in_use.extend(input.map(|path| ("rx_pcap", path.to_owned())));
            in_use.extend(output.map(|path| ("tx_pcap", path.to_owned())));
        }
        let mut tags = tags.peekable();
        if matches!(tags.peek(), Some(Some(_)))
            && self.hgrm.as_deref().is_some_and(OutputPath::is_stdout)
        {
            return Err(usage(
                "--hgrm: a sweep writes a file for each run, so it cannot use standard output",
            ));
        }
        let percentiles = tags.filter_map(|tag| Some(("--hgrm", self.hgrm(tag)?)));
        let others = [
            ("--interval-log", &self.interval_log),
            ("--plot", &self.plot),
        ];
        let others = others
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path.clone()?)));
        for (flag, path) in percentiles.chain(others) {
            reserve_if_stdout(flag, &path)?;
            let output =
                OutputPath::new(&path).map_err(|error| cannot_write(flag, &path, error))?;
            // A run may replace the one that it is compared with, which has been read by now.
            let clash = |(other, file): &&(&str, PathBuf)| {
                output.overwrites(file) && (flag, *other) != ("--hgrm", "--overlay")
            };
            if let Some((other, _)) = in_use.iter().find(clash) {
                return Err(usage(format!(
                    "{flag} {} would overwrite the file of {other}",
                    path.display()
                )));
            }
            in_use.push((flag, path));
        }
        Ok(())
    }
}
