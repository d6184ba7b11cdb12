# shellcheck shell=bash
# Makes Debian roots, and runs commands in them.

mirror() {
    local known
    # shellcheck disable=SC2016 # apt expands it
    known=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
    echo "${NFSRDMA_MIRROR:-${known:-http://deb.debian.org/debian}}"
}

# make_root ROOT SUITE
make_root() {
    local proxy=${http_proxy:-}
    eval "$(apt-config shell proxy Acquire::http::Proxy)"
    http_proxy=$proxy debootstrap --variant=minbase --include=ca-certificates "$2" "$1" "$(mirror)" >/dev/null
    cp /etc/hosts "$1/etc"
    printf '%s\n' 'APT::Install-Recommends "false";' 'DPkg::Options:: "--force-unsafe-io";' \
        ${proxy:+"Acquire::http::Proxy \"$proxy\";"} >"$1/etc/apt/apt.conf.d/50tests"
    # No package may start a service.
    install /dev/stdin "$1/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'
    inside "$1" 'apt-get -qq update'
}

# share_ccache ROOT: from now on it compiles through this machine's cache, if there is one.
share_ccache() {
    command -v ccache >/dev/null || return 0
    inside "$1" 'apt-get -qq install ccache >/dev/null'
    mkdir -p "$(ccache --get-config cache_dir)"
    ccache --get-config cache_dir >"$1/ccache.source"
    printf 'max_size = %s\n' "$(ccache --get-config max_size)" >"$1/etc/ccache.conf"
    mkdir "$1/ccache"
}

# inside ROOT COMMAND: the mounts end with the command, so removing a root never reaches through one.
inside() {
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --mount bash -ec '
        mount --bind "$1" "$1"
        mount -t proc proc "$1/proc"
        mount --rbind /dev "$1/dev"
        mount -t tmpfs tmpfs "$1/dev/shm"
        [[ ! -e $1/ccache.source ]] || mount --bind "$(<"$1/ccache.source")" "$1/ccache"
        exec chroot "$1" env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 \
            DEBIAN_FRONTEND=noninteractive CCACHE_DIR=/ccache bash -euo pipefail -c "$2"' - "$@"
}
