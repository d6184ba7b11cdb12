// Lists of the options of nfsrdma-options(5), from the command line and the environment.
#pragma once

#include <cstdlib>
#include <string>

namespace nfsrdma::cli {

inline constexpr const char* options_variable = "NFSRDMA_OPTIONS";

inline std::string inherited_options() {
    const char* list = std::getenv(options_variable); // NOLINT(concurrency-mt-unsafe): only setenv races
    return list != nullptr ? list : "";
}

// Quotes around a whole list would hide its commas once it is joined to another. Those around a value must
// stay.
inline std::string unquoted(const std::string& list) {
    const size_t first = list.find_first_not_of(" \t\r\n");
    const size_t last = list.find_last_not_of(" \t\r\n");
    const bool is_quoted = first != last && (list[first] == '"' || list[first] == '\'') &&
                           list.find(list[first], first + 1) == last;
    return is_quoted ? list.substr(first + 1, last - first - 1) : list;
}

// The later list overrides the earlier.
inline std::string join_options(const std::string& earlier, const std::string& later) {
    return unquoted(earlier) + (earlier.empty() || later.empty() ? "" : ",") + unquoted(later);
}

} // namespace nfsrdma::cli
