// POSIX ACLs, as acl(5) describes them, and their form as Linux's extended attributes.
#pragma once

#include "lib/proto/attributes.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma {

struct AclEntry {
    // Linux and NFSACL number these alike. An ACL has them in this order.
    enum class Tag : uint32_t { owner = 1, user = 2, owning_group = 4, group = 8, mask = 16, others = 32 };
    static constexpr uint32_t no_id = UINT32_MAX;

    Tag tag = Tag::owner;
    uint32_t rights = 0; // as the three bits of a mode
    uint32_t id = no_id;

    bool is_named() const { return tag == Tag::user || tag == Tag::group; }
    bool operator==(const AclEntry&) const = default;
};

// Empty, or valid.
class PosixAcl {
public:
    PosixAcl() = default;
    // These two fail with EINVAL, as setxattr(2) does, and say why.
    static Result<PosixAcl> of(std::vector<AclEntry> entries);
    static Result<PosixAcl> of_xattr(std::string_view value);
    static PosixAcl of_mode(uint32_t permissions);

    const std::vector<AclEntry>& entries() const { return entries_; }
    bool empty() const { return entries_.empty(); }
    bool says_more_than_a_mode() const { return entries_.size() > 3; }
    std::string to_xattr() const;

    // The rest are for one that is not empty.

    // What a file that is created with this mode gets from this default ACL.
    PosixAcl inherited_with(uint32_t permissions) const;
    // The nine bits that a file with it shows.
    uint32_t mode() const;
    // The same, less those by which someone would gain a right if the file had only a mode.
    uint32_t mode_without_it() const;

private:
    explicit PosixAcl(std::vector<AclEntry> entries) : entries_(std::move(entries)) {}
    // Where the entry's rights show in the mode, if they do.
    std::optional<int> shift_of(const AclEntry& entry) const;

    std::vector<AclEntry> entries_;
};

struct PosixAcls {
    PosixAcl access; // empty if the mode says it all
    PosixAcl handed_down;
};

// A file's ACLs, with what tells whether they still hold.
struct KnownAcls {
    PosixAcls acls;
    uint64_t change = 0;
    uint32_t permissions = 0;
    // Until then, only other attributes can show them to be out of date.
    io::TimePoint expiry;
    // `change` has moved on with this client's changes of the directory's entries. The server's clock is
    // coarse, so another's change could hide among those.
    bool has_followed_changes = false;
};

} // namespace nfsrdma
