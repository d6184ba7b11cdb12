// Decides whether another connection may join the session (RFC 8881, section 2.10.5).
#include "lib/nfs4/session.hpp"

namespace nfsrdma::nfs4 {
namespace {

bool names_same_server(const ExchangeIdResult& one, const ExchangeIdResult& other) {
    return one.server_major_id.value == other.server_major_id.value &&
           one.server_minor_id == other.server_minor_id && one.server_scope.value == other.server_scope.value;
}

} // namespace

io::Task<rpc::TrunkingDetector::Verdict> Session::detect_trunking(rpc::Path& path) {
    using enum rpc::TrunkingDetector::Verdict;
    // An EXCHANGE_ID now would replace the unconfirmed client that the recovery is making.
    if (is_held_back() && client_.has_usable_path()) co_return not_yet_known;
    if (!has_slots()) co_return co_await detect_trunking_by_client_id(path);
    const std::shared_ptr<SlotTable> session = slots_;
    const Caller caller = machine();
    rpc::Path* only = &path;
    CO_ASSIGN(const ExchangeIdResult answer, co_await exchange_id(caller, only));
    if (!names_same_server(answer, server_)) co_return another_server;

    if (answer.client_id == client_id_) {
        const Result<void> bound = co_await bind_connection(&path);
        if (!bound && bound.error().layer() != Layer::nfs) co_return bound.error();
        if (session != slots_) co_return not_yet_known;
        if (!is_lost_session(status_of(bound))) co_return same_server;
    }
    // The server has forgotten us, and the recovery needs a path.
    if (!client_.has_usable_path()) co_return same_server;

    // If it has not, this is another server that merely has the same name.
    CO_TRY(co_await await_lease(caller));
    co_return session == slots_ ? another_server : not_yet_known;
}

} // namespace nfsrdma::nfs4
