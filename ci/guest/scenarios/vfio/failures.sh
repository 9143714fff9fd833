# shellcheck shell=bash disable=SC2154
# Tests recovery after a killed process, and the errors for a user without permissions or without
# enough locked memory.

lack_permission() {
    expect_refusal "/dev/vfio/[0-9]+" "${AS_USER[@]}" mlx-testpmd -a "$1" --duration 1
    expect_refusal "problem.*permissions|permissions.*problem" "${AS_USER[@]}" mlx-devbind --doctor "$1"
}

reads_request_size() {
    mlx-devbind --doctor "$1" | grep -E 'read request +ok +up to 512 bytes'
}

# The pool fits, but firmware's 4,500 pages do not, and the message counts all of them.
lack_memory_for_firmware() {
    ulimit -l 12288
    expect_refusal 'needs at least 2[0-9]{7} bytes.* allows 12582912 bytes' \
        "${AS_USER[@]}" mlx-testpmd -a "$1" --duration 1
}

lack_locked_memory() {
    ulimit -l 64
    expect_refusal 'needs at least [0-9]{7,} bytes.* allows 65536 bytes.*ulimit -l' \
        "${AS_USER[@]}" mlx-testpmd -a "$1" --duration 1 -- --total-num-mbufs=32768
    expect_refusal "problem.*memlock|memlock.*problem" "${AS_USER[@]}" mlx-devbind --doctor "$1"
}

step 30 mlx-devbind --bind vfio-pci "${CARDS[@]:4}"
step 90 survive_kill "${CARDS[4]}"
step 90 survive_kill "${CARDS[4]}" --no-huge
step 30 reads_request_size "${CARDS[4]}"
step 30 lack_permission "${CARDS[4]}"
give_to_user "${CARDS[4]}"
step 30 "${AS_USER[@]}" mlx-devbind --doctor "${CARDS[4]}"
step 120 selftest "${CARDS[4]}" "${AS_USER[@]}"
step 30 lack_memory_for_firmware "${CARDS[4]}"
for card in "${CARDS[@]:5}"; do
    give_to_user "$card"
    step 30 lack_locked_memory "$card"
done
