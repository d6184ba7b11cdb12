// The permission checks that never reach the server, and that the kernel leaves to a FUSE daemon.
//
// Its own (default_permissions) go by the mode alone, and would refuse what an ACL grants.
#pragma once

#include "fuse/request.hpp"

namespace nfsrdma::fuse {

// The kernel checks nothing on its way through names that it has cached. This fails unless the caller may
// search the directories above the node, up to one from which its paths can start.
io::Task<void> check_reachable(Request& request, NodeRef node);

// The kernel opens a FIFO or device, and connects to a socket, with no request after the lookup. So the
// lookup fails if the caller is about to do what it has no right to.
io::Task<void> check_special_file(Request& request, NodeRef node);

// Under fs.protected_hardlinks, another's file may be linked only by whoever may read and write it.
io::Task<void> check_may_link(Request& request, NodeRef node);

} // namespace nfsrdma::fuse
