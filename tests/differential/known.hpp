// The differences that FUSE forces on any daemon, which docs/semantics.md lists, and the faults of Linux's
// own client, which docs/contributing.md does.
#pragma once

#include "tests/differential/trial.hpp"

namespace nfsrdma::differential {

// What explains it, or nothing for a fault of ours.
std::optional<std::string_view> reason_for(const Difference& difference);

} // namespace nfsrdma::differential
