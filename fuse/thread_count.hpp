// How many threads a mount needs to keep up with its link.
#pragma once

#include "lib/config/options.hpp"

namespace nfsrdma::fuse {

// It may block, to resolve the server's name. In doubt it gives 1.
size_t choose_thread_count(const Options& options);

} // namespace nfsrdma::fuse
