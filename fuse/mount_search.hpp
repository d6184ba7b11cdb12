// Finds an inherited mount in the mount table, where the kernel does not tell which it is.
//
// A child looks up a name of its own in each FUSE mount that has never answered, and the name that reaches
// this daemon gives the mount away. They are processes so that they can be killed: another's mount may never
// answer.
#pragma once

#include "lib/base/mountinfo.hpp"
#include "rpc/io/buffer.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::fuse {

class MountSearch : io::NonMovable {
public:
    // Must come before INIT is answered.
    MountSearch(io::Loop& loop, uint64_t random);

    // Meanwhile, every request must be shown to observe().
    io::Task<std::optional<base::MountInfo>> run();
    void observe(io::ConstBytes request);

private:
    std::string name_for(size_t suspect) const;

    io::Loop& loop_;
    uint64_t random_;
    std::vector<base::MountInfo> suspects_;
    std::optional<base::MountInfo> found_;
};

} // namespace nfsrdma::fuse
