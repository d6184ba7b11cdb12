#include "rpc/user_namespace.hpp"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <climits>

namespace nfsrdma::rpc {

bool UserNamespace::hides_any(const std::vector<uint32_t>& shown_groups) const {
    return !groups.is_whole() && std::ranges::count(shown_groups, base::overflow_id) > 0;
}

Identity UserNamespace::outside(const Identity& identity) const {
    Identity real{users.outside(identity.uid), groups.outside(identity.gid), {}};
    for (const uint32_t group : identity.groups) {
        if (groups.is_whole() || group != base::overflow_id) real.groups.push_back(groups.outside(group));
    }
    return real;
}

std::vector<uint32_t> listed_groups(uint32_t uid) {
    constexpr size_t longest_entry = size_t{64} << 10;
    std::vector<char> text(longest_entry);
    passwd entry{};
    passwd* user = nullptr;
    if (getpwuid_r(uid, &entry, text.data(), text.size(), &user) != 0 || user == nullptr) return {};
    std::vector<uint32_t> groups(NGROUPS_MAX);
    int count = NGROUPS_MAX;
    getgrouplist(user->pw_name, user->pw_gid, groups.data(), &count);
    return {groups.begin(), groups.begin() + std::clamp(count, 0, NGROUPS_MAX)};
}

} // namespace nfsrdma::rpc
