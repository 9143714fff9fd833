//! The rows as text.

use mlx_pmd_tools::bus_count::{PCIE_LINKS, Row};

pub const HEADER: &str = "\
\x20                         TLPs to        bytes to     DMA  serial     IOMMU pages    Mpps that x16 allows
frame  burst  queues    host   card    host    card  reads   reads    run  a burst   PCIe 3  PCIe 4  PCIe 5";

pub fn line(row: &Row) -> String {
    let (workload, counts, total) = (row.workload, &row.counts, row.counts.total());
    let limits = PCIE_LINKS.map(|(_, rate)| format!("{:8.1}", row.link_limit(rate)));
    format!(
        "{:5}{:7}{:8}{:8.2}{:7.2}{:8.1}{:8.1}{:7.2}{:8}{:7}{:9.1} {}",
        workload.frame,
        workload.burst,
        workload.queues,
        row.per_packet(total.tlps_to_host),
        row.per_packet(total.tlps_to_card),
        row.per_packet(total.bytes_to_host),
        row.per_packet(total.bytes_to_card),
        row.per_packet(total.dma_reads),
        counts.serial_reads,
        counts.pages.all,
        counts.pages_in_bursts.all as f64 / counts.bursts as f64,
        limits.concat()
    )
}
