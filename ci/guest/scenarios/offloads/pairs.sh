# shellcheck shell=bash
# The guest's side of cards that are cabled in pairs. Checks work on $link, whose far end is $peer.

# shellcheck source=ci/guest/scenarios/linux/checks.sh
. "$SCENARIO/../linux/checks.sh"

# shellcheck disable=SC2034
V6='from=[fd00::1]:1000 to=[fd00::2]:2000'
links=()

has_carrier() {
    [ "$(<"/sys/class/net/$1/operstate")" = up ]
}

set_up() {
    ethtool -K "$1" gro off
    ip link set "$1" up
    ip link add "$1.5" link "$1" up type vlan id 5
    await 30 has_carrier "$1.5"
}

load() {
    local card
    # Without addresses of their own the links stay silent.
    echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode
    step 200 modprobe mlx5_core
    for card in "${CARDS[@]}"; do
        links+=("$(interface_of "$card")")
        step 60 set_up "${links[-1]}"
    done
}

# on_each_card CHECK...
on_each_card() {
    local check
    for n in "${!links[@]}"; do
        # shellcheck disable=SC2034
        link=${links[n]} peer=${links[n ^ 1]}
        echo "card $n is $link"
        for check in "$@"; do
            step 120 "$check"
        done
    done
}

unload() {
    step 200 modprobe --remove mlx5_core
    step 30 check_kernel_log 'mlx[45]|eth[0-9]'
}
