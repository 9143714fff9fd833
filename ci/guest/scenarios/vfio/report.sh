# shellcheck shell=bash disable=SC2154
# Takes a report as the first user of a card would: once too early, and once after the set-up.

report_too_early() {
    expect_refusal 'the doctor found problems: driver' mlx-testpmd -a "$1" --report early.json
    expect early.json '.ok == false and .complete and .card.product == "ConnectX-7"'
    expect early.json '.checks[0].detail | test("bind it to vfio-pci first")'
}

report() {
    "${AS_USER[@]}" mlx-testpmd -a "$1" --report /tmp/card.json >/tmp/text 2>&1 || fail "$(cat /tmp/text)"
    cp /tmp/card.json .
    expect card.json '.ok and .card.modelled == false and .pci.size == 4096'
    expect card.json '[.doctor[] | select(.result == "ok") | .check] | contains(["driver", "iommu", "permissions"])'
    expect card.json '[.checks[] | select(.result == "passed")] | length >= 55'
    if grep -F "$1" early.json card.json; then
        fail "a report has the card's PCI address"
    fi
}

step 30 report_too_early "${CARDS[0]}"
step 30 mlx-devbind --bind vfio-pci "${CARDS[0]}"
give_to_user "${CARDS[0]}"
ulimit -l $((256 * 1024))
step 300 report "${CARDS[0]}"
