// Whether a copy that sync has made is still as it would make it.
#pragma once

#include "cli/tree.hpp"

namespace nfsrdma::cli {

// A file system may keep fewer digits of a time than it was given.
bool has_time_of(const Attributes& copy, const Attributes& source);

// Only what this user could mend counts.
bool has_rights_of(const Attributes& copy, const Place& from, const Attributes& source);

} // namespace nfsrdma::cli
