#include "cli/acl.hpp"

#include <linux/posix_acl.h>

#include <algorithm>
#include <iterator>

#include "cli/output.hpp"

namespace nfsrdma::cli {
namespace {

constexpr const char* default_acl_name = "system.posix_acl_default";

// RFC 8881, section 6.2.1.
constexpr uint32_t ace_allow = 0;
constexpr uint32_t ace_deny = 1;
constexpr uint32_t ace_inherited_by_files_or_folders = 0x3;
constexpr uint32_t ace_inherit_only = 0x8;
constexpr uint32_t ace_read = 0x1;
constexpr uint32_t ace_write = 0x2;
constexpr uint32_t ace_append = 0x4;
constexpr uint32_t ace_execute = 0x20;
constexpr uint32_t ace_delete_child = 0x40;
constexpr uint32_t ace_anyones_rights = 0x120080; // read attributes and the ACL, and synchronize
constexpr uint32_t ace_owners_rights = 0x40100;   // change those two

struct Ace {
    uint32_t type = 0;
    uint32_t flags = 0;
    uint32_t rights = 0;
    std::string who;

    bool is_named() const { return who != "OWNER@" && who != "GROUP@" && who != "EVERYONE@"; }
};

// Nothing if it is cut short.
std::optional<std::vector<Ace>> decode_aces(std::string_view rest) {
    bool is_whole = true;
    const auto take = [&](size_t size) {
        is_whole = is_whole && size <= rest.size();
        const std::string_view taken = rest.substr(0, size);
        rest.remove_prefix(taken.size());
        return taken;
    };
    const auto word = [&] {
        uint32_t value = 0;
        for (const char byte : take(4)) value = value << 8 | static_cast<uint8_t>(byte);
        return value;
    };
    std::vector<Ace> aces;
    for (uint32_t left = word(); left > 0 && is_whole; --left) {
        Ace& ace = aces.emplace_back();
        ace.type = word();
        ace.flags = word();
        ace.rights = word();
        ace.who = take(word());
        take(-ace.who.size() % 4);
    }
    return is_whole ? std::optional(aces) : std::nullopt;
}

std::string encode_aces(const std::vector<Ace>& aces) {
    std::string bytes;
    const auto put = [&](size_t word) {
        for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(word >> shift);
    };
    put(aces.size());
    for (const Ace& ace : aces) {
        put(ace.type);
        put(ace.flags);
        put(ace.rights);
        put(ace.who.size());
        bytes.append(ace.who).append(-ace.who.size() % 4, '\0');
    }
    return bytes;
}

std::vector<Ace> aces_of(uint32_t mode, uint32_t flags) {
    const uint32_t writing = ace_write | ace_append | (S_ISDIR(mode) ? ace_delete_child : 0);
    const auto rights = [&](uint32_t bits) {
        return ace_anyones_rights | ((bits & S_IROTH) != 0 ? ace_read : 0) |
               ((bits & S_IWOTH) != 0 ? writing : 0) | ((bits & S_IXOTH) != 0 ? ace_execute : 0);
    };
    // The group is among everyone.
    return {{ace_allow, flags, rights(mode >> 6) | ace_owners_rights, "OWNER@"},
            {ace_allow, flags, rights(mode >> 3), "GROUP@"},
            {ace_allow, flags, rights(mode & mode >> 3), "EVERYONE@"}};
}

// The first entry that speaks of a right decides. Anyone who is named may be one of `who`.
uint32_t surely_allowed(const std::vector<Ace>& aces, std::string_view who) {
    uint32_t allowed = 0;
    uint32_t denied = 0;
    for (const Ace& ace : aces) {
        if ((ace.flags & ace_inherit_only) != 0) continue;
        const bool applies = ace.who == who || ace.who == "EVERYONE@";
        if (ace.type == ace_allow && applies) allowed |= ace.rights & ~denied;
        if (ace.type == ace_deny && (applies || ace.is_named())) denied |= ace.rights;
    }
    const auto bit = [&](uint32_t right, uint32_t of_mode) { return (allowed & right) != 0 ? of_mode : 0; };
    return bit(ace_read, S_IROTH) | bit(ace_write, S_IWOTH) | bit(ace_execute, S_IXOTH);
}

// This and the next give the bits that the group and the others may keep.
uint32_t nfs4_limit(std::string_view value) {
    const auto aces = decode_aces(value);
    if (!aces) return 0;
    if (aces->empty()) return S_IRWXG | S_IRWXO; // how some servers say that there is only a mode
    return surely_allowed(*aces, "GROUP@") << 3 | surely_allowed(*aces, "EVERYONE@");
}

// After a version of four bytes, each entry has eight: a tag, rights and an id, all little-endian. Without
// its entry a named user would count among the group or the others, and a named group among the others.
uint32_t posix_limit(std::string_view value, uint32_t mask) {
    uint32_t group = S_IRWXO;
    uint32_t others = S_IRWXO;
    for (size_t start = 4; start + 8 <= value.size(); start += 8) {
        const auto tag = static_cast<uint8_t>(value[start]);
        const uint32_t rights = static_cast<uint8_t>(value[start + 2]) & mask;
        if (tag == ACL_USER || tag == ACL_GROUP_OBJ) group &= rights;
        if (tag == ACL_USER || tag == ACL_GROUP) others &= rights;
    }
    return group << 3 | others;
}

} // namespace

Acl::Acl(const Place& place, uint32_t mode) {
    const auto read = [&](const char* name) {
        const std::optional<std::string> value = place.tree->read_acl(place.path, name);
        if (value && !value->empty()) parts_[name] = *value;
        return value.has_value();
    };
    if (S_ISLNK(mode)) return;
    if (read(posix_acl_name)) {
        kind_ = Kind::posix;
        if (S_ISDIR(mode)) read(default_acl_name);
    } else if (read(nfs4_acl_name)) {
        kind_ = Kind::nfs4;
    }
}

uint32_t Acl::narrow(uint32_t mode) const {
    const auto part = parts_.find(kind_ == Kind::nfs4 ? nfs4_acl_name : posix_acl_name);
    if (part == parts_.end()) return mode;
    const uint32_t limit =
        kind_ == Kind::nfs4 ? nfs4_limit(part->second) : posix_limit(part->second, mode >> 3 & S_IRWXO);
    return mode & (07700 | limit);
}

// An NFSv4 server makes up an ACL for a file that has only a mode.
bool Acl::says_more_than_a_mode() const {
    if (kind_ != Kind::nfs4 || parts_.empty()) return !parts_.empty();
    const auto aces = decode_aces(parts_.at(nfs4_acl_name));
    return !aces || std::ranges::any_of(*aces, [](const Ace& ace) {
        return ace.is_named() || (ace.flags & ace_inherited_by_files_or_folders) != 0;
    });
}

void Acl::remove_from(const Place& place, uint32_t mode) const {
    const auto require = [&](bool is_done) {
        if (!is_done) throw Failure(EPERM, "remove the ACL of", place.describe());
    };
    if (kind_ == Kind::posix) {
        for (const auto& [name, value] : parts_) require(place.tree->remove_xattr(place.path, name));
        return;
    }
    // NFSv4 can only replace an ACL.
    std::vector<Ace> aces = aces_of(S_IRWXU | (mode & S_IFMT), 0);
    require(place.tree->set_xattr(place.path, nfs4_acl_name, encode_aces(aces)));
    if (!S_ISDIR(mode) || !Acl(place, mode).says_more_than_a_mode()) return;
    // Linux keeps what a folder hands down until it is given something else to hand down.
    std::ranges::copy(aces_of(mode & ~process_umask(), ace_inherited_by_files_or_folders | ace_inherit_only),
                      std::back_inserter(aces));
    require(place.tree->set_xattr(place.path, nfs4_acl_name, encode_aces(aces)));
}

void Acl::give_to(const Place& target, uint32_t mode, const std::function<void(uint32_t)>& set_mode) const {
    const Acl old(target, mode);
    const bool is_carried = kind_ == old.kind_ && says_more_than_a_mode();
    // Between two ACLs, the bits of a mask would be the group's.
    if (is_carried || old.says_more_than_a_mode()) set_mode(mode & 07700);
    if (old.says_more_than_a_mode()) old.remove_from(target, (mode & S_IFMT) | narrow(mode & 07777));
    const auto set = [&](const auto& part) {
        return target.tree->set_xattr(target.path, part.first, part.second);
    };
    // An ACL sets the mode, unless it is only for handing down. A later mode could undo it.
    if (is_carried && std::ranges::all_of(parts_, set) && parts_.size() > parts_.count(default_acl_name))
        return;
    set_mode(narrow(mode & 07777));
}

} // namespace nfsrdma::cli
