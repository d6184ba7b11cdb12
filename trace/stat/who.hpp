// The command `who`: the processes, users and files that load a mount the most.
#pragma once

#include "trace/stat/feed.hpp"

namespace nfsrdma::trace {

struct Ranking {
    std::vector<std::string> views{"process", "user", "file"};
    std::string order = "time"; // or requests, or bytes
    size_t rows = 10;           // 0 for all
};

void who(Selection selection, const Ranking& ranking, bool json);

} // namespace nfsrdma::trace
