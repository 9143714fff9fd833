//! The files of a run. They are checked before it, and written only once there is a result.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use mlx_pmd_tools::cli::usage;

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

fn cannot_write(path: &Path, error: std::io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}", path.display())
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, content).map_err(|error| cannot_write(path, error))
}

/// What tells an ordinary file from all others, whichever name leads to it.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let facts = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((facts.dev(), facts.ino()))
}

/// A file that was made only to see whether it can be.
struct Trial(PathBuf);

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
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
            let (rows, caveats) = hgrm::read(path)?;
            let mut label = path.display().to_string();
            if !caveats.is_empty() {
                label += &format!(" ({})", caveats.join(", "));
            }
            Ok(Curve { label, rows })
        };
        self.overlay.iter().map(read).collect()
    }

    /// Fails unless every output can be written and is a file of its own. It changes none.
    pub fn check<'a>(&self, tags: impl Iterator<Item = Option<&'a str>>) -> Result<()> {
        let percentiles = tags.filter_map(|tag| Some(("--hgrm", self.hgrm(tag)?)));
        let others = [
            ("--interval-log", &self.interval_log),
            ("--plot", &self.plot),
        ];
        let others = others
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path.clone()?)));
        let overlays = self
            .overlay
            .iter()
            .map(|path| ("--overlay", identity(path)));
        let (mut seen, mut trials): (Vec<_>, _) = (overlays.collect(), Vec::new());
        for (flag, path) in percentiles.chain(others) {
            let existed = path.exists();
            let opened = File::options().append(true).create(true).open(&path);
            opened.map_err(|error| cannot_write(&path, error))?;
            if !existed {
                trials.push(Trial(fs::canonicalize(&path)?));
            }
            let own = identity(&path);
            // A run may replace the one that it is compared with, which has been read by now.
            let clash = |&&(other, file): &&(&str, _)| {
                own.is_some() && file == own && (flag, other) != ("--hgrm", "--overlay")
            };
            if let Some((other, _)) = seen.iter().find(clash) {
                return Err(usage(format!(
                    "{flag} {} would overwrite the file of {other}",
                    path.display()
                )));
            }
            seen.push((flag, own));
        }
        Ok(())
    }
}
