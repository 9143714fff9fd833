# shellcheck shell=bash
# Tests each card's receive offloads and steering, and then its port registers.

# shellcheck source=ci/guest/scenarios/offloads/pairs.sh
. "$SCENARIO/pairs.sh"
# shellcheck source=ci/guest/scenarios/offloads/registers.sh
. "$SCENARIO/registers.sh"

# Microsoft's verification suite for RSS: source, destination, and the hash without and with ports.
KEY=6d:5a:56:da:25:5b:0e:c2:41:67:25:3d:43:a3:8f:b0:d0:ca:2b:cb:ae:7b:30:b4:77:cb:2d:a3:80:30:f2:0c:6a:42:b7:3b:be:ac:01:fa
VECTORS='66.9.149.187:2794 161.142.100.80:1766 0x323e8fc2 0x51ccc178
199.92.111.2:14230 65.69.140.83:4739 0xd718262a 0xc626b0ea
24.19.198.95:12898 12.22.207.184:38024 0xd2d0a5de 0x5c2b394a
[3ffe:2501:200:1fff::7]:2794 [3ffe:2501:200:3::1]:1766 0x2cc18cd5 0x40207d3d'

expect_received() {
    ./receive "$link" "$peer"
}

# checksum_cases GOOD BAD: prints frames with right and wrong checksums, with these two outcomes.
checksum_cases() {
    local frame
    for frame in tcp udp "tcp $V6" "udp $V6"; do
        echo "$frame => checksum=$1"
        echo "$frame bad=l4 => checksum=$2"
    done
    echo "udp bad=ip => checksum=$2"
}

stack_counted() {
    [ "$(nstat --noupdate '*CsumErrors' 'Udp*NoPorts' | awk '!/^#/ { printf "%s=%s ", $1, $2 }')" = "$1 " ]
}

checksums() {
    ethtool --set-priv-flags "$link" rx_no_csum_complete on
    checksum_cases good unverified | expect_received
    ethtool --set-priv-flags "$link" rx_no_csum_complete off

    # Now the stack verifies checksums from the card's CHECKSUM_COMPLETE sum. It logs a warning if
    # that sum is wrong for a good frame.
    ip address add 10.0.0.2/24 dev "$link"
    ip address add fd00::2/64 dev "$link" nodad
    nstat --nooutput
    checksum_cases summed summed | expect_received
    await 20 stack_counted "TcpInCsumErrors=2 UdpNoPorts=1 UdpInCsumErrors=1 Udp6NoPorts=1 Udp6InCsumErrors=1 IpExtInCsumErrors=1"
    ip address flush dev "$link"
}

vlans() {
    # Tag 40965 is VLAN 5 with priority 5.
    expect_counter_rises rx_steer_missed_packets expect_received <<END
udp vlan=5 => stripped=5
tcp vlan=40965 $V6 => stripped=40965
udp vlan=6 => dropped
END
    ethtool -K "$link" rxvlan off rx-vlan-filter off
    expect_received <<END
udp vlan=5 => stripped=none
udp vlan=6 => stripped=none
END
    ethtool -K "$link" rxvlan on rx-vlan-filter on
}

# hash_cases EXPRESSION: prints the RSS vectors as cases. The expression gives the queue that the
# redirection table holds at index `entry`.
hash_cases() {
    local from to addresses ports frame hash entry
    while read -r from to addresses ports; do
        for frame in other tcp udp "tcp gre=1"; do
            hash=$ports
            [ "$frame" != other ] || hash=$addresses
            # shellcheck disable=SC2034
            entry=$((hash % 256))
            echo "$frame from=$from to=$to => hash=$hash queue=$(($1))"
        done
    done <<<"$VECTORS"
}

hashing() {
    # Linux starts with the symmetric hash.
    expect_received <<END
tcp from=10.1.2.3:4567 to=172.16.9.8:80 => checksum=summed
tcp from=172.16.9.8:80 to=10.1.2.3:4567 => hash=same
END
    ethtool -X "$link" hfunc toeplitz hkey "$KEY" xfrm none equal 3
    hash_cases 'entry % 3' | expect_received
    ethtool -X "$link" weight 1 1 1 1
    hash_cases 'entry / 64' | expect_received
}

rule() {
    ethtool -N "$link" flow-type "$@"
}

# In ethtool's masks a set bit is ignored. Linux puts a rule with more fields first, whatever its
# location, and Ethernet rules last.
rules() {
    ethtool -X "$link" equal 1
    ethtool -K "$link" ntuple on
    rule ether src 02:00:00:00:77:00 m 00:00:00:00:00:ff action 3 loc 0
    rule udp4 src-ip 10.9.0.0 m 0.0.255.255 action 2 loc 1
    rule udp4 src-ip 10.9.0.0 m 0.0.255.255 dst-port 53 action -1 loc 2
    rule tcp4 dst-port 0x1030 m 0x0f0f action 1 loc 3
    rule tcp6 dst-ip fd00:7:: m ::ffff:ffff action 2 loc 4
    rule udp6 vlan 5 m 0xf000 action 1 loc 5
    expect_received <<END
other source=02:00:00:00:77:12 => queue=3
other source=02:00:00:00:78:12 => queue=0
udp from=10.9.200.1:1 => queue=2
udp from=10.8.200.1:1 => queue=0
tcp from=10.9.200.1:1 => queue=0
udp from=10.9.200.1:1 source=02:00:00:00:77:12 => queue=2
udp from=10.9.200.1:1 to=10.0.0.2:53 => dropped
udp from=10.8.200.1:1 to=10.0.0.2:53 => queue=0
tcp to=10.0.0.2:$((0x1a3b)) => queue=1
tcp to=10.0.0.2:$((0x1a4b)) => queue=0
udp to=10.0.0.2:$((0x1a3b)) => queue=0
tcp from=[fd00::1]:1 to=[fd00:7::1234:5678]:2 => queue=2
tcp from=[fd00::1]:1 to=[fd00:7::1:1234:5678]:2 => queue=0
udp $V6 vlan=5 => queue=1
udp $V6 => queue=0
END
    ethtool -N "$link" delete 2
    expect_received <<<'udp from=10.9.200.1:1 to=10.0.0.2:53 => queue=2'
}

mount -t tracefs tracefs /sys/kernel/tracing
echo 1 >/sys/kernel/tracing/events/net/napi_gro_receive_entry/enable
load
on_each_card checksums vlans hashing rules
on_each_card registers
unload
