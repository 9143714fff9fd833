# shellcheck shell=bash
# The host's side of pairs.sh. Each card sends and receives raw frames for the other, so no frame is
# lost however slow the guest is.

# boot_pairs OPTION...: boots with four cards in two cabled pairs. The IOMMU is in pass-through
# mode, because mapping each buffer is slow and the scenario `linux` tests that already.
boot_pairs() {
    boot "$@" --append iommu=pt --deadline 800 \
        --vdev model0,card=cx5,peer=model1 --vdev model1,card=cx6dx \
        --vdev model2,card=cx7,peer=model3 --vdev model3,card=cx8
    expect_clean_report
    expect "$REPORT" '.models[].counters | .dropped_error == 0 and .dropped_no_buffer == 0'
}
