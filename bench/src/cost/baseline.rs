//! `--baseline`: compares the counts with those of an earlier run.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

const TOLERANCE: f64 = 1.05;

/// One case's instructions per packet.
pub struct Row {
    pub case: String,
    pub instructions: f64,
}

pub fn read(path: &Path) -> Result<Vec<Row>> {
    let problem = |cause: &dyn std::fmt::Display| anyhow!("--baseline {}: {cause}", path.display());
    let text = std::fs::read_to_string(path).map_err(|error| problem(&error))?;
    let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| problem(&error))?;
    let row = |row: &Value| {
        Some(Row {
            case: row["case"].as_str()?.into(),
            instructions: row["instructions"].as_f64()?,
        })
    };
    let rows = document["rows"].as_array();
    rows.and_then(|rows| rows.iter().map(row).collect())
        .ok_or_else(|| problem(&"not the output of `mlx-bench cost --json`"))
}

/// Returns the cases that the baseline lacks, as one from an earlier release may.
pub fn check<'a>(rows: &'a [Row], baseline: &[Row]) -> Result<Vec<&'a str>> {
    let mut unchecked = Vec::new();
    for Row { case, instructions } in rows {
        let Some(recorded) = baseline.iter().find(|row| row.case == *case) else {
            unchecked.push(case.as_str());
            continue;
        };
        let recorded = recorded.instructions;
        ensure!(
            *instructions <= recorded * TOLERANCE,
            "{case} takes {instructions} instructions, over 5% more than the baseline's {recorded}"
        );
    }
    ensure!(
        unchecked.len() < rows.len(),
        "the baseline has a row for none of the cases"
    );
    Ok(unchecked)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(case: &str, instructions: f64) -> [Row; 1] {
        let case = case.into();
        [Row { case, instructions }]
    }

    #[test]
    fn a_baseline_may_have_a_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}{\"rows\": [{\"case\": \"plain\", \"instructions\": 40.5}]}\r\n";
        std::fs::write(&file, text).unwrap();
        assert_eq!(read(file.path()).unwrap()[0].instructions, 40.5);
    }

    #[test]
    fn a_rise_of_over_five_percent_or_a_baseline_without_any_case_fails() {
        let baseline = rows("plain", 40.0);
        assert!(check(&rows("plain", 41.9), &baseline).is_ok());
        assert!(check(&rows("plain", 42.1), &baseline).is_err());
        assert!(check(&rows("other", 1.0), &baseline).is_err());
    }

    #[test]
    fn a_case_that_the_baseline_lacks_is_named_and_the_others_are_checked() {
        let both = |plain| {
            [rows("plain", plain), rows("inline", 99.0)]
                .into_iter()
                .flatten()
        };
        let baseline = rows("plain", 40.0);
        assert_eq!(
            check(&Vec::from_iter(both(40.0)), &baseline).unwrap(),
            ["inline"]
        );
        assert!(check(&Vec::from_iter(both(50.0)), &baseline).is_err());
    }
}
