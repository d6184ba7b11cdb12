// A folder as the server's own file system has it.
#pragma once

#include <sys/stat.h>

#include <map>

#include "tests/differential/outcome.hpp"

namespace nfsrdma::differential {

inline constexpr const char* access_acl = "system.posix_acl_access";
inline constexpr const char* default_acl = "system.posix_acl_default";
inline constexpr const char* nfs4_acl = "system.nfs4_acl";

struct Node {
    std::string path; // from the top, whose own is empty
    struct stat status{};
    std::string acls;

    bool is(mode_t type) const { return (status.st_mode & S_IFMT) == type; }
    // All that decides who may use it.
    std::string rights() const;
};

struct Tree {
    std::map<std::string, Node> named;
    std::vector<Node> silly;

    // It opens no file, and so recalls no delegation.
    static Tree scan(const std::string& top, bool with_acls);
    const Node* at(const std::string& path) const;
    const Node* with_inode(ino_t inode) const;
};

// What is right on the server as soon as a call returns, whatever the client has yet to write.
Outcome outline_of(const Node& node);
// Everything, for when all files are closed.
Outcome contents_of(const std::string& top, const Node& node, bool with_links, bool with_time);

bool is_silly(std::string_view name);
std::string joined(const std::string& directory, const std::string& name);
std::string parent_of(const std::string& path);
std::string type_text(mode_t mode);
// "now" for a time that came from a clock.
std::string time_text(int64_t seconds, int64_t nanoseconds);
// The names in a result of listxattr, in order.
std::vector<std::string> sorted_names(std::string_view list);

} // namespace nfsrdma::differential
