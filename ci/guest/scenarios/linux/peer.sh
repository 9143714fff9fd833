# shellcheck shell=bash
# The host's side of checks.sh: TAP devices, and servers behind them.

# shellcheck source=ci/guest/scenarios/linux/cards.sh
. "$SCENARIO/../linux/cards.sh"

# add_wire N: makes the TAP device wireN.
add_wire() {
    ip tuntap add "wire$1" mode tap
    ip link set "wire$1" address "$PEER_MAC" mtu 9000 txqueuelen 10000 up
    ip address add "10.0.$1.1/24" dev "wire$1"
    ip neighbour add "10.0.$1.4" lladdr 02:00:00:00:00:04 dev "wire$1"
}

head -c 10M /dev/urandom >payload
"$TREE/usr/bin/busybox" nc -ll -p "$DOWNLOAD" -e cat payload &
"$TREE/usr/bin/busybox" nc -ll -p "$UPLOAD" -e sha256sum &
