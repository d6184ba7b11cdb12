// Reads a file's extended attributes, through calls like listxattr(2) and getxattr(2).
#pragma once

#include <linux/limits.h>

#include <functional>
#include <sstream>

#include "cli/output.hpp"
#include "cli/tree.hpp"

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

// For Tree::user_xattrs. Here both give a size or a negated errno.
Xattrs read_user_xattrs(auto list, auto get, const std::string& description) {
    std::vector<char> room(std::max(XATTR_LIST_MAX, XATTR_SIZE_MAX));
    const auto filled = [&](int64_t size) {
        if (size < 0) throw Failure(static_cast<int>(-size), "read the xattrs of", description);
        return std::string(room.data(), static_cast<size_t>(size));
    };
    const int64_t listed = list(room.data(), room.size());
    std::istringstream names(listed == -EOPNOTSUPP ? "" : filled(listed));
    Xattrs found;
    for (std::string name; std::getline(names, name, '\0');) {
        if (name.starts_with("user.")) found[name] = filled(get(name.c_str(), room.data(), room.size()));
    }
    return found;
}

// For Tree::read_acl. `get` takes a buffer and its size, and gives a size or a negated errno.
std::optional<std::string> read_acl_through(auto get, const std::string& description) {
    std::vector<char> room(XATTR_SIZE_MAX);
    const int64_t size = get(room.data(), room.size());
    if (size >= 0) return std::string(room.data(), static_cast<size_t>(size));
    if (size == -ENODATA) return "";
    if (size == -EOPNOTSUPP) return std::nullopt;
    throw Failure(static_cast<int>(-size), "read the ACL of", description);
}

} // namespace nfsrdma::cli
