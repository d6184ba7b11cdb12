// The names under which sync writes a file, by which a later run knows what a killed one has left.
//
//   .nfsrdma-NAME-RANDOM.tmp                   is of no further use
//   .nfsrdma-NAME-VERSION-RANDOM-BYTES.part1   holds, stably, the first BYTES bytes of the source at VERSION
//
// NAME is a hash of the final name, so runs with different sources leave each other's files alone. RANDOM
// stays with one file, so runs that overlap never take one for another. Progress is a rename, which a server
// makes atomic and stable. The 1 is the format's version.
#pragma once

#include "cli/tree.hpp"

namespace nfsrdma::cli {

// Up to and with the dash after NAME.
std::string leftover_prefix(const std::string& final_name);
// The same, of a name of either form.
std::optional<std::string> prefix_of_leftover(const std::string& name);

// Any change to a file's contents changes this.
std::string version_of(const Attributes& source);

struct Partial {
    // Nothing unless it is a partial file of this version.
    static std::optional<Partial> parse(const std::string& name, const std::string& final_name,
                                        const Attributes& source);
    std::string name(const std::string& final_name, const Attributes& source) const;

    uint64_t random = 0;
    uint64_t bytes = 0;
};

} // namespace nfsrdma::cli
