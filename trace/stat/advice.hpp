// What to change, given where the time of a client's calls went.
#pragma once

#include "trace/stat/evidence.hpp"

namespace nfsrdma::trace {

std::string advice_on(Cause cause, const Evidence& evidence);
std::string advice_when_idle(const Evidence& evidence);
// A sentence with a blank after it, or nothing if no data server is far slower than most.
std::string slow_data_server(const Evidence& evidence);
// A sentence for each, with a blank before it.
std::string paths_that_are_down(const Evidence& evidence);

} // namespace nfsrdma::trace
