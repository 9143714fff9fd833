# shellcheck shell=bash
# Our driver on the kernel's VFIO.
boot --vdev model0,card=cx5
expect "$REPORT" '.models[] | .counters.frames_sent > 0 and .leftovers == []'
