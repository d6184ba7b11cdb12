// JSON as nfsrdma-stat writes it.
#pragma once

#include <nlohmann/json.hpp>

namespace nfsrdma::trace {

using Json = nlohmann::ordered_json;

// On one line and in ASCII, with U+FFFD for invalid UTF-8.
inline std::string serialized(const Json& value) {
    return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

} // namespace nfsrdma::trace
