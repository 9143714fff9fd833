//! The document that `--json` prints. docs/testpmd.md describes it.

use serde_json::{Value, json};

use crate::session::{Outcome, Stop};
use crate::stream::StreamStats;
use crate::summary::{BondSummary, PortSummary};

pub fn document(outcome: &Outcome) -> Value {
    let summary = outcome.summary.as_ref();
    json!({
        "ok": outcome.errors.is_empty(),
        "errors": outcome.error_lines(),
        "mode": outcome.mode.to_string(),
        "stopped_by": match outcome.stop {
            Stop::Input => "input",
            Stop::Duration => "duration",
            Stop::Signal => "signal",
            Stop::Quit => "quit",
            Stop::Error => "error",
        },
        "seconds": outcome.elapsed.as_secs_f64(),
        "hugepages": summary.map(|summary| summary.hugepages),
        "ports": summary.map(|summary| summary.ports.iter().map(port).collect::<Value>()),
        "streams": summary.map(|summary| summary.streams.iter().map(stream).collect::<Value>()),
        "total": summary.map(|summary| total(&summary.ports)),
    })
}

fn port(port: &PortSummary) -> Value {
    let PortSummary { info, stats, .. } = port;
    json!({
        "port": port.number,
        "name": info.name,
        "product": info.product,
        "firmware": info.firmware,
        "virtual_function": info.virtual_function,
        "modelled": info.modelled,
        "mac": port.mac.to_string(),
        "link_up": port.link.up,
        "rx_packets": stats.rx_packets,
        "rx_bytes": stats.rx_bytes,
        "rx_dropped": port.rx_dropped(),
        "rx_missed": stats.rx_missed,
        "rx_errors": stats.rx_errors,
        "rx_no_buffer": stats.rx_no_buffer,
        "tx_packets": stats.tx_packets,
        "tx_bytes": stats.tx_bytes,
        "tx_dropped": port.tx_dropped(),
        "tx_errors": stats.tx_errors,
        "bad_ip_checksums": port.bad_checksums[0],
        "bad_l4_checksums": port.bad_checksums[1],
        "bond": port.bond.as_ref().map(bond),
        "model": port.model.as_ref().map(|(profile, counters)| json!({
            "card": profile.to_string(),
            "frames_received": counters.frames_received,
            "frames_sent": counters.frames_sent,
            "dropped_oversize": counters.dropped_oversize,
            "dropped_no_buffer": counters.dropped_no_buffer,
            "dropped_filtered": counters.dropped_filtered,
            "dropped_link_down": counters.dropped_link_down,
            "dropped_error": counters.dropped_error,
        })),
    })
}

fn bond(bond: &BondSummary) -> Value {
    let members = (bond.members).map(|(port, link)| json!({"port": port, "link_up": link.up}));
    let queues = bond.queues.iter().map(
        |queue| json!({"queue": queue.number, "home_port": queue.home, "port": queue.current}),
    );
    json!({"members": members, "tx_queues": queues.collect::<Value>()})
}

fn stream(stream: &StreamStats) -> Value {
    json!({
        "rx_port": stream.route.from,
        "tx_port": stream.route.to,
        "queue": stream.queue,
        "rx_packets": stream.rx_packets,
        "tx_packets": stream.tx_packets,
        "tx_dropped": stream.tx_dropped(),
    })
}

fn total(ports: &[PortSummary]) -> Value {
    let sum = |count: fn(&PortSummary) -> u64| ports.iter().map(count).sum::<u64>();
    json!({
        "modelled": ports.iter().any(|port| port.info.modelled),
        "rx_packets": sum(|port| port.stats.rx_packets),
        "rx_dropped": sum(PortSummary::rx_dropped),
        "tx_packets": sum(|port| port.stats.tx_packets),
        "tx_dropped": sum(PortSummary::tx_dropped),
    })
}
