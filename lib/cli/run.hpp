// `nfsrdma run`: starts a program that was written against libnfs, with our libnfs in its place.
#pragma once

#include <string>
#include <vector>

namespace nfsrdma::cli {

// Replaces this process. Otherwise it prints why not and returns an exit status: 2 for bad options, 127 for a
// program that is not found, 126 for one that cannot be run or redirected, and 1 for a broken installation.
int run_program(const std::string& options, const std::vector<std::string>& command);

} // namespace nfsrdma::cli
