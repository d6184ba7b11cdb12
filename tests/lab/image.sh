# shellcheck shell=bash
# What the scripts that prepare a guest's kernel share.
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
cache=${NFSRDMA_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nfsrdma-lab}
image=$cache/$(cat "$0" "$here/image.sh" "$here/guest-init" | sha256sum | cut -c1-16)
modules=(virtio_pci virtio_net virtio_blk 9p 9pnet_virtio overlay autofs4 veth brd loop ext4 xfs nfsd nfsv3 nfsv4
    rpcrdma rdma_ucm rdma_rxe tcp_diag nfs_layout_flexfiles nfs_layout_nfsv41_files)
apt_options=(-o "APT::Sandbox::User=$(id -un)")

say() { echo "lab: $*" >&2; }

# dependency PACKAGE PATTERN: the first dependency of PACKAGE whose name matches.
dependency() {
    apt-cache "${apt_options[@]}" depends "$1" |
        awk -v pattern="$2" '$1 == "Depends:" && $2 ~ pattern && !seen++ {print $2}'
}

# unpack PACKAGE...: into $work/tree. They are never installed, so the host keeps its own kernel.
unpack() {
    local deb
    (cd "$work" && apt-get "${apt_options[@]}" -qq download "$@")
    for deb in "$work"/*.deb; do
        dpkg -x "$deb" "$work/tree"
        rm "$deb"
    done
}

# pack RELEASE KERNEL [MODULE FILE]...: the modules are numbered in the order in which they must be loaded.
pack() {
    local root=$work/initramfs order=100 module
    mkdir -p "$root"/{bin,modules} "$work/image"
    depmod -b "$work/tree" "$1"
    while read -r module; do
        # The emulated processor may lack the instruction that this one needs.
        [[ $module == *crc32c-intel* ]] && continue
        order=$((order + 1))
        xz -dc "$module" >"$root/modules/$order-$(basename "$module" .xz)"
    done < <(modprobe -d "$work/tree" -S "$1" -a --show-depends "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}')
    for module in "${@:3}"; do cp "$module" "$root/modules/999-${module##*/}"; done
    cp /bin/busybox "$root/bin/"
    cp "$here/guest-init" "$root/init"
    (cd "$root" && find . | cpio --quiet -o -H newc) >"$work/image/initrd"
    cp "$2" "$work/image/vmlinuz"
}

# provide FUNCTION: prints the image's folder. If the cache lacks it, the function makes it in $work.
provide() {
    if [[ ! -d $image ]]; then
        mkdir -p "$cache"
        # Not inside the cache: the kernel's build system cannot work under a path with a space.
        work=$(mktemp -d /var/tmp/nfsrdma-kernel.XXXXXX)
        trap 'rm -rf "$work" "$image.$$"' EXIT
        "$1" >&2
        mv "$work/image" "$image.$$"
        mv -T "$image.$$" "$image" 2>/dev/null || [[ -d $image ]]
    fi
    echo "$image"
}
