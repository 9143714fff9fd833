//! `--baseline`: compares the counts with those of an earlier run.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow};
use mlx_pmd_tools::bus_count::Row;
use serde_json::Value;

/// The counts are exact, so this only lets a harmless change of alignment pass.
const TOLERANCE: f64 = 1.01;
const MAX_FILE_LEN: u64 = 1 << 20;
const KEYS: [&str; 3] = ["frame", "burst", "queues"];
const COUNTS: [&str; 8] = [
    "tlps_to_host",
    "tlps_to_card",
    "bytes_to_host",
    "bytes_to_card",
    "dma_reads",
    "serial_reads",
    "iommu_pages",
    "iommu_pages_per_burst",
];

pub struct Baseline(Vec<Value>);

impl Baseline {
    pub fn read(path: &Path) -> Result<Baseline> {
        let problem =
            |cause: &dyn std::fmt::Display| anyhow!("--baseline {}: {cause}", path.display());
        let mut text = String::new();
        let len = File::open(path)
            .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_string(&mut text))
            .map_err(|error| problem(&error))?;
        if len as u64 > MAX_FILE_LEN {
            return Err(problem(&"it is larger than 1 MiB"));
        }
        let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| problem(&error))?;
        let is_whole = |row: &Value| KEYS.iter().chain(&COUNTS).all(|name| row[name].is_number());
        match document["rows"].as_array() {
            Some(rows) if rows.iter().all(is_whole) => Ok(Baseline(rows.clone())),
            _ => Err(problem(&"not the output of `mlx-bench bus --json`")),
        }
    }

    /// Returns a line for each count that has risen, and for each row that the baseline lacks.
    pub fn compare(&self, rows: &[Row]) -> Vec<String> {
        let mut problems = Vec::new();
        for row in rows {
            let (workload, now) = (row.workload, row.json());
            let matches = |old: &&Value| {
                KEYS.iter()
                    .all(|key| old[key].as_f64() == now[key].as_f64())
            };
            let Some(old) = self.0.iter().find(matches) else {
                problems.push(format!("the baseline has no row for {workload}"));
                continue;
            };
            for name in COUNTS {
                let (old, now) = (&old[name], &now[name]);
                if now.as_f64() > old.as_f64().map(|old| old * TOLERANCE) {
                    problems.push(format!(
                        "{workload}: {name} is {now}, over 1% more than the baseline's {old}"
                    ));
                }
            }
        }
        problems
    }
}
