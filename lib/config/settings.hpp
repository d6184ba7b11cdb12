// Writes out the options that hold for as long as a mount lasts, and finds those that a remount would change.
#pragma once

#include "lib/config/options.hpp"

namespace nfsrdma {

// A list that parse_options() reads back. It leaves out the generic flags, which may change, and what only
// matters while mounting.
std::string list_settings(const Options& options);

// Each must be as it was asked for, or as it was then agreed. The error names the first that is neither.
Result<void> check_settings_kept(Options wanted, const Options& asked, const Options& agreed);

} // namespace nfsrdma
