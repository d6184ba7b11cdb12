// The real identity of someone in this process's user namespace, which is the one for the server.
#pragma once

#include "lib/base/id_map.hpp"
#include "rpc/credential.hpp"

namespace nfsrdma::rpc {

struct UserNamespace {
    static UserNamespace of_process() { return {base::IdMap::of_users(), base::IdMap::of_groups()}; }

    // Whether some of these may stand for groups that the namespace has no number for.
    bool hides_any(const std::vector<uint32_t>& shown_groups) const;
    // Without those.
    Identity outside(const Identity& identity) const;

    base::IdMap users;
    base::IdMap groups;
};

// Those that the user database gives a user. It blocks.
std::vector<uint32_t> listed_groups(uint32_t uid);

} // namespace nfsrdma::rpc
