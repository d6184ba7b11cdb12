#include "fuse/handshake.hpp"

#include <unistd.h>

#include <cstring>

namespace nfsrdma::fuse {
namespace {

// The newest whose requests libfuse 3.14 can decode. Flags work whatever the version.
constexpr uint32_t protocol_minor = 38;
constexpr uint32_t first_minor_to_expire_names = 38;
// From Linux 6.6, and not in older headers.
constexpr uint64_t direct_io_allow_mmap = uint64_t{1} << 36;
constexpr uint64_t has_resend = uint64_t{1} << 39;    // from Linux 6.9
constexpr uint64_t over_io_uring = uint64_t{1} << 41; // from Linux 6.14

// Never the write-back cache: with it the kernel ignores the server's sizes and times. Never FUSE_POSIX_ACL:
// with it the kernel decides by itself who may do what. Never FUSE_CACHE_SYMLINKS: with it anyone may read
// and follow a link.
uint64_t wanted_flags(const MountOptions& options) {
    uint64_t wanted = FUSE_INIT_EXT | FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES | FUSE_MAX_PAGES |
                      FUSE_ATOMIC_O_TRUNC | FUSE_AUTO_INVAL_DATA | FUSE_PARALLEL_DIROPS |
                      FUSE_EXPORT_SUPPORT | direct_io_allow_mmap;
    // A default ACL overrides the umask.
    wanted |= FUSE_DONT_MASK;
    // The server clears set-id bits.
    wanted |= FUSE_HANDLE_KILLPRIV | FUSE_HANDLE_KILLPRIV_V2;
    // Not READDIRPLUS_AUTO, which takes details for one page of entries and leaves the rest to be looked up.
    if (options.readdirplus) wanted |= FUSE_DO_READDIRPLUS;
    if (!options.local_range_locks) wanted |= FUSE_POSIX_LOCKS;
    if (!options.local_flocks) wanted |= FUSE_FLOCK_LOCKS;
    if (options.io_uring) wanted |= over_io_uring;
    return wanted;
}

} // namespace

Handshake::Handshake(io::ConstBytes offer, const MountOptions& options) {
    fuse_init_in kernel{};
    std::memcpy(&kernel, offer.data(), std::min(offer.size(), sizeof kernel));
    const uint64_t offered = kernel.flags | uint64_t{kernel.flags2} << 32;
    const uint64_t flags = wanted_flags(options) & offered;
    answer.major = FUSE_KERNEL_VERSION;
    answer.minor = protocol_minor;
    answer.max_readahead = kernel.max_readahead;
    answer.flags = static_cast<uint32_t>(flags);
    answer.flags2 = static_cast<uint32_t>(flags >> 32);
    answer.max_background = answer.congestion_threshold = background_requests;
    answer.max_write = largest_transfer;
    answer.max_pages = static_cast<uint16_t>(largest_transfer / static_cast<size_t>(getpagesize()));
    answer.time_gran = 1;
    can_expire_names = kernel.minor >= first_minor_to_expire_names;
    uses_io_uring = (flags & over_io_uring) != 0;
    can_resend = (offered & has_resend) != 0;
}

} // namespace nfsrdma::fuse
