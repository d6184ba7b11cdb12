// The command `top`: a client's dashboard, kept up to date on the terminal.
#pragma once

#include <string>

namespace nfsrdma::trace {

void top(const std::string& target, double interval_seconds);

} // namespace nfsrdma::trace
