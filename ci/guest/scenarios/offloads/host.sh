# shellcheck shell=bash
# Linux's unmodified mlx5_core drives the receive offloads, the steering and the port's registers of
# cx5 and later. Linux 6.12 cannot turn the symmetric hash off, which the Toeplitz vectors need, so
# the file `kernel` asks for a later one.

# shellcheck source=ci/guest/scenarios/offloads/cables.sh
. "$SCENARIO/cables.sh"

compile receive
# Linux makes a queue for each processor.
boot_pairs --cpus 4
