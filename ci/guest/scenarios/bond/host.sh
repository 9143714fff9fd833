# shellcheck shell=bash
# Linux's unmodified bonding, mlx5_core and mlx5_ib join the two functions of a card by firmware LAG.
# Each port has a loopback plug, so a frame comes back by the port that it left.

compile exchange -libverbs
boot --append ipv6.disable_ipv6=1 --vdev model0,card=cx6dx --vdev model1,port_of=model0

expect_clean_report
expect "$REPORT" '.models | length == 2'
# Each of the two cables is pulled once and plugged in again.
expect "$REPORT" '.models[0].counters | .lags_created == 1 and .lag_remaps >= 4 and .frames_merged == 12'
expect "$REPORT" '.models[1].counters.frames_demuxed == 4'
