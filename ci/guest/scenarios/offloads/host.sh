# shellcheck shell=bash
# Linux's unmodified mlx5_core drives the offloads, the steering and the port's registers of cx5 and
# later. The cards are cabled in pairs, and each sends and catches raw frames for the other, so no
# frame is lost however slow the guest is.
#
# Linux makes a queue for each processor. Linux 6.12 cannot turn the symmetric hash off, which the
# Toeplitz vectors need, so the file `kernel` asks for a later one. Mapping each buffer would
# only cost time: the scenario `linux` covers that.

boot --cpus 4 --append iommu=pt --deadline 800 \
    --vdev model0,card=cx5,peer=model1 --vdev model1,card=cx6dx \
    --vdev model2,card=cx7,peer=model3 --vdev model3,card=cx8
expect "$REPORT" '.models[] | .violations + .unknown_commands + .leftovers == []'
expect "$REPORT" '.models[].counters | .segmented_requests > 0 and .dropped_error + .dropped_no_buffer == 0'
