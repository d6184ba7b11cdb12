// Prepares the words of the command line for CLI11, and checks what it cannot.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace nfsrdma::cli {

// In the reverse order that CLI11 wants.
std::vector<std::string> prepare_arguments(std::span<char*> arguments);
// What the user typed, of an operand or a value that CLI11 has given back.
std::string unmarked(std::string argument);
// Throws a UsageError. CLI11's ranges let "nan" through.
void check_seconds(double seconds);

} // namespace nfsrdma::cli
