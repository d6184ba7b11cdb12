// The options that say who calls, and how the calls are protected.
#pragma once

#include "lib/config/option_rules.hpp"
#include "lib/config/options.hpp"

namespace nfsrdma::option_rules {

void add_security_rules(Rules& rules, Options& options);
// Once all options have been read.
Result<void> settle_security(Options& options);

} // namespace nfsrdma::option_rules
