# shellcheck shell=bash
# Loads the driver, tests both ports and unloads it, once in each steering mode.

# shellcheck source=ci/guest/scenarios/linux/checks.sh
. "$SCENARIO/../linux/checks.sh"

# Prints the interface of port $n.
interface_of_port() {
    local file
    file=$(grep -lx "$n" "/sys/bus/pci/devices/${CARDS[0]}"/net/*/dev_port) || return
    basename "${file%/*}"
}

has_port() {
    interface_of_port &>/dev/null
}

# Opens connections to many TCP ports, so that RSS spreads the replies over both receive rings.
open_many_flows() {
    local port
    for port in {1..24}; do
        nc -z "10.0.$n.1" "$port" || true
    done
}

# check_rss FUNCTION
check_rss() {
    ethtool -X "$link" hfunc "$1"
    await 10 reaches "10.0.$n.1"
    expect_counter_rises rx0_packets expect_counter_rises rx1_packets open_many_flows
}

# The peer's MTU is 9000, so its full frames do not fit.
oversize() {
    ping -q -c 1 -W 0.5 -s 3000 "10.0.$n.1" >/dev/null || true
    await 10 has_length_errors
}

has_length_errors() {
    [ "$(statistic rx_length_errors)" -gt 0 ]
}

is_cut_off() {
    if reaches "10.0.$n.1"; then
        fail "the peer answered"
    fi
}

# With forced loopback the port receives its own requests, and nothing reaches the peer.
forced_loopback() {
    ethtool -K "$link" loopback on
    ip neighbour flush dev "$link"
    expect_counter_rises rx_packets is_cut_off
    ethtool -K "$link" loopback off
    await 10 reaches "10.0.$n.1"
}

# test_both_ports MODULE-PARAMETER...
test_both_ports() {
    step 120 modprobe mlx4_core "$@"
    step 120 modprobe mlx4_en
    for n in 0 1; do
        await 30 has_port
        link=$(interface_of_port)
        # The first port rings doorbells, and the second writes small WQEs by BlueFlame.
        [ "$n" = 1 ] || ethtool --set-priv-flags "$link" blueflame off
        step 30 bring_up
        step 60 pings 300
        step 60 expect_counter_rises rx_csum_good download "10.0.$n.1"
        step 60 expect_counter_rises tso_packets upload "10.0.$n.1"
        step 30 oversize
        step 30 promiscuous
        step 30 self_test
        step 30 forced_loopback
        [ $# = 0 ] || step 30 drop_rule
    done
    step 30 check_rss xor
    step 30 check_rss toeplitz
    step 30 jumbo_frames
    step 10 check_no_checksum_errors
    step 120 modprobe --remove mlx4_en mlx4_core
}

test_both_ports
test_both_ports log_num_mgm_entry_size=-1 enable_64b_cqe_eqe=0
step 10 check_kernel_log 'mlx[45]|eth[0-9]'
