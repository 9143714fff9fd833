//! `mlx-bench register`: what each way of registering memory costs.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use mlx_pmd::model::Model;
use mlx_pmd::{Access, Card, Error, Memory, RegionConfig, RegionInfo};
use mlx_pmd_tools::cli::{Console, usage};
use mlx_pmd_tools::devices::{DeviceArgs, model_failures};
use serde_json::{Value, json};

const MAX_BYTES: usize = 1 << 40;

#[derive(clap::Args)]
pub struct Args {
    /// How many pages the region has
    #[arg(long, value_name = "N", default_value_t = 262_144)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pages: u32,

    /// Their size: a power of two from 4096 to 2 GiB
    #[arg(long, value_name = "BYTES", default_value_t = 4096, value_parser = parse_page_size)]
    page_size: usize,

    /// Registrations to take the median of
    #[arg(long, value_name = "N", default_value_t = 9)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,

    #[command(flatten)]
    devices: DeviceArgs,
}

fn parse_page_size(text: &str) -> Result<usize, &'static str> {
    let fits = |size: &usize| size.is_power_of_two() && (1 << 12..=1 << 31).contains(size);
    (text.parse().ok().filter(fits)).ok_or("expected a power of two from 4096 to 2147483648")
}

/// One registration.
#[derive(Clone, Copy)]
struct Sample {
    info: RegionInfo,
    time: Duration,
    deregistration: Duration,
    /// The firmware commands that it took. Only a model counts them.
    commands: Option<u64>,
}

impl Sample {
    fn take(
        card: &Card,
        model: Option<&Model>,
        memory: Memory,
        config: &RegionConfig,
    ) -> Result<(Sample, Memory), Error> {
        let commands = || model.map(|model| model.counters().commands);
        let (before, start) = (commands(), Instant::now());
        let region = card.register(memory, config.clone())?;
        let time = start.elapsed();
        let (info, commands) = (
            *region.info(),
            commands().zip(before).map(|(after, before)| after - before),
        );
        let start = Instant::now();
        let memory = region.deregister()?;
        let deregistration = start.elapsed();
        Ok((
            Sample {
                info,
                time,
                deregistration,
                commands,
            },
            memory,
        ))
    }

    fn document(&self) -> Value {
        json!({
            "method": self.info.method.to_string(),
            "pages": self.info.pages,
            "page_size": self.info.page_size,
            "chunks": self.info.chunks,
            "firmware_commands": self.commands,
            "ns": nanoseconds(self.time),
            "fill_ns": nanoseconds(self.info.fill_time),
            "deregister_ns": nanoseconds(self.deregistration),
        })
    }

    fn line(&self, state: &str) -> String {
        let RegionInfo {
            method,
            pages,
            chunks,
            fill_time,
            ..
        } = self.info;
        let commands = self.commands.map_or("-".into(), |count| count.to_string());
        format!(
            "  {method:<9}{state:<7}{pages:>10}{chunks:>8}{commands:>10}{:>12.1?}{fill_time:>12.1?}",
            self.time
        )
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times[times.len() / 2]
}

/// The reference for the time to fill an MTT: copying as many entries with their bytes swapped.
fn copy_time(entries: usize, rounds: u16) -> Duration {
    let (source, mut target): (Vec<u64>, _) = ((0..entries as u64).collect(), vec![1u64; entries]);
    median((0..rounds).map(|_| {
        let start = Instant::now();
        for (target, source) in target.iter_mut().zip(black_box(&source)) {
            *target = source.swap_bytes();
        }
        black_box(&mut target);
        start.elapsed()
    }))
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let len = args.pages as usize * args.page_size;
    if len > MAX_BYTES {
        return Err(usage(format!(
            "--pages times --page-size is {len} bytes; the most is {MAX_BYTES}"
        )));
    }
    let [target] = &args.devices.select()?.cards_without_wires()[..] else {
        return Err(usage("register takes one card; name it with -a or --vdev"));
    };
    let model = target.model.as_ref();
    // Each method starts from a card that has just been reset, so that its first run is cold.
    let open = || -> Result<_> { Ok(Card::open(target.attach()?.1, &target.options)?) };
    let (info, methods) = {
        let card = open()?;
        (card.info().clone(), card.registration_methods().to_vec())
    };
    let kind = if info.modelled {
        "model, so firmware's share of the time is not a card's"
    } else {
        "not a model"
    };
    console.print_line(format_args!("{}: {} ({kind})", info.name, info.product))?;
    console.print_line("  method   state       pages  chunks  commands        time   fill time")?;

    let (mut steady, mut cold, mut large) = (Vec::new(), Vec::new(), Vec::new());
    let mut mapping = Vec::new();
    for method in methods {
        let card = open()?;
        let start = Instant::now();
        let memory = Memory::new(card.domain(), len)?;
        mapping.push(start.elapsed());
        let mut config = RegionConfig::from(Access::LOCAL_WRITE);
        (config.method, config.page_size) = (Some(method), Some(args.page_size));
        let ([first, steady_sample], memory) =
            match measure(&card, model, memory, &config, args.rounds) {
                Err(Error::Unsupported { what, .. }) => {
                    console.print_line(format_args!("  {method:<9}skipped: {what}"))?;
                    continue;
                }
                outcome => outcome?,
            };
        config.page_size = None;
        let ([_, large_page_sample], _) = measure(&card, model, memory, &config, args.rounds)?;
        card.close()?;
        for (sample, state, list) in [
            (steady_sample, "steady", &mut steady),
            (first, "cold", &mut cold),
            (large_page_sample, "large", &mut large),
        ] {
            console.print_line(sample.line(state))?;
            list.push(sample.document());
        }
    }
    if let Some(failure) = model.into_iter().flat_map(model_failures).next() {
        return Err(failure);
    }
    let (mapping, copy) = (
        median(mapping.into_iter()),
        copy_time(args.pages as usize, args.rounds),
    );
    console.print_line(
        "\"large\" is the same memory in the largest pages that fit, in steady state.",
    )?;
    console.print_line(format_args!(
        "Allocating and mapping the memory in the IOMMU: {mapping:.1?}"
    ))?;
    console.print_line(format_args!(
        "A byte-swapping copy of {} entries: {copy:.1?}",
        args.pages
    ))?;
    console.print_json(&json!({
        "ok": true,
        "modelled": info.modelled,
        "product": info.product,
        "results": steady,
        "cold": cold,
        "large_pages": large,
        "iommu_map_ns": nanoseconds(mapping),
        "copy_ns": nanoseconds(copy),
    }))
}

/// The first registration, and the medians of those that follow.
fn measure(
    card: &Card,
    model: Option<&Model>,
    mut memory: Memory,
    config: &RegionConfig,
    rounds: u16,
) -> Result<([Sample; 2], Memory), Error> {
    let mut samples = Vec::new();
    for _ in 0..=rounds {
        let sample;
        (sample, memory) = Sample::take(card, model, memory, config)?;
        samples.push(sample);
    }
    let (first, later) = (samples[0], &samples[1..]);
    let of = |time: fn(&Sample) -> Duration| median(later.iter().map(time));
    let mut steady_sample = later[later.len() - 1];
    (steady_sample.time, steady_sample.deregistration) =
        (of(|sample| sample.time), of(|sample| sample.deregistration));
    steady_sample.info.fill_time = of(|sample| sample.info.fill_time);
    Ok(([first, steady_sample], memory))
}
