#include "lib/proto/posix_acl.hpp"

#include <endian.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

namespace nfsrdma {
namespace {

using Tag = AclEntry::Tag;

Error invalid(const char* why) {
    return {Layer::usage, EINVAL, std::string("the ACL ") + why};
}

template <class Part>
Part take(std::string_view& rest) {
    Part part{};
    rest.copy(reinterpret_cast<char*>(&part), sizeof part);
    rest.remove_prefix(sizeof part);
    return part;
}

void append(std::string& value, const auto& part) {
    value.append(reinterpret_cast<const char*>(&part), sizeof part);
}

} // namespace

Result<PosixAcl> PosixAcl::of(std::vector<AclEntry> entries) {
    if (entries.empty()) return PosixAcl();
    for (AclEntry& entry : entries) {
        if (!std::has_single_bit(static_cast<uint32_t>(entry.tag)) || entry.tag > Tag::others)
            return invalid("has an entry of an unknown kind");
        if (entry.rights > S_IRWXO) return invalid("has a right other than r, w and x");
        if (entry.is_named() && entry.id == AclEntry::no_id) return invalid("names the id -1");
        if (!entry.is_named()) entry.id = AclEntry::no_id;
    }
    if (!std::ranges::is_sorted(entries, {}, &AclEntry::tag)) return invalid("has its entries out of order");
    const auto count = [&](Tag tag) { return std::ranges::count(entries, tag, &AclEntry::tag); };
    if (count(Tag::owner) != 1 || count(Tag::owning_group) != 1 || count(Tag::others) != 1)
        return invalid("needs one entry each for the owner, the group and the others");
    if (entries.size() > 3 && count(Tag::mask) != 1) return invalid("needs one mask");
    return PosixAcl(std::move(entries));
}

Result<PosixAcl> PosixAcl::of_xattr(std::string_view value) {
    if (value.empty()) return PosixAcl();
    if (value.size() < sizeof(posix_acl_xattr_header)) return invalid("is cut short");
    if (le32toh(take<posix_acl_xattr_header>(value).a_version) != POSIX_ACL_XATTR_VERSION)
        return invalid("is not in version 2 of Linux's format").with_code(EOPNOTSUPP);
    if (value.size() % sizeof(posix_acl_xattr_entry) != 0) return invalid("is cut short");
    std::vector<AclEntry> entries;
    while (!value.empty()) {
        const auto entry = take<posix_acl_xattr_entry>(value);
        entries.push_back({Tag{le16toh(entry.e_tag)}, le16toh(entry.e_perm), le32toh(entry.e_id)});
    }
    return of(std::move(entries));
}

PosixAcl PosixAcl::of_mode(uint32_t permissions) {
    return PosixAcl({{Tag::owner, permissions >> 6 & S_IRWXO},
                     {Tag::owning_group, permissions >> 3 & S_IRWXO},
                     {Tag::others, permissions & S_IRWXO}});
}

std::string PosixAcl::to_xattr() const {
    std::string value;
    append(value, posix_acl_xattr_header{htole32(POSIX_ACL_XATTR_VERSION)});
    for (const AclEntry& entry : entries_) {
        append(value, posix_acl_xattr_entry{htole16(static_cast<uint16_t>(entry.tag)),
                                            htole16(static_cast<uint16_t>(entry.rights)), htole32(entry.id)});
    }
    return value;
}

std::optional<int> PosixAcl::shift_of(const AclEntry& entry) const {
    if (entry.tag == Tag::owner) return 6;
    if (entry.tag == (says_more_than_a_mode() ? Tag::mask : Tag::owning_group)) return 3;
    if (entry.tag == Tag::others) return 0;
    return std::nullopt;
}

PosixAcl PosixAcl::inherited_with(uint32_t permissions) const {
    PosixAcl inherited = *this;
    for (AclEntry& entry : inherited.entries_) {
        if (const auto shift = shift_of(entry)) entry.rights &= permissions >> *shift;
    }
    return inherited;
}

uint32_t PosixAcl::mode() const {
    uint32_t bits = 0;
    for (const AclEntry& entry : entries_) {
        if (const auto shift = shift_of(entry)) bits |= entry.rights << *shift;
    }
    return bits;
}

// Without its entry a named user would count among the group or the others, and a named group among the
// others.
uint32_t PosixAcl::mode_without_it() const {
    const uint32_t shown = mode();
    uint32_t group = S_IRWXO;
    uint32_t others = S_IRWXO;
    for (const AclEntry& entry : entries_) {
        const uint32_t effective = entry.rights & shown >> 3;
        if (entry.tag == Tag::user || entry.tag == Tag::owning_group) group &= effective;
        if (entry.is_named()) others &= effective;
    }
    return shown & (S_IRWXU | group << 3 | others);
}

} // namespace nfsrdma
