// The command `why`: splits a client's time among its causes, and names the largest.
#pragma once

#include "trace/stat/feed.hpp"

namespace nfsrdma::trace {

void why(Selection selection, bool json);

} // namespace nfsrdma::trace
