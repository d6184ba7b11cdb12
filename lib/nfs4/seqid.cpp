#include "lib/nfs4/seqid.hpp"

namespace nfsrdma::nfs4 {
namespace {

bool is_never_counted(Status status) {
    using enum Status;
    constexpr std::array statuses{stale_client_id, stale_stateid, bad_stateid, bad_xdr,
                                  resource,        no_handle,     moved};
    return std::ranges::count(statuses, status) > 0;
}

} // namespace

bool Seqid::review(const Compound& compound, const Step& step, bool is_answered, StateId* stateid) {
    if (is_answered && step.status == Status::bad_seqid) {
        is_lost_ = unsure_ == 0;
        if (!is_lost_) --unsure_;
        return !is_lost_;
    }
    if (is_answered && (step.succeeded() || step.status == Status::denied)) {
        sure_ += std::exchange(unsure_, 0) + 1;
        is_lost_ = false;
        return false;
    }
    // Linux does not count what it refuses before it has looked for the owner, whatever the status.
    if (!is_answered || compound.has_lost_copy || (step.status && !is_never_counted(*step.status))) ++unsure_;
    // A call whose reply never came has moved the stateid on.
    const bool is_behind = is_answered && step.status == Status::old_stateid && stateid != nullptr;
    if (is_behind) stateid->advance();
    return is_behind;
}

} // namespace nfsrdma::nfs4
