// The differences that FUSE forces on any daemon. docs/semantics.md lists the same ones.
#pragma once

#include "tests/differential/trial.hpp"

namespace nfsrdma::differential {

// What forces it, or nothing for a fault.
std::optional<std::string_view> reason_for(const Difference& difference);

} // namespace nfsrdma::differential
