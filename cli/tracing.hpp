// doctor's check that nfsrdma-stat can see a client. Each gives nothing if it can.
#pragma once

#include "cli/findings.hpp"
#include "cli/mounted.hpp"

namespace nfsrdma::cli {

// Of this process, which must have a client.
std::optional<Finding> own_tracing_problem();
std::optional<Finding> tracing_problem(const Mounted& mounted);

} // namespace nfsrdma::cli
