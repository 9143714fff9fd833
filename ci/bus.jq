# What ci/bus and ci/guest/count-bus do with the rows of `mlx-bench bus --json`.

# A document as text, in which a change to one row is a change to one line.
def one_row_a_line:
    (del(.rows) | tojson | rtrimstr("}")) + ",\"rows\":[\n" + (.rows | map(tojson) | join(",\n")) + "\n]}";

def counts: "tlps_to_host", "tlps_to_card", "bytes_to_host", "bytes_to_card", "dma_reads",
    "serial_reads", "iommu_pages";

def workload: {frame, burst, queues};

def fixed_limits:
    ({frame: 64, burst: 32, queues: 8} + ({name: "tlps_to_host", most: 1.4}, {name: "tlps_to_card", most: 0.4}),
        {frame: 64, burst: 1, queues: (1, 8), name: "serial_reads", most: 1})
    | .source = "the limit";

# No count may be over that of DPDK's defaults. Small frames on many queues are where a card is
# bound by the bus, so there DPDK's best settings count too.
def dpdk_limits($card):
    [.rows[] | select(.card == $card)]
    | if length == 0 then error("DPDK has no counts for \($card)") else .[] end
    | select(.settings == "default" or workload == {frame: 64, burst: 32, queues: 8})
    # Only there do the pages of one burst count too: a frame that is copied from its stride and sent
    # by pointer has two places.
    | (counts, (select(workload == {frame: 64, burst: 32, queues: 8}) | "iommu_pages_per_burst")) as $name
    | workload + {$name, most: .[$name], source: "DPDK's \(.settings)"};

# A line for each limit that this document misses.
def misses($dpdk):
    .card as $card | .rows as $rows
    | (fixed_limits, ($dpdk | dpdk_limits($card))) as $limit
    | ($rows | map(select(workload == ($limit | workload)))[0][$limit.name]) as $count
    # DPDK's counts vary by less than this from run to run, with where its buffers cross 4 KiB.
    | select($count == null or $count > $limit.most + 0.0005) | $limit
    | "\($card), frame \(.frame), burst \(.burst), queues \(.queues): \(.name) is \($count), and \(.source) is \(.most)";
