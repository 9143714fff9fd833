# shellcheck shell=bash disable=SC2154
# ethtool reads and sets the registers of $link's port.

# says OPTION PATTERN...: each pattern matches a line of ethtool's output.
says() {
    local pattern
    ethtool ${1:+"$1"} "$link" >/tmp/said
    for pattern in "${@:2}"; do
        grep -qE "$pattern" /tmp/said || return 1
    done
}

shows() {
    says "$@" || fail "ethtool $1 lacks one of: ${*:2}"$'\n'"$(</tmp/said)"
}

registers() {
    shows -m 'Identifier.*QSFP28' 'Vendor PN.*QSFP28-100G-SR4' '100G Base-SR4' 'wavelength.*850\.0' \
        'Module temperature.* 35\.50 ' 'Module voltage.* 3\.3000 ' 'Rcvr.*Channel 4.* 0\.7000 mW'

    shows -a 'RX:\s+on' 'TX:\s+on'
    ethtool -A "$link" rx off
    shows -a 'RX:\s+off' 'TX:\s+on'

    shows '' 'Speed: 100000Mb' 'Auto-negotiation: on' 25000baseCR
    shows --show-fec 'Configured.*: Auto' 'Active.*: RS'
    ethtool -s "$link" speed 25000 autoneg off
    await 30 says '' 'Speed: 25000Mb' 'Auto-negotiation: off'
    ethtool --set-fec "$link" encoding baser
    await 30 says --show-fec 'Configured.*: BaseR' 'Active.*: BaseR'
    # 10000baseKR and 40000baseCR4.
    ethtool -s "$link" autoneg on advertise 0x1080000
    await 30 says '' 'Speed: 40000Mb' 'Auto-negotiation: on'
    # Linux toggled the link for each of the three.
    shows -S 'link_down_events_phy: 3$'
}
