// Clients' counters in Prometheus's text exposition format.
#pragma once

#include "trace/stat/target.hpp"

namespace nfsrdma::trace {

// Totals cover each client's whole life: Prometheus takes the differences itself.
std::string report_for_prometheus(const Clients& live, const Clients& crashed = {});

} // namespace nfsrdma::trace
