# shellcheck shell=bash
# Linux's unmodified mlx5_core drives every card. Each wire is a TAP device in this scenario's
# network namespace, so the peer's stack checks every checksum that a card fills in.

# shellcheck source=ci/guest/scenarios/linux/cards.sh
. "$SCENARIO/cards.sh"

# The peer sends pktgen's frames straight back, so that a burst leaves and arrives as one.
echo 1 >/proc/sys/net/ipv4/ip_forward
for setting in /proc/sys/net/ipv4/conf/{all,default}/{send_redirects,rp_filter}; do
    echo 0 >"$setting"
done

vdevs=()
for n in "${!KINDS[@]}"; do
    ip tuntap add "wire$n" mode tap
    ip link set "wire$n" address "$PEER_MAC" mtu 9000 txqueuelen 10000 up
    ip address add "10.0.$n.1/24" dev "wire$n"
    ip neighbour add "10.0.$n.4" lladdr 02:00:00:00:00:04 dev "wire$n"
    vdevs+=(--vdev "model$n,card=${KINDS[n]},iface=wire$n")
done

head -c 10M /dev/urandom >payload
"$TREE/usr/bin/busybox" nc -ll -p "$DOWNLOAD" -e cat payload &
"$TREE/usr/bin/busybox" nc -ll -p "$UPLOAD" -e sha256sum &

CLEAN='.models[] | .violations + .unknown_commands + .leftovers == []'
boot --deadline 600 "${vdevs[@]}" -- taps
expect "$REPORT" "$CLEAN"
for n in "${!KINDS[@]}"; do
    counters=".models[$n].counters"
    expect "$REPORT" "$counters | .segmented_requests > 0 and .dropped_error == 0"
    [ "${KINDS[n]}" != cx4 ] || continue
    expect "$REPORT" "$counters | .umr_requests > 0 and .frames_in_strides > 1000"
    expect "$REPORT" "$counters | .frames_to_self > 0 and .frames_echoed > 0"
    expect "$REPORT" "$counters.largest_multi_packet >= $BURST"
    expect "$REPORT" "$counters | .longest_session > 8 and .long_sessions_across_ring_end > 0"
done

# The host's kernel may lack VLANs and tunnels, so for those the peer is a second card.
boot --iommu-bits 39 --vdev model0,card=cx4,peer=model1 --vdev model1,card=cx6dx -- cable
expect "$REPORT" "$CLEAN"
