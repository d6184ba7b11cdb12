// Files, on this host or on a server, behind one interface. Every function throws a Failure.
#pragma once

#include <nfsrdma/nfsrdma.hpp>
#include <sys/stat.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/output.hpp"

namespace nfsrdma::cli {

enum class Follow : uint8_t { no, yes };
enum class Umask : uint8_t { applied, ignored };

inline constexpr uint32_t unchanged_id = UINT32_MAX;

// Extended attributes by name. An ACL is one of them.
using Xattrs = std::map<std::string, std::string>;
inline constexpr const char* posix_acl_name = "system.posix_acl_access";
inline constexpr const char* nfs4_acl_name = "system.nfs4_acl";

struct Entry {
    std::string name;
    Attributes attributes;
};

// Destroying it closes it too, but ignores the outcome.
class File {
public:
    virtual ~File() = default;

    // Short only at the end. A pipe ignores the offset.
    virtual size_t read(std::span<char> buffer, uint64_t offset) = 0;
    virtual void write(std::span<const char> data, uint64_t offset) = 0;
    virtual void resize(uint64_t size) = 0;
    virtual Attributes attributes() = 0;
    // False if that is not allowed.
    virtual bool set_owner(uint32_t uid, uint32_t gid) = 0;
    virtual void set_mode(uint32_t mode) = 0;
    virtual void set_times(const Attributes& like) = 0;
    virtual void sync() = 0;
    virtual void sync_and_close() = 0;
};

// Any thread may call it. A final link is followed only where that is said.
class Tree {
public:
    virtual ~Tree() = default;

    // For messages.
    virtual std::string describe(const std::string& path) const = 0;
    virtual std::string absolute(const std::string& path) const = 0;

    // While the result lives, calls on the names in that folder need not walk the way to it again.
    virtual std::shared_ptr<void> hold_folder(const std::string& /*path*/) { return nullptr; }

    // Nothing if it does not exist.
    virtual std::optional<Attributes> find(const std::string& path) = 0;
    // The same, past any cache, as far as that can be asked for.
    virtual std::optional<Attributes> find_afresh(const std::string& path) = 0;
    // Whether it may be another file system's file, under an inode number that is not its own.
    virtual bool may_renumber(const std::string& path) = 0;
    // In no order, and without . and ..
    virtual std::vector<Entry> list(const std::string& path) = 0;
    virtual std::string read_link(const std::string& path) = 0;
    virtual void check_writable(const std::string& path) = 0;
    virtual std::unique_ptr<File> open(const std::string& path, Follow follow) = 0;
    virtual std::unique_ptr<File> open_to_write(const std::string& path) = 0;

    // Nothing if the file may have some that cannot be read from here.
    virtual std::optional<Xattrs> xattrs(const std::string& path) = 0;
    // Those that can be read.
    virtual Xattrs visible_xattrs(const std::string& path) = 0;
    // All of the user's namespace.
    virtual Xattrs user_xattrs(const std::string& path) = 0;
    // Empty if it has none, and nothing if an ACL of that name cannot be seen from here.
    virtual std::optional<std::string> read_acl(const std::string& path, const char* name) = 0;
    // These two are false if it could not be done.
    virtual bool set_xattr(const std::string& path, const std::string& name, const std::string& value) = 0;
    virtual bool remove_xattr(const std::string& path, const std::string& name) = 0;

    // These fail if the name exists. The umask limits the group and the others, unless the folder hands down
    // an ACL.
    virtual std::unique_ptr<File> create(const std::string& path, uint32_t mode, Umask umask) = 0;
    virtual void make_folder(const std::string& path, uint32_t mode) = 0;
    virtual void make_link(const std::string& path, const std::string& target) = 0;
    virtual void make_special(const std::string& path, const Attributes& like) = 0;
    virtual void make_hard_link(const std::string& path, const std::string& existing) = 0;

    virtual void rename(const std::string& from, const std::string& to) = 0;
    // Not for folders. False if the name is taken.
    virtual bool rename_unless_taken(const std::string& from, const std::string& to);
    virtual void unlink(const std::string& path) = 0;
    virtual void remove_folder(const std::string& path) = 0;
    virtual bool set_owner(const std::string& path, uint32_t uid, uint32_t gid) = 0;
    // Follows a link.
    virtual void set_mode(const std::string& path, uint32_t mode) = 0;
    virtual void set_times(const std::string& path, const Attributes& like) = 0;
    // Makes the names in a folder stable.
    virtual void sync_folder(const std::string& path) = 0;
};

inline bool Tree::rename_unless_taken(const std::string& from, const std::string& to) {
    try {
        make_hard_link(to, from);
    } catch (const Failure& failure) {
        if (failure.code != EEXIST) throw;
        return false;
    }
    unlink(from);
    return true;
}

inline auto exact(const Time& time) {
    return std::pair(time.seconds, time.nanoseconds);
}

inline std::string join(const std::string& folder, const std::string& name) {
    return folder.ends_with('/') ? folder + name : folder + "/" + name;
}

// Both take a path with no slash at its end, or "/".
inline std::string parent_of(const std::string& path) {
    const size_t slash = path.rfind('/');
    return slash == std::string::npos ? "." : path.substr(0, slash == 0 ? 1 : slash);
}

inline std::string last_name_of(const std::string& path) {
    return path.substr(path.rfind('/') + 1);
}

struct Place {
    std::shared_ptr<Tree> tree;
    std::string path;

    Place child(const std::string& name) const { return {tree, join(path, name)}; }
    Place parent() const { return {tree, parent_of(path)}; }
    std::string describe() const { return tree->describe(path); }
    std::optional<Attributes> find() const { return tree->find(path); }
    std::optional<Attributes> find_afresh() const { return tree->find_afresh(path); }
    // Of a file that has just been made, which the umask or an inherited ACL has decided.
    uint32_t permissions() const {
        const std::optional<Attributes> found = find();
        if (!found) throw Failure(ENOENT, "reach", describe());
        return found->mode & 07777;
    }
};

std::shared_ptr<Tree> local_tree();
// From where it stands, whatever it is.
std::unique_ptr<File> standard_input();

// Reading it changes it for an instant, so the first call must come before any file is made.
inline uint32_t process_umask() {
    static const uint32_t mask = [] {
        const mode_t current = umask(0);
        umask(current);
        return current;
    }();
    return mask;
}

} // namespace nfsrdma::cli
