// The connection to the kernel: mounts, feeds requests to the loop, and unmounts.
#pragma once

#include "fuse/request.hpp"

namespace nfsrdma::fuse {

class Session : Requests {
public:
    explicit Session(Volume& served);
    ~Session();

    // Ends once the mount has answered a request. `source` is what the mount table shows.
    io::Task<void> mount(const std::string& source, const std::string& mountpoint);
    // Called when the kernel has ended the connection.
    std::function<void()> on_unmounted;
    // Unmounts if need be, ends every request and closes every file. Also follows a failed mount().
    io::Task<void> close();

private:
    Result<void> create(const std::string& source);
    void negotiate(fuse_conn_info& connection);
    Result<io::Buffer> new_request_buffer();
    void on_readable();
    // Of the request in `incoming`. True for a large WRITE.
    bool dispatch(size_t size);
    io::Task<void> read_side_by_side();
    io::Task<bool> read_one_each();

    fuse_session* session_ = nullptr;
    bool is_mounted_ = false;
    io::Descriptor device_above_socket_;
    io::Watch watch_;
    io::TaskGroup reading_;
    bool is_closing_ = false;
};

} // namespace nfsrdma::fuse
