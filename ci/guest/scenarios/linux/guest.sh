# shellcheck shell=bash
# Loads mlx5_core, runs taps.sh or cable.sh, unloads it and reads the kernel's log.

# shellcheck source=ci/guest/scenarios/linux/checks.sh
. "$SCENARIO/checks.sh"

step 120 modprobe mlx5_core

# shellcheck source=/dev/null
. "$SCENARIO/$1.sh"
step 10 check_no_checksum_errors
step 120 modprobe --remove mlx5_core
step 10 check_kernel_log 'mlx[45]|eth[0-9]'
