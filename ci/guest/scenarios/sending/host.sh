# shellcheck shell=bash
# Linux's unmodified mlx5_core drives the send offloads of cx5 and later. Linux 7.3 writes every
# VLAN tag itself, so the file `kernel` asks for an earlier one.

# shellcheck source=ci/guest/scenarios/offloads/cables.sh
. "$SCENARIO/../offloads/cables.sh"

compile send
boot_pairs --cpus 1
expect "$REPORT" '.models[].counters.segmented_requests == 6'
# Linux puts the tag of a large send into the headers, and leaves the other four to the card. The
# cx6dx lacks wqe_vlan_insert, so there Linux writes them all.
expect "$REPORT" '[.models[].counters.inserted_tags] == [4, 0, 4, 4]'
