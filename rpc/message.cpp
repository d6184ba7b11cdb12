#include "rpc/message.hpp"

#include <fmt/core.h>

namespace nfsrdma::rpc {

bool is_stale_context(const Error& error) {
    using enum AuthStatus;
    const auto status = static_cast<AuthStatus>(error.status());
    return error.layer() == Layer::rpc && error.code() == EACCES &&
           (status == gss_credential_problem || status == gss_context_problem ||
            status == rejected_credential || status == rejected_verifier);
}

Result<void> ReplyHeader::outcome(const Procedure& procedure) const {
    if (denied && rejected.status == RejectStatus::rpc_mismatch) {
        return Error(Layer::rpc, EPROTONOSUPPORT, "the server does not speak ONC RPC version 2");
    }
    if (denied) {
        const auto status = static_cast<uint32_t>(rejected.auth_status);
        return Error(Layer::rpc, EACCES,
                     rejected.auth_status == AuthStatus::too_weak
                         ? "the server demands a stronger security flavour, or a reserved source port"
                         : fmt::format("the server rejected the credential (auth_stat {})", status),
                     status);
    }
    const auto failure = [&](int code, std::string message) {
        return Error(Layer::rpc, code, std::move(message), static_cast<uint32_t>(accepted.status));
    };
    switch (accepted.status) {
    case AcceptStatus::success: return {};
    case AcceptStatus::program_unavailable:
        return failure(EPFNOSUPPORT,
                       fmt::format("the server has no RPC program {} on this port", procedure.program));
    case AcceptStatus::program_mismatch:
        return failure(EPROTONOSUPPORT,
                       fmt::format("the server speaks versions {} to {}, not {}", accepted.versions.low,
                                   accepted.versions.high, procedure.version));
    case AcceptStatus::procedure_unavailable:
        return failure(EOPNOTSUPP, fmt::format("the server does not implement {}", procedure.name));
    case AcceptStatus::garbage_arguments:
        return failure(EIO, fmt::format("the server could not decode {}", procedure.name));
    case AcceptStatus::system_error: break;
    }
    return failure(EIO, fmt::format("the server failed while it ran {}", procedure.name));
}

} // namespace nfsrdma::rpc
