// Resolves paths below a folder of the server. A link that leads out of it fails with EXDEV.
#pragma once

#include "lib/proto/nfs_inode.hpp"

namespace nfsrdma {

class Backend;

inline constexpr int max_symlinks = 40;

enum class Follow : uint8_t { last_link, not_last_link };

// The last name that a walk looked up, if Walked::directory is known. Or the first name of a call that
// failed.
struct Trail {
    std::optional<Place> place;
    std::vector<std::string> rest; // the names behind that
};

// The folder that paths cannot leave. What it refers to must outlive the tasks that are given it.
struct Root {
    Backend* backend;
    const Entry* entry;              // whose attributes may be old
    std::string_view path_on_server; // which the absolute targets of links start with
    const Entry* start = nullptr;    // where paths with no slash in front begin, if not at `entry`
    Trail* trail = nullptr;
};

// Until a link has been followed, .. at the root is the root, as it is at / locally.
io::Task<Entry> resolve(Root root, Caller caller, std::string_view path, Follow follow);
// For the rest of a path that the user has given from the server's top, so that .. is never the root itself.
io::Task<Entry> resolve_source(Root root, Caller caller, std::string_view path);
// The path from the root with no link, . or .. in it. `root` has no other start.
io::Task<std::string> real_path(Root root, Caller caller, std::string_view path);

// ENOENT, with a remedy of its own, for a source whose export was reached.
Error missing_from_export(const std::string& name);
bool is_missing_from_export(const Error& error);

// The names in a path that has some, and no . or .., trailing slash or other fault.
std::optional<std::vector<std::string>> plain_names_in(std::string_view path);

struct Parent {
    Entry directory;
    std::string name;
};

// Fails with `if_no_name` when the path ends in . or .., or is the root.
io::Task<Parent> resolve_parent(Root root, Caller caller, std::string_view path, int if_no_name);
// A path to what the link at `path` names, which need not exist.
io::Task<std::string> destination_of_link(Root root, Caller caller, std::string_view path);

} // namespace nfsrdma
