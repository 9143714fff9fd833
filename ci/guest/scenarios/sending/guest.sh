# shellcheck shell=bash
# Sends the same frames with the offloads on and off.

# shellcheck source=ci/guest/scenarios/offloads/pairs.sh
. "$SCENARIO/../offloads/pairs.sh"

# sends FILE: records what the peer receives, which is 16 frames without a tag and then the same 16
# with one.
sends() {
    local device
    for device in "$link" "$link.5"; do
        ./send "$device" "$peer" <<END
tcp data=333
udp data=333
tcp data=333 $V6
udp data=333 $V6
tcp data=4321 mss=1000
tcp data=4321 mss=1400 $V6
udp data=3000 mss=1000
END
    done >"$1"
}

send_counts() {
    ethtool -S "$link" | awk '/ tx_(csum_partial|tso_packets|added_vlan_packets):/ { printf "%s ", $2 }'
}

# The card's checksums, segments and tags are those of Linux's own software, byte for byte.
sending() {
    local counts
    sends /tmp/by-card
    counts=$(send_counts)
    [ "$counts" = "6 7 14 " ] || fail "large sends, tags and checksums left to the card: $counts"
    ethtool -K "$link" tx off txvlan off tx-udp-segmentation off >/dev/null
    sends /tmp/by-linux
    [ "$(send_counts)" = "$counts" ] || fail "Linux still left work to the card"
    cmp /tmp/by-card /tmp/by-linux
    [ "$(grep -c '^0000:0 ' /tmp/by-card) $(grep -c '^8100:5 ' /tmp/by-card)" = "16 16" ]
}

load
on_each_card sending
unload
