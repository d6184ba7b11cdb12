// The connection to the kernel: mounts, feeds requests to the loop, and unmounts.
#pragma once

#include "fuse/request.hpp"
#include "fuse/sentinel.hpp"

namespace nfsrdma::fuse {

class Session : Requests {
public:
    explicit Session(Volume& served);
    ~Session();

    // Ends once the mount has answered a request. `source` is what the mount table shows.
    io::Task<void> mount(const std::string& source, const std::string& mountpoint, Sentinel& sentinel);
    // Called when the kernel has ended the connection.
    std::function<void()> on_unmounted;
    // Unmounts, unless the mount is busy; ends every request and closes every file. Also follows a failed
    // mount().
    io::Task<void> close();
    // While close() waits for the kernel to hand over what was written through mappings.
    bool is_collecting_pages() const { return is_collecting_pages_; }

private:
    Result<void> create(const std::string& source);
    void negotiate(fuse_conn_info& connection);
    Result<io::Buffer> new_request_buffer();
    void on_readable();
    // Of the request in `incoming`. True for a large WRITE.
    bool dispatch(size_t size);
    io::Task<void> read_side_by_side();
    io::Task<bool> read_one_each();
    io::Task<void> leave_mount_point();

    fuse_session* session_ = nullptr;
    std::string mountpoint_; // once it has been mounted
    bool is_connected_ = false;
    bool is_collecting_pages_ = false;
    io::Descriptor device_above_socket_;
    io::Watch watch_;
    io::TaskGroup reading_;
    bool is_closing_ = false;
};

} // namespace nfsrdma::fuse
