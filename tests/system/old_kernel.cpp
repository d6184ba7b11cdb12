// Preloaded into a mount, it hides FUSE_HAS_RESEND in the kernel's INIT, as Linux before 6.9 lacks it.
#include <linux/fuse.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstddef>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
extern "C" [[gnu::visibility("default")]] ssize_t readv(int device, const iovec* parts, int count) {
    constexpr size_t second_flags =
        (sizeof(fuse_in_header) + offsetof(fuse_init_in, flags2)) / sizeof(uint32_t);
    constexpr uint32_t has_resend = 1U << 7;
    constexpr size_t least_size = (second_flags + 1) * sizeof(uint32_t);
    const ssize_t size = syscall(SYS_readv, device, parts, count);
    if (size < static_cast<ssize_t>(least_size) || parts[0].iov_len < least_size) return size;
    const auto* header = static_cast<const fuse_in_header*>(parts[0].iov_base);
    if (header->opcode == FUSE_INIT && header->len == size)
        static_cast<uint32_t*>(parts[0].iov_base)[second_flags] &= ~has_resend;
    return size;
}
