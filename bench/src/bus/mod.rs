//! `mlx-bench bus`: PCIe transactions, bytes and IOMMU pages per forwarded packet.

mod baseline;
mod forward;
mod plot;
mod table;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use mlx_pmd::model::wire::OutputPath;
use mlx_pmd::model::{BusParameters, Profile, WireSpec};
use mlx_pmd_tools::bus_count::{Row, Workload};
use mlx_pmd_tools::cli::{Console, reserve_if_stdout, usage, write_result};
use mlx_pmd_tools::devices::parse_vdev;
use serde_json::{Value, json};

use self::baseline::Baseline;
use crate::traffic::check_distinct;

const MAX_ROWS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The software card and driver options; the benchmark is its wire
    #[arg(long, value_name = "modelN[,KEY=VALUE…]", default_value = "model0")]
    vdev: String,

    /// Frame sizes, with the FCS
    #[arg(long, visible_alias = "frame", value_name = "BYTES,…", value_delimiter = ',', default_value = "64,512,1500", value_parser = Workload::parse_frame)]
    size: Vec<usize>,

    /// Frames that arrive on a queue at once
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "1,32", value_parser = Workload::parse_burst)]
    burst: Vec<usize>,

    /// Numbers of queue pairs
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "1,8", value_parser = Workload::parse_queues)]
    queues: Vec<usize>,

    /// The largest payload of a TLP
    #[arg(long, value_name = "BYTES", default_value_t = 256)]
    mps: u64,

    /// The largest read request
    #[arg(long, value_name = "BYTES", default_value_t = 512)]
    mrrs: u64,

    /// Count for a host that splits its completions at every read completion boundary, 64 or 128
    #[arg(long, value_name = "BYTES")]
    rcb: Option<u64>,

    /// Draw the transactions and the rates that the links allow, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,

    /// Fail if a count is over 1% above its row in this file, the output of an earlier --json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

fn cannot_write(path: &Path, error: std::io::Error) -> anyhow::Error {
    anyhow!("--plot: cannot write {}: {error}", path.display())
}

impl Args {
    fn workloads(&self) -> Result<Vec<Workload>> {
        check_distinct("--size", &self.size)?;
        check_distinct("--burst", &self.burst)?;
        check_distinct("--queues", &self.queues)?;
        if self.size.len() * self.burst.len() * self.queues.len() > MAX_ROWS {
            return Err(usage(format!(
                "--size, --burst and --queues make over {MAX_ROWS} rows together"
            )));
        }
        let mut workloads = Vec::new();
        for &frame in &self.size {
            for &burst in &self.burst {
                workloads.extend(self.queues.iter().map(|&queues| Workload {
                    frame,
                    burst,
                    queues,
                }));
            }
        }
        Ok(workloads)
    }

    /// Fails unless the plot can be written, and is another file than the baseline.
    fn check_plot(&self) -> Result<()> {
        let Some(path) = &self.plot else {
            return Ok(());
        };
        reserve_if_stdout("--plot", path)?;
        let output = OutputPath::new(path).map_err(|error| cannot_write(path, error))?;
        if self
            .baseline
            .as_ref()
            .is_some_and(|file| output.overwrites(file))
        {
            return Err(usage("--plot would overwrite the file of --baseline"));
        }
        Ok(())
    }
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let (spec, options) = parse_vdev(&args.vdev)?;
    if !matches!(spec.wire, WireSpec::Default) {
        return Err(usage(
            "bus makes its own traffic; leave the wire out of --vdev",
        ));
    }
    if !Profile::MLX5.contains(&spec.profile) {
        return Err(usage(format!(
            "only the models of ConnectX-4 and later count the bus, not {}",
            spec.profile
        )));
    }
    let parameters = BusParameters::new(args.mps, args.mrrs, args.rcb).map_err(usage)?;
    let workloads = args.workloads()?;
    args.check_plot()?;
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;

    let card = spec.profile.to_string();
    let rcb = args.rcb.map_or(String::new(), |rcb| format!(", RCB {rcb}"));
    let title = format!(
        "PCIe per forwarded packet (model: {card}, MPS {}, MRRS {}{rcb})",
        args.mps, args.mrrs
    );
    console.print_line(format_args!("{title}\n{}", table::HEADER))?;
    let mut rows = Vec::new();
    for workload in workloads {
        let row = forward::count(&spec, &options, workload, parameters)
            .map_err(|error| anyhow!("{workload}: {error}"))?;
        console.print_line(table::line(&row))?;
        rows.push(row);
    }
    if let Some(path) = &args.plot {
        let svg = plot::draw(&title, &rows)?;
        write_result(path, svg.as_bytes()).map_err(|error| cannot_write(path, error))?;
    }
    let problems = baseline.map_or(Vec::new(), |baseline| baseline.compare(&rows));
    console.print_json(&json!({
        "ok": problems.is_empty(),
        "problems": problems,
        "modelled": true,
        "card": card,
        "link": parameters,
        "rows": rows.iter().map(Row::json).collect::<Value>(),
    }))?;
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
