//! What a person reads. Scripts parse the statistics blocks, so these keep testpmd's layout.

use std::time::Instant;

use anyhow::Result;
use mlx_pmd::{Link, PortStats};

use crate::config::Config;
use crate::run::{Outcome, Stop};
use crate::stream::StreamStats;
use crate::testbed::{PortSummary, Summary, Testbed};
use crate::workers::shares;

const MODEL_LABEL: &str = "Figures from a software model, not from a card";

/// The ports, and which thread forwards from where to where.
pub fn introduction(testbed: &Testbed, config: &Config) -> Result<String> {
    let summary = testbed.summary()?;
    let mut lines = Vec::new();
    for port in &summary.ports {
        let PortSummary { number, info, .. } = port;
        let function = if info.virtual_function { ", VF" } else { "" };
        let modelled = if info.modelled { ", modelled" } else { "" };
        lines.push(format!("Port {number}: {}", port.mac));
        lines.push(format!(
            "  {}: {}{function}{modelled}, firmware {}",
            info.name, info.product, info.firmware
        ));
        lines.push(format!("  {}", link(port.link)));
    }
    if !summary.hugepages {
        lines.push("Note: hugepages are not in use, which slows a real card down.".into());
    }
    let shares: Vec<usize> = shares(summary.streams.len(), config.threads).collect();
    lines.push(format!("Set {} packet forwarding mode", config.mode));
    lines.push(format!(
        "{} packet forwarding - ports={} - cores={} - streams={}",
        config.mode,
        summary.ports.len(),
        shares.len(),
        summary.streams.len()
    ));
    let mut streams = summary.streams.iter();
    for (thread, share) in shares.into_iter().enumerate() {
        lines.push(match &config.cores {
            Some(cores) => format!("Thread {thread}, on core {}:", cores.workers()[thread]),
            None => format!("Thread {thread}:"),
        });
        for StreamStats { route, queue, .. } in streams.by_ref().take(share) {
            lines.push(format!(
                "  RX P={}/Q={queue} -> TX P={}/Q={queue} peer={}",
                route.from, route.to, route.peer
            ));
        }
    }
    lines.push("Forwarding. Press Ctrl-C to stop.".into());
    Ok(lines.join("\n"))
}

pub fn link(link: Link) -> String {
    match (link.up, link.speed_mbps) {
        (false, _) => "Link status: down".into(),
        (true, None) => "Link status: up".into(),
        (true, Some(speed)) => format!("Link status: up, {speed} Mbps"),
    }
}

/// Shows the `NIC statistics` blocks, with rates since they were last shown.
pub struct Meter {
    shown: Instant,
    earlier: Vec<PortStats>,
}

impl Meter {
    /// `started` is when the counters were zero, so the first rates are true ones.
    pub fn new(started: Instant) -> Self {
        Self {
            shown: started,
            earlier: Vec::new(),
        }
    }

    pub fn shown(&self) -> Instant {
        self.shown
    }

    pub fn show(&mut self, summary: &Summary, now: Instant) -> String {
        let seconds = (now - self.shown).as_secs_f64();
        self.shown = now;
        self.earlier
            .resize(summary.ports.len(), PortStats::default());
        let mut lines = Vec::new();
        for (port, earlier) in summary.ports.iter().zip(&mut self.earlier) {
            nic_block(&mut lines, port, earlier, seconds);
            *earlier = port.stats;
        }
        lines.join("\n")
    }
}

fn nic_block(lines: &mut Vec<String>, port: &PortSummary, earlier: &PortStats, seconds: f64) {
    let (border, stats) = ("#".repeat(24), &port.stats);
    let rate = |now: u64, then: u64| (now.saturating_sub(then) as f64 / seconds) as u64;
    lines.extend([
        format!(
            "\n  {border} NIC statistics for port {:<2} {border}",
            port.number
        ),
        format!(
            "  RX-packets: {:<10} RX-missed: {:<10} RX-bytes:  {}",
            stats.rx_packets, stats.rx_missed, stats.rx_bytes
        ),
        format!("  RX-errors: {}", stats.rx_errors),
        format!("  RX-nombuf:  {:<10}", stats.rx_no_buffer),
        format!(
            "  TX-packets: {:<10} TX-errors: {:<10} TX-bytes:  {}",
            stats.tx_packets, stats.tx_errors, stats.tx_bytes
        ),
        "\n  Throughput (since last show)".into(),
        format!(
            "  Rx-pps: {:>12}          Rx-bps: {:>12}",
            rate(stats.rx_packets, earlier.rx_packets),
            rate(stats.rx_bytes, earlier.rx_bytes) * 8
        ),
        format!(
            "  Tx-pps: {:>12}          Tx-bps: {:>12}",
            rate(stats.tx_packets, earlier.tx_packets),
            rate(stats.tx_bytes, earlier.tx_bytes) * 8
        ),
    ]);
    lines.extend(model_lines(port));
    lines.push(format!("  {}", "#".repeat(76)));
}

/// Why the run stopped, and the `Forward statistics` blocks.
pub fn summary(summary: &Summary, outcome: &Outcome) -> String {
    let reason = match outcome.stop {
        Stop::Input => "at the end of the input",
        Stop::Duration => "by --duration",
        Stop::Signal => "by a signal",
        Stop::Error => "by an error",
    };
    let seconds = outcome.elapsed.as_secs_f64();
    let mut lines = vec![format!("\nStopped {reason}, after {seconds:.2} s.")];
    if summary.streams.len() > summary.ports.len() {
        lines.extend(summary.streams.iter().map(stream_block));
    }
    for port in &summary.ports {
        forward_block(&mut lines, port);
    }
    accumulated_block(&mut lines, &summary.ports);
    lines.join("\n")
}

fn stream_block(stream: &StreamStats) -> String {
    let StreamStats { route, queue, .. } = stream;
    format!(
        "\n  ------- Forward Stats for RX Port={:2}/Queue={queue:2} -> \
         TX Port={:2}/Queue={queue:2} -------\n  \
         RX-packets: {:<14} TX-packets: {:<14} TX-dropped: {:<14}",
        route.from,
        route.to,
        stream.rx_packets,
        stream.tx_packets,
        stream.tx_dropped()
    )
}

fn forward_block(lines: &mut Vec<String>, port: &PortSummary) {
    let (border, stats) = ("-".repeat(22), &port.stats);
    lines.push(format!(
        "\n  {border} Forward statistics for port {:<2} {border}",
        port.number
    ));
    lines.push(totals("RX", stats.rx_packets, port.rx_dropped()));
    if stats.rx_errors + stats.rx_no_buffer > 0 {
        lines.push(format!("  RX-error: {}", stats.rx_errors));
        lines.push(format!("  RX-nombufs: {:<14}", stats.rx_no_buffer));
    }
    lines.push(totals("TX", stats.tx_packets, port.tx_dropped));
    lines.extend(model_lines(port));
    lines.push(format!("  {}", "-".repeat(76)));
}

fn accumulated_block(lines: &mut Vec<String>, ports: &[PortSummary]) {
    let border = "+".repeat(15);
    let sum = |count: fn(&PortSummary) -> u64| ports.iter().map(count).sum::<u64>();
    lines.extend([
        format!("\n  {border} Accumulated forward statistics for all ports{border}"),
        totals(
            "RX",
            sum(|port| port.stats.rx_packets),
            sum(PortSummary::rx_dropped),
        ),
        totals(
            "TX",
            sum(|port| port.stats.tx_packets),
            sum(|port| port.tx_dropped),
        ),
    ]);
    let no_buffer = sum(|port| port.stats.rx_no_buffer);
    if no_buffer > 0 {
        lines.push(format!("  RX-nombufs: {no_buffer:<14}"));
    }
    if ports.iter().any(|port| port.model.is_some()) {
        lines.push(format!("  {MODEL_LABEL}"));
    }
    lines.push(format!("  {}", "+".repeat(76)));
}

fn totals(side: &str, packets: u64, dropped: u64) -> String {
    let total = packets + dropped;
    format!("  {side}-packets: {packets:<14} {side}-dropped: {dropped:<14}{side}-total: {total}")
}

/// The label of a modelled port, and the causes of its drops as the model knows them.
fn model_lines(port: &PortSummary) -> Vec<String> {
    let Some((_, counters)) = &port.model else {
        return Vec::new();
    };
    let causes = [
        (counters.dropped_oversize, "over the MTU"),
        (counters.dropped_no_buffer, "for want of a buffer"),
        (counters.dropped_filtered, "by the port's filters"),
        (counters.dropped_link_down, "while the link was down"),
        (counters.dropped_error, "by a receive error"),
    ];
    let drops = causes.into_iter().filter(|&(count, _)| count > 0);
    drops
        .map(|(count, cause)| format!("  Frames dropped {cause}: {count}"))
        .chain([format!("  {MODEL_LABEL}")])
        .collect()
}
