// Reads all of a file's extended attributes, through calls like listxattr(2) and getxattr(2).
#pragma once

#include <linux/limits.h>

#include <functional>

#include "lib/cli/tree.hpp"

namespace nfsrdma::cli {

// Asking for it shows whether there can be any of the user's.
inline constexpr const char* any_user_xattr = "user.nfsrdma";

// `list` takes a buffer and its size, and `get` a name before those. Nothing if either fails.
std::optional<Xattrs> read_xattrs(auto list, auto get) {
    std::vector<char> room(std::max(XATTR_LIST_MAX, XATTR_SIZE_MAX));
    const ssize_t listed = list(room.data(), room.size());
    if (listed < 0) return std::nullopt;
    const std::string names(room.data(), static_cast<size_t>(listed));
    Xattrs found;
    for (size_t start = 0; start < names.size();) {
        const std::string name = &names[start];
        const ssize_t size = get(name.c_str(), room.data(), room.size());
        if (size < 0) return std::nullopt;
        found[name].assign(room.data(), static_cast<size_t>(size));
        start += name.size() + 1;
    }
    return found;
}

} // namespace nfsrdma::cli
