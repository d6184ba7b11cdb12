// What threads=auto comes to. In doubt it is 1.
#pragma once

#include "lib/config/options.hpp"

namespace nfsrdma {

// Enough to share out the signing or encrypting of data, if the options ask for that first.
size_t threads_for_protection(const Options& options);
// Enough for a mount to keep up with its link. It may block, to resolve the server's name.
size_t threads_for_link(const Options& options);

} // namespace nfsrdma
