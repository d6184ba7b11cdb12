// Going into the background, and where messages go before and after.
#pragma once

#include <optional>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

class Daemon {
public:
    // Must come before any thread or device. The parent waits for detach() or for the child's end,
    // and gets its exit status here; the child gets nothing.
    Result<std::optional<int>> fork();
    // In the supervisor's child, which then detaches only itself.
    void leave_parent_to_supervisor() { parent_ = {}; }
    // In place of fork(), in the child of a supervisor that is in the background.
    void join_background() { is_in_background_ = true; }
    // Lets the parent exit with 0. From then on messages go to syslog. Does nothing in the foreground.
    void detach();
    bool is_in_background() const { return is_in_background_; }
    bool is_detached() const { return is_detached_; }
    void say(const std::string& message) const;
    // For what is no cause for worry.
    void log(const std::string& message) const;
    // The same, for what would be noise on a terminal.
    void record(const std::string& message) const;

private:
    io::Descriptor parent_;
    bool is_in_background_ = false;
    bool is_detached_ = false;
};

} // namespace nfsrdma::fuse
