// Lists the targets. They share one translation unit, since they share most of their headers.
#include "tests/fuzz/callbacks_target.hpp"
#include "tests/fuzz/gss_target.hpp"
#include "tests/fuzz/header_target.hpp"
#include "tests/fuzz/iwarp_target.hpp"
#include "tests/fuzz/options_target.hpp"
#include "tests/fuzz/replies_target.hpp"
#include "tests/fuzz/tls_target.hpp"
#include "tests/fuzz/trace_target.hpp"

namespace nfsrdma::fuzz {

std::span<const Target> targets() {
    static constexpr std::array all{
        Target{"iwarp", iwarp::seeds, iwarp::run},
        Target{"header", header::seeds, header::run, 800},
        Target{"replies", replies::seeds, replies::run},
        Target{"callbacks", callbacks::seeds, callbacks::run},
        Target{"options", options::seeds, options::run},
        Target{"trace", traces::seeds, traces::run, 300},
        Target{"tls", upgrades::seeds, upgrades::run, 600},
        Target{"gss", kerberos::seeds, kerberos::run},
    };
    return all;
}

} // namespace nfsrdma::fuzz
