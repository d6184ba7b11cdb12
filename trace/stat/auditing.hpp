// The command `audit`, for one target or for every client.
#pragma once

#include "trace/stat/feed.hpp"

namespace nfsrdma::trace {

// Both give true if they saw everything, and nothing was wrong.
bool audit(Selection selection);
bool audit_all(std::optional<double> seconds);

} // namespace nfsrdma::trace
