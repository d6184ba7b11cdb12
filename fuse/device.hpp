// /dev/fuse: mounts, feeds a connection with the kernel's requests, and unmounts.
#pragma once

#include "fuse/connection.hpp"
#include "fuse/mount_search.hpp"
#include "fuse/notifier.hpp"
#include "fuse/placement.hpp"
#include "fuse/procfs.hpp"
#include "fuse/uring.hpp"
#include "lib/client/mount.hpp"

namespace nfsrdma::fuse {

class Device : io::NonMovable {
public:
    Device(Mount& mount, const Workers& workers, Placement& placement);

    // Mounts, or finds the mount that is inherited, and answers its INIT. The loop then serves it.
    io::Task<void> mount(const Warn& warn);
    // Ends once the mount has answered a request.
    io::Task<void> await_answer();
    // In place of those two, for a mount that another daemon has served. Requests are read from the second
    // on. After a failure the process must end, and close() must not be called.
    Result<void> take_over(Takeover& takeover);
    Result<void> begin_serving();
    // Called when the kernel has ended the connection.
    std::function<void()> on_unmounted;
    // Unmounts, unless the mount is busy or inherited; ends every request and closes every file. Also follows
    // a failed mount() or await_answer().
    io::Task<void> close();
    // While close() waits for the kernel to hand over what was written through mappings.
    bool is_collecting_pages() const { return is_collecting_pages_; }
    // Whether the kernel is dropping pages, for which it may need answers, or workers are reading requests.
    bool is_dropping_pages() const { return notifier_.is_dropping_pages(); }
    bool is_reading_side_by_side() const { return reading_.running() > 0; }
    const Placement& placement() const { return placement_; }
    Connection& connection() { return connection_; }
    int descriptor() const { return fuse_session_fd(connection_.session()); }
    bool is_shared() const { return connection_.superblock.policy().is_shared; }
    // Whether the kernel has yet to release a file that is open for writing.
    bool has_writers() const;

private:
    struct Reading;
    ssize_t read_request(const io::Buffer& buffer, size_t thread) const;
    Result<io::Buffer> new_request_buffer();
    bool has_request_buffer();
    Result<void> open_uring();
    Result<void> give_to_libfuse();
    io::Task<void> begin_inherited(const Warn& warn);
    Result<void> answer_init();
    void on_readable();
    io::Task<void> read_what_was_sent();
    // True for a large WRITE.
    bool dispatch(io::Buffer& buffer, size_t size);
    bool dispatch_pieces(std::span<const io::ConstBytes> pieces, io::Slice reply_room);
    io::Task<void> read_side_by_side();
    io::Task<bool> read_one_each();
    io::Task<void> leave_mount_point();

    rpc::Environment& environment_;
    Placement& placement_;
    Procfs procfs_;
    std::optional<Uring> uring_;
    Notifier notifier_;
    Connection connection_;
    io::Buffer incoming_;
    uint64_t requests_read_ = 0;
    bool is_mounted_ = false;
    bool is_connected_ = false;
    bool is_collecting_pages_ = false;
    std::optional<MountSearch> search_;
    AbortSwitch abort_switch_; // of an inherited mount, whose parent may keep /dev/fuse open
    io::Watch watch_;
    io::TaskGroup reading_;
    bool is_closing_ = false;
};

} // namespace nfsrdma::fuse
