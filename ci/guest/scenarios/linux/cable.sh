# shellcheck shell=bash
# Tests VLAN tags, tunnels and IPv6 between two cabled cards. The second card is in a network
# namespace of its own.

near=$(interface_of "${CARDS[0]}")
far=$(interface_of "${CARDS[1]}")

peer() {
    ip netns exec peer "$@"
}

# on_both FUNCTION: calls it with the interface and the last parts of its own and the other address.
on_both() {
    "$1" "$near" 1 2
    peer bash -ec "$(declare -f "$1"); $1 $far 2 1"
}

set_up() {
    # The stack checks every checksum itself, so that the cards cannot agree on a wrong one.
    ethtool -K "$1" rx off
    ip link set "$1" mtu 1600 up
    ip address add "10.0.0.$2/24" dev "$1"
    ip address add "fd00::$2/64" dev "$1" nodad
    ip link add customer link "$1" type vlan id 5
    ip link add overlay type vxlan id 7 remote "10.0.0.$3" dstport 4789 dev "$1"
    ip link add gre_tunnel type gre local "10.0.0.$2" remote "10.0.0.$3" key 8
    local subnet=0 name
    for name in customer overlay gre_tunnel; do
        ip address add "10.$((++subnet)).0.$2/24" dev "$name"
        ip link set "$name" up
    done
}

# This runs last, because Linux stops stripping tags once there is an 802.1ad interface.
add_service_vlan() {
    ethtool -K "$1" rxvlan off
    ip link add service link "$1" type vlan protocol 802.1ad id 6
    ip address add "10.4.0.$2/24" dev service
    ip link set service up
}

listens() {
    [ -n "$(peer ss --no-header --tcp --listening)" ]
}

# exchange ADDRESS: the payload crosses in both directions.
exchange() {
    local server
    await 20 reaches "$1"
    peer nc -d -l "$1" 5000 >/tmp/there &
    server=$!
    await 10 listens
    nc -N "$1" 5000 </tmp/payload
    wait "$server"
    cmp /tmp/payload /tmp/there

    peer nc -N -l "$1" 5000 </tmp/payload &
    server=$!
    await 10 listens
    nc -d "$1" 5000 | cmp /tmp/payload
    wait "$server"
}

# The size is far from a multiple of any segment size, so the last segment is a short one.
head -c 1000003 payload >/tmp/payload
ip netns add peer
ip link set "$far" netns peer
step 60 on_both set_up

# shellcheck disable=SC2034
link=$near
step 60 expect_counter_rises tx_tso_packets exchange fd00::2
step 60 expect_counter_rises rx_removed_vlan_packets expect_counter_rises tx_added_vlan_packets exchange 10.1.0.2
step 60 expect_counter_rises tx_tso_inner_packets exchange 10.2.0.2
step 60 expect_counter_rises tx_tso_inner_packets exchange 10.3.0.2
step 60 on_both add_service_vlan
step 60 expect_counter_rises tx_added_vlan_packets exchange 10.4.0.2
step 10 check_no_checksum_errors peer
