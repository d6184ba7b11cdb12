// What the tests of options and of settings share.
#pragma once

#include "lib/config/options.hpp"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {

inline Options with(std::string_view list) {
    return value_of(parse_options("server:/export", list));
}

} // namespace nfsrdma::test
