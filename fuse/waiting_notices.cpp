#include "fuse/waiting_notices.hpp"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {
namespace {

// If a step is refused, the thread goes on with the shared device, and only the supervisor can free it.
void part_from_process(const WaitingNotices& kept) {
    const int highest = std::max(kept.device, kept.loop_wakeup);
    if (close_range(static_cast<unsigned>(highest) + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0) return;
    for (int each = 0; each < highest; ++each) {
        if (each != kept.device && each != kept.loop_wakeup) close(each);
    }
    const io::Descriptor twin(open("/dev/fuse", O_RDWR | O_CLOEXEC));
    auto original = static_cast<uint32_t>(kept.device);
    if (twin && ioctl(twin.get(), FUSE_DEV_IOC_CLONE, &original) == 0) dup2(twin.get(), kept.device);
}

template <class Body>
void send_notice(const WaitingNotices& through, fuse_notify_code code, Body body, iovec tail = {}) {
    thread_local bool has_parted = false;
    if (!std::exchange(has_parted, true)) part_from_process(through);

    fuse_out_header header{static_cast<uint32_t>(sizeof header + sizeof body + tail.iov_len), code, 0};
    const std::array parts{iovec{&header, sizeof header}, iovec{&body, sizeof body}, tail};
    // The kernel refuses a name or a node that it does not have.
    std::ignore = writev(through.device, parts.data(), parts.size());
}

} // namespace

void WaitingNotices::drop_name(uint64_t directory, const std::string& name, bool only_expires) const {
    constexpr uint32_t expire_only = 1;
    const fuse_notify_inval_entry_out entry{directory, static_cast<uint32_t>(name.size()),
                                            only_expires ? expire_only : 0};
    send_notice(*this, FUSE_NOTIFY_INVAL_ENTRY, entry, {const_cast<char*>(name.c_str()), name.size() + 1});
}

void WaitingNotices::drop_pages(uint64_t node) const {
    send_notice(*this, FUSE_NOTIFY_INVAL_INODE, fuse_notify_inval_inode_out{node, 0, 0});
}

// No notification is just for the size, and from Linux 5.16 a store of no bytes leaves it alone. But
// fuse_notify_store() raises it before it copies. So this offers the last byte from memory that cannot be
// read: the copy fails, and the page stays as it was.
void WaitingNotices::raise_size(uint64_t node, uint64_t size) const {
    static void* const unreadable = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    send_notice(*this, FUSE_NOTIFY_STORE, fuse_notify_store_out{node, size - 1, 1}, {unreadable, 1});
}

} // namespace nfsrdma::fuse
