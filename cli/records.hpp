// A file's type and attributes, as ls, stat and find show them.
#pragma once

#include "cli/tree.hpp"

namespace nfsrdma::cli {

struct Kind {
    char letter; // as in ls -l
    const char* name;
};

Kind kind_of(uint32_t mode);
bool is_device(const Attributes& attributes);
// For --json.
void print_record(const Place& place, const Attributes& attributes);

} // namespace nfsrdma::cli
