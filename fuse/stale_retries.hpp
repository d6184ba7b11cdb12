// The threads that were told ESTALE. The kernel walks their paths again, asking at every step, but only once:
// a second ESTALE would reach the program.
#pragma once

#include "fuse/nodes.hpp"
#include "lib/core/silly_rename.hpp"

namespace nfsrdma::fuse {

class StaleRetries : io::Pinned {
public:
    struct Retry {
        io::TimePoint expiry;
        std::weak_ptr<Node> node; // where its walk has got to
        // So that this client does not remove the file before the thread has reached it.
        std::unique_ptr<SillyRenames::Hold> hold;
    };

    StaleRetries(io::Loop& loop, SillyRenames& renames);

    // `node` may be null.
    void begin(pid_t thread, const NodeRef& node, bool may_be_open);
    bool is_retrying(pid_t thread) const { return retries_.contains(thread); }
    // Under the lock of the name that led to it.
    void note_found(pid_t thread, const NodeRef& node);
    // Gives the thread's retry if it has led to this node, and ends it in any case.
    std::optional<Retry> arrive(pid_t thread, const Node& node);
    void end(pid_t thread) { retries_.erase(thread); }
    void let_go_of_files();

private:
    void expire();

    io::Loop& loop_;
    SillyRenames& renames_;
    std::map<pid_t, Retry> retries_;
    io::Timer timer_;
};

} // namespace nfsrdma::fuse
