// The lines that --json prints.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace nfsrdma::cli {

using JsonValue = std::variant<std::string, uint64_t, int64_t, double, bool, std::vector<std::string>>;
using Record = std::vector<std::pair<std::string, JsonValue>>;

// One object on one line. A member NAME whose text is not UTF-8 is followed by NAME_hex, with its bytes.
void print_json(const Record& record);

} // namespace nfsrdma::cli
