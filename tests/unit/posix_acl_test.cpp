// POSIX ACLs: which are valid, and what a new file inherits.
#include "lib/proto/posix_acl.hpp"

#include <gtest/gtest.h>

namespace nfsrdma::test {
namespace {

using enum AclEntry::Tag;

PosixAcl acl_of(std::vector<AclEntry> entries) {
    return PosixAcl::of(std::move(entries)).value();
}

int refusal_of(std::string_view value) {
    const Result<PosixAcl> acl = PosixAcl::of_xattr(value);
    return acl ? 0 : acl.error().code();
}

// acl(5)'s check, for someone who is not the owner and is in at most one of the groups.
uint32_t rights_under(const PosixAcl& acl, uint32_t uid, uint32_t gid, uint32_t owning_gid) {
    for (const AclEntry& entry : acl.entries()) {
        if ((entry.tag == user && entry.id == uid) || (entry.tag == owning_group && gid == owning_gid) ||
            (entry.tag == group && entry.id == gid))
            return entry.rights & acl.mode() >> 3;
    }
    return acl.mode() & 7;
}

TEST(PosixAcl, RefusesWhatLinuxRefuses) {
    const std::vector<std::vector<AclEntry>> wrong{
        {{owner, 7}, {others, 0}},
        {{owning_group, 7}, {owner, 7}, {others, 0}},
        {{owner, 7}, {owner, 7}, {owning_group, 7}, {mask, 7}, {others, 0}},
        {{owner, 7}, {user, 7, 5}, {owning_group, 7}, {others, 0}},
        {{owner, 7}, {user, 7}, {owning_group, 7}, {mask, 7}, {others, 0}},
        {{owner, 7}, {owning_group, 7}, {mask, 7}, {mask, 7}, {others, 0}},
        {{owner, 8}, {owning_group, 7}, {others, 0}},
        {{owner, 7}, {AclEntry::Tag{3}, 7}, {owning_group, 7}, {mask, 7}, {others, 0}}};
    for (const auto& entries : wrong) {
        const Result<PosixAcl> acl = PosixAcl::of(entries);
        EXPECT_TRUE(!acl && acl.error().code() == EINVAL) << &entries - wrong.data();
    }
    const std::string whole = PosixAcl::of_mode(0640).to_xattr();
    for (size_t size = 0; size <= whole.size(); ++size)
        EXPECT_EQ(refusal_of(whole.substr(0, size)),
                  size == 0 || size == 4 || size == whole.size() ? 0 : EINVAL);
    EXPECT_EQ(refusal_of("\1" + whole.substr(1)), EOPNOTSUPP);
}

TEST(PosixAcl, TheModeOfACreateLimitsTheMaskOrElseTheGroup) {
    const PosixAcl team = acl_of({{owner, 7}, {owning_group, 7}, {group, 7, 9}, {mask, 7}, {others, 5}});
    EXPECT_EQ(team.inherited_with(0646).entries(),
              acl_of({{owner, 6}, {owning_group, 7}, {group, 7, 9}, {mask, 4}, {others, 4}}).entries());
    EXPECT_EQ(PosixAcl::of_mode(0775).inherited_with(0646).entries(), PosixAcl::of_mode(0644).entries());
}

TEST(PosixAcl, ANewFilesFirstModeGivesNobodyMoreThanItsAclWill) {
    constexpr uint32_t named = 5, owning = 6, stranger = 7;
    for (uint32_t bits = 0; bits <= 077777; ++bits) {
        const auto digit = [bits](int place) { return bits >> 3 * place & 7; };
        const PosixAcl acl = acl_of({{owner, 6},
                                     {user, digit(0), named},
                                     {owning_group, digit(1)},
                                     {group, digit(2), named},
                                     {mask, digit(3)},
                                     {others, digit(4)}});
        const uint32_t first = acl.mode_without_it();
        for (const uint32_t uid : {named, stranger}) {
            for (const uint32_t gid : {named, owning, stranger})
                ASSERT_EQ((gid == owning ? first >> 3 : first) & 7 & ~rights_under(acl, uid, gid, owning),
                          0U);
        }
    }
    EXPECT_EQ(PosixAcl::of_mode(0604).mode_without_it(), 0604U);
}

} // namespace
} // namespace nfsrdma::test
