# shellcheck shell=bash
# Builds and caches what a guest is made of, from Debian's packages. Source this after ci/debian.sh.

# One trixie tree holds the guest's programs and the host's QEMU. vfio-user needs QEMU 10.1.
GUEST_PACKAGES=(
    busybox-static ethtool ibverbs-providers ibverbs-utils iproute2 iputils-ping jq kmod
    libc6-dev libibverbs-dev netcat-openbsd pciutils rdma-core
    # What dpdk-testpmd is linked with, and its default mempool driver.
    libjansson4 librte-{bitratestats,bpf,cmdline,crypto-scheduler,gro,gso,latencystats,pdump,mempool-ring}25
    librte-net-{bnxt,bond,dpaa,i40e,iavf,ice,ixgbe,mlx5-}25
)
QEMU_PACKAGES=(qemu-system-x86 qemu-system-common qemu-system-data seabios)
# What the initrd loads to reach the shared folders.
BOOT_MODULES=(virtio_pci 9pnet_virtio 9p)

# cached FOLDER FUNCTION ARGUMENT...: unless FOLDER exists, has `FUNCTION NEW ARGUMENT...` make it.
cached() {
    local folder=$1 build=$2
    shift 2
    [ -d "$folder" ] && return
    mkdir -p "$(dirname "$folder")"
    (
        flock --wait 900 9
        [ -d "$folder" ] && exit
        echo "building $folder" >&2
        rm -rf --one-file-system "$folder.new"
        "$build" "$folder.new" "$@"
        mv "$folder.new" "$folder"
    ) 9>"$CACHE/guest/lock"
}

build_tree() {
    local packages=("${GUEST_PACKAGES[@]}" "${QEMU_PACKAGES[@]/%//trixie-backports}") mirror
    ci/install mmdebstrap debian-archive-keyring
    mirror=$(debian_mirror)
    # The mounts of mmdebstrap end with the namespace, however it is stopped.
    timeout 600 unshare --mount mmdebstrap --quiet --variant=apt --architectures=amd64 \
        --include="${packages[*]}" --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
        trixie "$1" "deb [signed-by=$KEYRING] $mirror "{trixie,trixie-backports}" main"
    mkdir -p "$1/usr/lib/modules"
    # Installing dpdk-dev would bring in every driver of DPDK, and testpmd loads all that it finds.
    trixie_update
    trixie_unpack "$1/dpdk-dev" dpdk-dev/trixie
    mv "$1/dpdk-dev/usr/bin/dpdk-testpmd" "$1/usr/bin/"
    rm -r "$1/dpdk-dev"
}

# build_kernel FOLDER SUITE: vmlinuz, lib/modules, and the initrd's files in boot.
build_kernel() {
    local folder=$1 suite=$2 image parts part release
    ci/install kmod xz-utils
    trixie_update "$suite"
    image=$(trixie_dependency "$suite" linux-image-amd64 '^linux-image-.*-amd64$')
    parts=("$image")
    # Newer kernels come in several packages.
    for part in base binary modules; do
        if part=$(trixie_dependency "$suite" "${image%/*}" "^linux-$part-[0-9]"); then
            parts+=("$part")
        fi
    done
    trixie_unpack "$folder/packages" "${parts[@]}"
    mkdir "$folder/lib"
    mv "$(find "$folder/packages" -type d -path '*/lib/modules')" "$folder/lib/"
    find "$folder" -type f -name 'vmlinuz*' -exec cp {} "$folder/vmlinuz" \; -quit
    rm -r "$folder/packages"
    release=$(ls "$folder/lib/modules")
    # An emulated processor is slow to decompress.
    find "$folder/lib" -regextype egrep \
        -regex '.*/(mellanox|infiniband|vfio|virtio|9p|netfs)/.*\.ko\.xz' -exec unxz {} +
    depmod --basedir "$folder" "$release"

    mkdir -p "$folder/boot/modules"
    cp "$TREE/usr/bin/busybox" "$folder/boot/"
    modprobe --dirname "$folder" --set-version "$release" --show-depends --all "${BOOT_MODULES[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r part; do
        cp "$part" "$folder/boot/modules/"
        basename "$part"
    done >"$folder/boot/order"
}

# Sets TREE and KERNEL, the folders of the programs and of the kernel from the Debian suite $1.
prepare_images() {
    local recipe
    recipe=$(declare -p GUEST_PACKAGES QEMU_PACKAGES | cksum)
    TREE=$CACHE/guest/tree-${recipe%% *}
    cached "$TREE" build_tree
    recipe=$(declare -p BOOT_MODULES | cksum)
    KERNEL=$CACHE/guest/linux-$1-${recipe%% *}
    cached "$KERNEL" build_kernel "$1"
}
