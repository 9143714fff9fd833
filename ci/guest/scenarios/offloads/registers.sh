# shellcheck shell=bash disable=SC2154
# ethtool reads and sets the registers of $link's port.

# ethtool_shows OPTION PATTERN...: each pattern matches a line of ethtool's output.
ethtool_shows() {
    local pattern
    ethtool ${1:+"$1"} "$link" >/tmp/said
    for pattern in "${@:2}"; do
        grep -qE "$pattern" /tmp/said || return 1
    done
}

expect_ethtool() {
    ethtool_shows "$@" || fail "ethtool $1 lacks one of: ${*:2}"$'\n'"$(</tmp/said)"
}

registers() {
    expect_ethtool -m 'Identifier.*QSFP28' 'Vendor PN.*QSFP28-100G-SR4' '100G Base-SR4' 'wavelength.*850\.0' \
        'Module temperature.* 35\.50 ' 'Module voltage.* 3\.3000 ' 'Rcvr.*Channel 4.* 0\.7000 mW'

    expect_ethtool -a 'RX:\s+on' 'TX:\s+on'
    ethtool -A "$link" rx off
    expect_ethtool -a 'RX:\s+off' 'TX:\s+on'

    expect_ethtool '' 'Speed: 100000Mb' 'Auto-negotiation: on' 25000baseCR
    expect_ethtool --show-fec 'Configured.*: Auto' 'Active.*: RS'
    ethtool -s "$link" speed 25000 autoneg off
    await 30 ethtool_shows '' 'Speed: 25000Mb' 'Auto-negotiation: off'
    ethtool --set-fec "$link" encoding baser
    await 30 ethtool_shows --show-fec 'Configured.*: BaseR' 'Active.*: BaseR'
    # 10000baseKR and 40000baseCR4.
    ethtool -s "$link" autoneg on advertise 0x1080000
    await 30 ethtool_shows '' 'Speed: 40000Mb' 'Auto-negotiation: on'
    # Linux toggled the link for each of the three.
    expect_ethtool -S 'link_down_events_phy: 3$'
}
