// Gives a copy its source's owner, times, rights and xattrs.
#pragma once

#include "cli/acl.hpp"

namespace nfsrdma::cli {

using SetOwner = std::function<bool(uint32_t uid, uint32_t gid)>;

// Returns the mode to set. As in cp(1), only root is expected to succeed, and a file that cannot have its
// owner does not run as another. A source whose owner is `unchanged_id` has none to give.
uint32_t hand_over(const SetOwner& set_owner, const Attributes& source, const Place& final_place);

// Times, owner and rights, for a file that is not open. Messages name `final_place`.
void preserve_by_name(const Place& place, const Place& final_place, const Attributes& source, const Acl& acl);

// It complains if the target takes none, and goes on.
void copy_user_xattrs(const Place& from, const Place& to, const Place& final_place);

// A link or a special file. One that is to get rights of its own is private until then.
void make_node(const Place& place, const Place& from, const Attributes& source, uint32_t permissions);

} // namespace nfsrdma::cli
