#include "tests/differential/tree.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <system_error>

namespace nfsrdma::differential {
namespace {

long checked(long result, const std::string& path) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), "on the server, " + shown(path));
    return result;
}

std::string xattr_on_server(const std::string& path, const char* name) {
    std::array<char, 4096> value;
    const ssize_t size = lgetxattr(path.c_str(), name, value.data(), value.size());
    return size < 0 ? "" : std::string(value.data(), static_cast<size_t>(size));
}

void scan_into(Tree& tree, const std::string& top, const std::string& directory, bool with_acls) {
    const std::string whole = joined(top, directory);
    const int fd = static_cast<int>(checked(open(whole.c_str(), O_RDONLY | O_NOATIME), whole));
    alignas(dirent64) std::array<char, 8192> entries;
    for (long size = 0; (size = checked(getdents64(fd, entries.data(), entries.size()), whole)) > 0;) {
        for (long at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
            at += entry->d_reclen;
            const std::string name = entry->d_name;
            if (name == "." || name == "..") continue;
            Node node{joined(directory, name)};
            // A silly name can go at any moment.
            if (fstatat(fd, name.c_str(), &node.status, AT_SYMLINK_NOFOLLOW) != 0) continue;
            if (with_acls) node.acls = xattr_on_server(joined(whole, name), access_acl);
            if (with_acls && node.is(S_IFDIR))
                node.acls += "/" + xattr_on_server(joined(whole, name), default_acl);
            if (node.is(S_IFDIR)) scan_into(tree, top, node.path, with_acls);
            if (is_silly(name)) {
                tree.silly.push_back(node);
            } else {
                tree.named.emplace(node.path, node);
            }
        }
    }
    close(fd);
}

// The open recalls a write delegation, under which a client may keep data past its close.
std::string bytes_on_server(const std::string& path) {
    const int fd = static_cast<int>(checked(open(path.c_str(), O_RDONLY | O_NOATIME), path));
    std::string bytes(static_cast<size_t>(checked(lseek(fd, 0, SEEK_END), path)), '\0');
    bytes.resize(static_cast<size_t>(checked(pread(fd, bytes.data(), bytes.size(), 0), path)));
    close(fd);
    return bytes;
}

} // namespace

std::string Node::rights() const {
    return fmt::format("{:o} {} {} {}", status.st_mode & 0777, status.st_uid, status.st_gid, acls);
}

Tree Tree::scan(const std::string& top, bool with_acls) {
    Tree tree;
    Node& own = tree.named[""];
    checked(lstat(top.c_str(), &own.status), top);
    scan_into(tree, top, "", with_acls);
    return tree;
}

const Node* Tree::at(const std::string& path) const {
    const auto found = named.find(path);
    return found == named.end() ? nullptr : &found->second;
}

const Node* Tree::with_inode(ino_t inode) const {
    for (const auto& [path, node] : named) {
        if (node.status.st_ino == inode) return &node;
    }
    for (const Node& node : silly) {
        if (node.status.st_ino == inode) return &node;
    }
    return nullptr;
}

Outcome outline_of(const Node& node) {
    // A write clears a file's set-id bits only when it arrives.
    const mode_t settled = node.is(S_IFREG) ? 01777 : 07777;
    return Outcome()
        .with("type", type_text(node.status.st_mode))
        .with("mode", fmt::format("{:04o}", node.status.st_mode & settled))
        .with("uid", node.status.st_uid)
        .with("gid", node.status.st_gid)
        .with("acls", node.acls);
}

Outcome contents_of(const std::string& top, const Node& node, bool with_links, bool with_time) {
    const std::string path = joined(top, node.path);
    Outcome all = outline_of(node);
    std::array<char, PATH_MAX> text;
    if (node.is(S_IFREG)) all.with("bytes", bytes_on_server(path));
    if (node.is(S_IFLNK)) {
        const long size = checked(readlink(path.c_str(), text.data(), text.size()), path);
        all.with("target", std::string(text.data(), static_cast<size_t>(size)));
    }
    struct stat status{};
    checked(lstat(path.c_str(), &status), path);
    all.with("set-id", fmt::format("{:04o}", status.st_mode & 06000))
        .with("device", std::to_string(status.st_rdev))
        .with("links", with_links ? std::to_string(status.st_nlink) : unknown)
        .with("mtime", with_time ? time_text(status.st_mtim.tv_sec, status.st_mtim.tv_nsec) : unknown);
    const long size = checked(llistxattr(path.c_str(), text.data(), text.size()), path);
    std::string xattrs;
    for (const std::string& name : sorted_names({text.data(), static_cast<size_t>(size)}))
        xattrs += fmt::format("{}:{},", shown(name), shown(xattr_on_server(path, name.c_str())));
    return all.with("xattrs", xattrs);
}

bool is_silly(std::string_view name) {
    return name.starts_with(".nfs");
}

std::string joined(const std::string& directory, const std::string& name) {
    return directory.empty() || name.empty() ? directory + name : directory + "/" + name;
}

std::string parent_of(const std::string& path) {
    const size_t slash = path.rfind('/');
    return slash == std::string::npos ? "" : path.substr(0, slash);
}

std::string type_text(mode_t mode) {
    switch (mode & S_IFMT) {
    case S_IFREG: return "file";
    case S_IFDIR: return "directory";
    case S_IFLNK: return "symlink";
    case S_IFIFO: return "fifo";
    case S_IFSOCK: return "socket";
    case S_IFCHR: return "character";
    case S_IFBLK: return "block";
    default: return "none";
    }
}

std::string time_text(int64_t seconds, int64_t nanoseconds) {
    constexpr int64_t hour = 3600;
    const int64_t now = time(nullptr);
    return seconds > now - hour && seconds < now + hour ? "now"
                                                        : fmt::format("{}.{:09}", seconds, nanoseconds);
}

std::vector<std::string> sorted_names(std::string_view list) {
    std::vector<std::string> names;
    while (!list.empty()) {
        names.emplace_back(list.substr(0, list.find('\0')));
        list.remove_prefix(std::min(list.size(), names.back().size() + 1));
    }
    std::ranges::sort(names);
    return names;
}

} // namespace nfsrdma::differential
