# shellcheck shell=bash
step 20 modprobe -a vfio-pci vfio_iommu_type1
echo vfio-pci >"/sys/bus/pci/devices/${CARDS[0]}/driver_override"
echo "${CARDS[0]}" >/sys/bus/pci/drivers_probe
step 30 mlx-testpmd -a "${CARDS[0]}" --duration 1 -- --tx-first
