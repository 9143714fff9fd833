//! `mlx-bench cost`: instructions per forwarded packet.

mod baseline;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use mlx_pmd::model::WireSpec;
use mlx_pmd_tools::cli::{Console, usage};
use mlx_pmd_tools::devices::parse_vdev;
use serde_json::json;

use baseline::Row;

use mlx_pmd_bench::callgrind;
use mlx_pmd_bench::case::Case;

#[derive(clap::Args)]
pub struct Args {
    /// The software card and driver options; the benchmark is its wire
    #[arg(long, value_name = "modelN[,KEY=VALUE…]", default_value = "model0")]
    vdev: String,

    /// The length of the frames, without their check sequence
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = clap::value_parser!(u16).range(60..=1514))]
    frame_len: u16,

    /// Fail if a count is over 5% above its row in this file, the output of an earlier --json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Run one case directly, for callgrind or another profiler to watch
    #[arg(long, value_name = "CASE", conflicts_with = "baseline")]
    run_case: Option<Case>,
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let (spec, options) = parse_vdev(&args.vdev)?;
    if !matches!(spec.wire, WireSpec::Default) {
        return Err(usage(
            "cost makes its own traffic; leave the wire out of --vdev",
        ));
    }
    if let Some(case) = args.run_case {
        return workload::run(case, args.frame_len.into(), &spec, options);
    }
    ensure!(
        !cfg!(debug_assertions),
        "a debug build's counts mean nothing; build with --release"
    );
    let baseline = args.baseline.as_deref().map(baseline::read).transpose()?;

    let card = spec.profile.to_string();
    console.print_line(format_args!(
        "Instructions per forwarded packet (model: {card}, {}-byte frames)",
        args.frame_len
    ))?;
    let (program, mut rows) = (std::env::current_exe()?, Vec::new());
    for case in Case::value_variants()
        .iter()
        .filter(|&&case| workload::is_supported(case, &spec, &options))
    {
        let name = case.name();
        let len = args.frame_len.to_string();
        let arguments = [
            "cost",
            "--vdev",
            &args.vdev,
            "--frame-len",
            &len,
            "--run-case",
            &name,
        ];
        let total = callgrind::count(workload::COUNTED_FUNCTION, &program, arguments)?;
        let instructions = (total as f64 * 10.0 / workload::PACKETS as f64).round() / 10.0;
        console.print_line(format_args!("  {name:<20} {instructions:>7.1}"))?;
        rows.push(Row {
            case: name,
            instructions,
        });
    }
    let row = |row: &Row| json!({"case": row.case, "instructions": row.instructions});
    console.print_json(&json!({
        "modelled": true,
        "card": card,
        "frame_len": args.frame_len,
        "rows": rows.iter().map(row).collect::<Vec<_>>(),
    }))?;
    if let Some(baseline) = baseline {
        for case in baseline::check(&rows, &baseline)? {
            log::warn!("{case} is not checked, since the baseline has no row for it");
        }
    }
    Ok(())
}
