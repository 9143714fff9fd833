# shellcheck shell=bash
# Loads mlx5_ib, runs send.c with $1 pages on each card, and unloads it. Twice.

PAGES=$1

has_carrier() {
    [ "$(<"/sys/class/net/$1/carrier")" = 1 ]
}

# send N
send() {
    local link
    link=$(interface_of "${CARDS[$1]}")
    ip link set "$link" up
    await 10 has_carrier "$link"
    ./send "$(ls "/sys/bus/pci/devices/${CARDS[$1]}/infiniband")" "$PAGES" >>"sent$1.txt"
}

clean_log() {
    local unexplained
    unexplained=$(dmesg --level=emerg,alert,crit,err,warn |
        sed -n '/Failed to get valid vendor specific ID/d; /mlx5\|infiniband\|WARNING\|BUG\|DMAR/p')
    [ -z "$unexplained" ] || fail "the kernel logged:"$'\n'"$unexplained"
}

echo never >/sys/kernel/mm/transparent_hugepage/enabled
# A translating IOMMU shows the model each unmapping, but makes a region's addresses consecutive.
# Without translation they are as scattered as the guest's pages.
for domain in DMA identity; do
    for card in "${CARDS[@]}"; do
        echo "$domain" >"/sys/bus/pci/devices/$card/iommu_group/type"
    done
    step 60 modprobe mlx5_core
    step 60 modprobe mlx5_ib
    for n in "${!CARDS[@]}"; do
        step 60 send "$n"
    done
    step 60 modprobe --remove mlx5_ib
    step 60 modprobe --remove mlx5_core
done
step 10 clean_log
