// Finds a program as a shell would, and tells whether its libraries can be replaced.
#pragma once

#include "cli/output.hpp"

namespace nfsrdma::cli {

// Both throw a Refusal.
std::string find_program(const std::string& name);
void check_redirectable(std::string path);

Refusal cannot_execute(const std::string& program, int error);

} // namespace nfsrdma::cli
