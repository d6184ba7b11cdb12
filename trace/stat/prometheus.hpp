// A sample of the counters in Prometheus's text exposition format.
#pragma once

#include "trace/reader.hpp"
#include "trace/sample.hpp"

namespace nfsrdma::trace {

// `sample` must cover the client's whole life: Prometheus takes the differences itself.
std::string report_for_prometheus(const Reader& client, const Sample& sample);

} // namespace nfsrdma::trace
