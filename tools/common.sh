# shellcheck shell=bash
# What ./demo, ./check and CI share. They source it from the top of the tree.
PATH=$PATH:/usr/sbin:/sbin
export NFSRDMA_LAB_CACHE=${NFSRDMA_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nfsrdma-lab}
# Meson includes grouped sources by absolute paths, which would keep build folders from sharing objects.
export CCACHE_BASEDIR=$PWD

step() { printf '\n== %s (%d s)\n' "$*" "$SECONDS"; }

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "this step needs root, and there is no sudo: $*"
        sudo "$@"
    fi
}

# install_packages GROUP...: installs what is missing of those groups in tools/packages.
install_packages() {
    local group package missing=() services=()
    command -v apt-get >/dev/null || die "this needs Debian 12; elsewhere, see docs/contributing.md"
    for group; do
        while read -r package; do
            [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
        done < <(sed -n "s/^$group //p" tools/packages | tr ' ' '\n')
    done
    ((${#missing[@]} > 0)) || return 0
    step "Installing ${missing[*]}"
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install "${missing[@]}" >/dev/null

    # Debian starts a server that it installs. These are wanted only inside the lab.
    for package in "${missing[@]}"; do
        case $package in
        nfs-kernel-server) services+=(nfs-server.service) ;;
        nfs-ganesha) services+=(nfs-ganesha.service) ;;
        krb5-kdc | krb5-admin-server) services+=("$package.service") ;;
        autofs) services+=(autofs.service) ;;
        prometheus) services+=(prometheus.service) ;;
        rpcbind) services+=(rpcbind.socket rpcbind.service) ;;
        esac
    done
    if [[ -d /run/systemd/system ]] && ((${#services[@]} > 0)); then
        as_root systemctl disable --now --quiet "${services[@]}"
    fi
}

# build [MESON OPTION]...: configures and compiles in build/.
build() {
    step "Building"
    if [[ ! -e build/build.ninja ]]; then
        meson setup build "$@" >/dev/null || die "Meson failed: see build/meson-logs/meson-log.txt"
    elif (($# > 0)); then
        meson configure build "$@"
    fi
    ninja -C build -j "$(nproc)"
}

# Compiles in build-clang/. Each target is one unit, so a local name that two files share fails here, and not on the
# day when they first fall into one group.
build_with_clang() {
    [[ -e build-clang/build.ninja ]] || CC='ccache clang-19' CXX='ccache clang++-19' \
        meson setup build-clang -Dtests=true -Dwerror=true -Dbuildtype=plain -Dunity_size=1000 >/dev/null
    nice -n 19 ninja -C build-clang -j "$(nproc)"
}
