# shellcheck shell=bash
# The host's side of pairs.sh. Each card sends and catches raw frames for the other, so no frame is
# lost however slow the guest is.

# boot_pairs OPTION...: mapping each buffer would only cost time, as the scenario `linux` covers it.
boot_pairs() {
    boot "$@" --append iommu=pt --deadline 800 \
        --vdev model0,card=cx5,peer=model1 --vdev model1,card=cx6dx \
        --vdev model2,card=cx7,peer=model3 --vdev model3,card=cx8
    expect "$REPORT" '.models[] | .violations + .unknown_commands + .leftovers == []'
    expect "$REPORT" '.models[].counters | .dropped_error + .dropped_no_buffer == 0'
}
