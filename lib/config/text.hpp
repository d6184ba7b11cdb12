// Small helpers for text that people type and read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rpc/io/result.hpp"

namespace nfsrdma::text {

// Removes white space, no-break spaces, a byte-order mark and one pair of enclosing quotes.
std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
// Leaves out empty pieces.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// Joins them, each followed by a NUL, as listxattr(2) does.
std::string terminate_each(const std::vector<std::string>& names);
// Escapes control characters, so that a message stays on one line and cannot drive a terminal.
std::string one_line(std::string_view text);
size_t edit_distance(std::string_view from, std::string_view to);

Error invalid(const std::string& why);

// Errors say what was expected.
Result<uint64_t> parse_number(std::string_view text, uint64_t least, uint64_t most);
// Also takes the binary suffixes K, M and G, as in 64k, 1M, 1MB or 1 MiB.
Result<uint64_t> parse_size(std::string_view text, uint64_t least, uint64_t most);

} // namespace nfsrdma::text
