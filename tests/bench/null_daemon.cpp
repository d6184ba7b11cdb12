// null-daemon FOLDER: a libfuse file system that does nothing, which is the limit for any other. Whatever is
// looked up is one file of zeros, whose attributes the kernel may not keep.
#include <fcntl.h>

#include <algorithm>
#include <vector>

#include "fuse/libfuse.hpp"

namespace {

constexpr fuse_ino_t file = FUSE_ROOT_ID + 1;
constexpr off_t file_size = off_t{64} << 20;
constexpr unsigned largest_transfer = 1U << 20;
constexpr unsigned background_requests = 128;

struct stat status_of(fuse_ino_t node) {
    struct stat status{};
    status.st_ino = node;
    status.st_mode = (node == file ? S_IFREG : S_IFDIR) | ACCESSPERMS;
    status.st_nlink = 1;
    status.st_size = file_size;
    return status;
}

fuse_lowlevel_ops operations() {
    fuse_lowlevel_ops all{};
    all.init = [](void*, fuse_conn_info* connection) {
        connection->max_write = largest_transfer;
        connection->max_background = connection->congestion_threshold = background_requests;
    };
    all.lookup = [](fuse_req_t request, fuse_ino_t, const char*) {
        const fuse_entry_param entry{.ino = file, .attr = status_of(file)};
        fuse_reply_entry(request, &entry);
    };
    all.getattr = [](fuse_req_t request, fuse_ino_t node, fuse_file_info*) {
        const struct stat status = status_of(node);
        fuse_reply_attr(request, &status, 0);
    };
    all.open = [](fuse_req_t request, fuse_ino_t, fuse_file_info* info) {
        info->direct_io = (info->flags & O_DIRECT) != 0;
        fuse_reply_open(request, info);
    };
    all.read = [](fuse_req_t request, fuse_ino_t, size_t size, off_t, fuse_file_info*) {
        static const std::vector<char> zeros(largest_transfer);
        fuse_reply_buf(request, zeros.data(), std::min(size, zeros.size()));
    };
    return all;
}

} // namespace

int main(int count, char** words) {
    fuse_args arguments = FUSE_ARGS_INIT(1, words);
    const fuse_lowlevel_ops all = operations();
    fuse_session* session = count == 2 ? fuse_session_new(&arguments, &all, sizeof all, nullptr) : nullptr;
    if (session == nullptr || fuse_session_mount(session, words[1]) != 0 || fuse_daemonize(0) != 0) return 1;
    return fuse_session_loop(session);
}
