// The tests of find, as find(1) has them.
#pragma once

#include <array>

#include "cli/tree.hpp"

namespace nfsrdma::cli {

struct PredicateName {
    const char* name;
    const char* argument;
    const char* description;
};

inline constexpr std::array<PredicateName, 9> predicate_names{{
    {"name", "PATTERN", "Its last name matches"},
    {"iname", "PATTERN", "The same, in either case"},
    {"path", "PATTERN", "Its path on the server matches, where * takes slashes too"},
    {"type", "LETTERS", "It is of one of these types: f, d, l, p, s, b and c, between commas"},
    {"size", "[+-]N[cwbkMG]", "It has more than, less than or exactly so many units, rounded up"},
    {"mtime", "[+-]DAYS", "It was last modified so long ago"},
    {"mmin", "[+-]MINUTES", "The same, in minutes"},
    {"uid", "[+-]N", "Its owner has this id"},
    {"gid", "[+-]N", "Its group has this id"},
}};

using Predicate = std::function<bool(const std::string& path, const Attributes& attributes)>;

// A bad argument is a UsageError.
Predicate make_predicate(const std::string& name, const std::string& argument);

} // namespace nfsrdma::cli
