# shellcheck shell=bash
# Loads ib_mthca, registers $1 pages on each card through rdma-core, and unloads it. Twice.

PAGES=$1

# ibv_rc_pingpong registers its buffer and makes a CQ and a QP. Then it finds the port down.
register() {
    local device output
    device=$(ls "/sys/bus/pci/devices/$1/infiniband")
    output=$(ibv_rc_pingpong --ib-dev "$device" --size $((PAGES * 4096)) 2>&1) || true
    [ "$output" = "Couldn't get local LID" ] || fail "ibv_rc_pingpong on $device: $output"
}

echo never >/sys/kernel/mm/transparent_hugepage/enabled
step 60 modprobe ib_uverbs
# A translating IOMMU shows the model each unmapping, but makes a buffer's addresses consecutive.
# Without translation they are as scattered as the guest's pages.
for domain in DMA identity; do
    for card in "${CARDS[@]}"; do
        echo "$domain" >"/sys/bus/pci/devices/$card/iommu_group/type"
    done
    step 60 modprobe ib_mthca
    for card in "${CARDS[@]}"; do
        [ "$(driver_of "$card")" = ib_mthca ] || fail "ib_mthca refused $card: $(dmesg | tail)"
        step 30 register "$card"
    done
    step 60 modprobe --remove ib_mthca
done
step 10 check_kernel_log 'mthca|infiniband'
