// Keeps a removal from the root of an export or of a file system.
#pragma once

#include <set>

#include "cli/servers.hpp"

namespace nfsrdma::cli {

// Someone else got there first, or a call ran twice across a server's restart.
void ignoring_absence(const std::function<void()>& removal);
void unlink_if_there(const Place& place);

[[noreturn]] void refuse_root(const Place& place);

class RootGuard {
public:
    // Refuses the folder itself if it is a root, or if the one above it may not be written.
    RootGuard(std::string url, std::string options, const Found& folder);

    // For a folder inside it. Any thread may call it.
    void check(const Place& place, const Attributes& attributes) const;

private:
    void learn_exports(const Remote& asker);
    bool is_export(const std::string& path, const Attributes& attributes) const;

    std::string url_;
    std::string options_;
    uint64_t fsid_ = 0;
    std::set<std::string> exports_;
};

} // namespace nfsrdma::cli
