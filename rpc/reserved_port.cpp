#include "rpc/reserved_port.hpp"

#include <rpc/rpc.h>

namespace nfsrdma::rpc {

Result<void> bind_source_port(int socket, ReservedPort choice, const io::Address& local) {
    io::Address bound = local; // libtirpc writes the port into it
    if (choice != ReservedPort::no && bindresvport_sa(socket, local ? bound.get() : nullptr) == 0) return {};
    const int code = errno;
    if (choice == ReservedPort::required && code != EADDRNOTAVAIL) {
        return Error::from_errno("cannot bind a reserved port", code)
            .with_remedy("run as root, or drop the option resvport");
    }
    if (!local || bind(socket, local.get(), local.size()) == 0) return {};
    const int refusal = errno;
    return Error::from_errno("cannot bind to " + local.host(), refusal);
}

} // namespace nfsrdma::rpc
