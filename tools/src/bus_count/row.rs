//! The result of one bus count, per forwarded packet, and the JSON form of counts.

use mlx_pmd_model::{BusCounts, Purpose, Transfers};
use serde_json::{Map, Value, json};

use super::workload::Workload;

/// The generations whose rates are given, and the gigatransfers per second of one lane.
pub const PCIE_LINKS: [(u8, f64); 3] = [(3, 8.0), (4, 16.0), (5, 32.0)];
const LANES: f64 = 16.0;
/// The line code of these generations.
const CODE_RATE: f64 = 128.0 / 130.0;

/// The result of a [`Measurement`](super::Measurement).
pub struct Row {
    /// What was forwarded.
    pub workload: Workload,
    /// The totals over the counted bursts.
    pub counts: BusCounts,
}

/// Divides, and keeps four decimals.
fn mean(count: u64, divisor: u64) -> f64 {
    (count as f64 * 1e4 / divisor as f64).round() / 1e4
}

fn transfers_json(transfers: Transfers, show: &impl Fn(u64) -> Value) -> Value {
    json!({
        "tlps_to_host": show(transfers.tlps_to_host),
        "tlps_to_card": show(transfers.tlps_to_card),
        "bytes_to_host": show(transfers.bytes_to_host),
        "bytes_to_card": show(transfers.bytes_to_card),
        "dma_reads": show(transfers.dma_reads),
    })
}

/// `show` turns each count of TLPs or bytes into its value.
fn counts_json(counts: &BusCounts, show: impl Fn(u64) -> Value) -> Value {
    let mut document = transfers_json(counts.total(), &show);
    document["tlps_under_4_gib"] = show(counts.total().tlps_under_4_gib);
    document["serial_reads"] = counts.serial_reads.into();
    let (run, bursts) = (counts.pages, counts.pages_in_bursts);
    for (name, in_run, in_bursts) in [
        ("iommu_pages", run.all, bursts.all),
        ("ring_pages", run.rings, bursts.rings),
        ("buffer_pages", run.buffers, bursts.buffers),
    ] {
        document[name] = in_run.into();
        document[format!("{name}_per_burst")] = mean(in_bursts, counts.bursts.max(1)).into();
    }
    let purposes = Purpose::ALL
        .map(|(purpose, name)| (name.to_owned(), transfers_json(counts.of(purpose), &show)));
    document["purposes"] = Map::from_iter(purposes).into();
    document
}

/// The fields of a [`Row`], with totals in place of the figures per packet.
pub fn totals_json(counts: &BusCounts) -> Value {
    counts_json(counts, Value::from)
}

impl Row {
    pub(super) fn new(workload: Workload, counts: BusCounts) -> Row {
        Row { workload, counts }
    }

    /// Divides one of the totals by the number of packets.
    pub fn per_packet(&self, count: u64) -> f64 {
        mean(count, (self.workload.bursts() * self.workload.burst) as u64)
    }

    /// The millions of packets per second at which the busier direction fills an x16 link.
    pub fn link_limit(&self, gigatransfers: f64) -> f64 {
        let total = self.counts.total();
        let bytes = self.per_packet(total.bytes_to_host.max(total.bytes_to_card));
        let megabytes_per_second = gigatransfers * 1e3 * LANES * CODE_RATE / 8.0;
        (megabytes_per_second / bytes * 10.0).round() / 10.0
    }

    /// The row as `docs/bus.md` describes it.
    pub fn json(&self) -> Value {
        let mut row = counts_json(&self.counts, |count| self.per_packet(count).into());
        row["frame"] = self.workload.frame.into();
        row["burst"] = self.workload.burst.into();
        row["queues"] = self.workload.queues.into();
        for (generation, gigatransfers) in PCIE_LINKS {
            row[format!("pcie{generation}_mpps")] = self.link_limit(gigatransfers).into();
        }
        row
    }
}
