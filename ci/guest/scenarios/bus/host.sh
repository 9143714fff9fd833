# shellcheck shell=bash
# Counts the bus while a driver in the guest forwards the workloads of `mlx-bench bus`.
# ci/guest/count-bus runs this, and sets:
#
#   BUS_DRIVER   dpdk or mlx-pmd
#   BUS_ROWS     the file to which each row is added, as a line of JSON

[ -n "${BUS_ROWS:-}" ] || fail "run this scenario through ci/guest/count-bus"
if [ "$BUS_DRIVER" = dpdk ]; then
    version=$(dpkg-query --admindir="$TREE/var/lib/dpkg" --show 'librte-net-mlx5-*' | cut -f2)
else
    version=$(mlx-testpmd --version | cut -d' ' -f2)
fi

# On one processor the guest rarely runs while the model writes a burst's CQEs. Otherwise it would
# see half a burst, and DPDK's vector code could take an array of mini CQEs for a title.
processors=$(taskset --cpu-list --pid $$)
taskset --cpu-list --pid "${processors##*[ ,-]}" $$ >/dev/null

for card in cx6dx cx7; do
    : >settings.json
    # The hugepages lie above 4 GiB, as on a server, and DPDK's pool of striding buffers takes many.
    # The two keys are those that DPDK needs.
    boot --memory 3072 --memory-under-4g 1024 --append 'iommu=pt ipv6.disable=1 hugepages=768' \
        --model-option --no-wire --deadline 1500 \
        --vdev "model0,card=$card,wrap_sessions=0,vport_filter=0" -- "$BUS_DRIVER"
    expect_clean_report
    expect "$REPORT" '.models[0].bus_rows[] | .tlps_under_4_gib == 0'
    # A burst that DPDK had split would have taken a second doorbell. mlx-testpmd rings one anyway,
    # because it flushes its send queue when it is idle.
    [ "$BUS_DRIVER" != dpdk ] ||
        expect "$REPORT" '.models[0].bus_rows[] | .purposes.doorbells.tlps_to_card * .burst < 1.01'
    jq --compact-output --slurpfile settings settings.json --arg version "$version" \
        '.models[0] | {$version, card} + ([$settings, .bus_rows] | transpose[] | add)' "$REPORT" >>"$BUS_ROWS"
done
