// Delegations: what they let the client answer by itself, and giving them back.
#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

// Each keeps a file open on the server.
constexpr size_t max_delegations = 4096;
constexpr size_t max_recalled_early = 64;

} // namespace

void State::add_delegation(FileState& file, const rpc::SharedCredential& credential) {
    file.delegation = Delegation{
        .credential = credential, .id = DelegationId{++last_granted_}, .last_used = environment_.loop.now()};
    file.held_for_delegation = file.shared_from_this();
    delegated_.push_back(file);
    ++delegation_count_;
}

void State::accept_delegation(FileState& file, const OfferedDelegation& offer, uint32_t share,
                              const rpc::SharedCredential& credential) {
    if (!offer.is_granted()) return;
    if (!file.delegation) add_delegation(file, credential);
    file.delegation->stateid = offer.stateid;
    // Linux backs a delegation with the open that earned it, and cannot read through a write-only one.
    file.delegation->share = offer.type == OfferedDelegation::Type::read ? share_read : share;
    record_delegation(file);
    const bool was_recalled = std::erase_if(recalled_early_, [&](const StateId& each) {
                                  return each.other == offer.stateid.other;
                              }) > 0;
    if (offer.is_recalled || was_recalled || is_unmounting_ || !session_.has_backchannel())
        start_return(file);
    return_delegations(max_delegations);
}

DelegationId State::usable_delegation(const NfsInode& inode) {
    auto* file = static_cast<FileState*>(inode.protocol_state);
    if (file == nullptr || !file->delegation || file->delegation->is_returning || !session_.is_healthy())
        return DelegationId::none; // invariant 4
    file->delegation->last_used = environment_.loop.now();
    file->io::ListHook<ByDelegation>::unlink();
    delegated_.push_back(*file);
    return file->delegation->id;
}

void State::note_change(const FileHandle& handle) {
    const FileRef file = find(handle);
    if (!file) return;
    ++file->changes;
    if (file->delegation) file->delegation->is_modified = true;
}

void State::start_return(FileState& file) {
    if (!file.delegation || std::exchange(file.delegation->is_returning, true)) return;
    record_delegation(file);
    file.io::ListHook<ByDelegation>::unlink();
    ++returning_;
    io::start(give_back(file.shared_from_this()), [this](const Result<void>&) {
        --returning_;
        returned_.notify_all();
    });
}

io::Task<void> State::give_back(FileRef file) {
    // The caller may be a transport in the middle of a callback, which must not be re-entered.
    co_await io::Yield(environment_.loop);
    // Before the turn is taken, since writing may need it. A data server may hold a WRITE up until this very
    // delegation is back, so then only the wait ends, and the writing goes on.
    constexpr std::chrono::milliseconds patience_with_data_servers{500};
    io::Loop& loop = environment_.loop;
    io::Cancellation limit(
        loop, file->layout_type == LayoutType::none ? io::never : loop.now() + patience_with_data_servers);
    auto writing = file->inode->write_out().under(&limit);
    (void)co_await writing;
    const auto turn = co_await file->turn.acquire();
    const Result<void> outcome = co_await send_return(*file);
    if (file->delegation && file->delegation->is_returning) drop_delegation(*file);
    co_return outcome;
}

io::Task<void> State::send_return(FileState& file) {
    if (!file.delegation || !file.delegation->is_returning) co_return {};
    // An open that cannot be made now is tried again at its next use.
    const auto opens = file.opens;
    for (const auto& open : opens) {
        for (uint32_t share = share_read; share <= share_both; ++share) {
            if (open->users.at(share) > 0) (void)co_await reopen(file, *open, share);
        }
    }
    if (!file.delegation) co_return {};
    const rpc::SharedCredential credential = file.delegation->credential;
    Op<PutFh> put(file.handle);
    Op<DelegReturn> give;
    Op<Close> close;
    Compound compound("DELEGRETURN", {credential.get()}, put, give);
    compound.gives_up_state = true;
    const auto idle = std::ranges::find_if(opens, [&](const auto& open) {
        return open->is_idle() && open->credential->identity() == credential->identity();
    });
    if (idle != opens.end() && session_.has_slots()) {
        close.arguments.stateid = (*idle)->stateid;
        compound.add(close);
    }
    compound.prepare = [&]() -> Result<void> {
        if (!file.delegation) return state_is_gone();
        give.arguments.stateid = file.delegation->stateid;
        return {};
    };
    const Result<void> outcome = co_await session_.run(compound);
    if (close.succeeded()) {
        (*idle)->granted = 0;
        record(file.handle, **idle);
    }
    if (give.succeeded()) co_return {};
    if (is_revoked(status_of(outcome)))
        co_return co_await free_stateid(give.arguments.stateid.latest(), false);
    co_return outcome;
}

void State::drop_delegation(FileState& file) {
    if (!file.delegation) return;
    const FileRef last_hold = std::move(file.held_for_delegation);
    const bool is_wanted = file.delegation->is_recalled;
    file.delegation.reset();
    file.io::ListHook<ByDelegation>::unlink();
    --delegation_count_;
    if (is_wanted) file.inode->invalidate();
    if (std::ranges::any_of(file.opens, &OpenState::is_idle)) discarding_.spawn(close_idle_opens(last_hold));
}

io::Task<void> State::return_delegation_of(const FileHandle& handle) {
    const FileRef file = find(handle);
    if (file) start_return(*file);
    while (file && file->delegation && file->delegation->is_returning)
        CO_TRY(co_await returned_.wait_unless_cancelled());
    co_return {};
}

void State::return_delegations(size_t keep, io::TimePoint if_unused_since) {
    while (!delegated_.empty() && (keep == 0 || delegation_count_ > keep + returning_) &&
           delegated_.front().delegation->last_used < if_unused_since) {
        start_return(delegated_.front());
    }
}

io::Task<void> State::await_returns() {
    is_unmounting_ = true;
    do {
        while (returning_ > 0) co_await returned_.wait();
        CO_TRY(co_await discarding_.join());
    } while (returning_ > 0);
    co_return {};
}

Status State::on_recall(const FileHandle& handle, const StateId& stateid) {
    const FileRef file = find(handle);
    if (file && file->delegation && file->delegation->stateid.other == stateid.other) {
        file->delegation->is_recalled = true;
        start_return(*file);
        return Status::ok;
    }
    // The reply that granted it may have died with a former daemon. Whoever wants the file would then wait
    // for the server to revoke it.
    if (has_predecessor_) inherit_delegation(handle, session_.machine_credential(), stateid, 0, true);
    if (opens_in_flight_ == 0) return has_predecessor_ ? Status::ok : Status::bad_stateid;
    if (recalled_early_.size() == max_recalled_early) recalled_early_.pop_front();
    recalled_early_.push_back(stateid);
    return Status::ok;
}

// Told that the file has changed, Linux sets its mtime to the present, which would undo a time that
// a program has set. So a changed file is given back instead, and the server looks for itself.
std::optional<Attributes> State::on_attributes_asked(const FileHandle& handle) {
    const FileRef file = find(handle);
    if (!file || !file->delegation) return std::nullopt;
    const Delegation& delegation = *file->delegation;
    const bool is_unchanged = !delegation.is_modified && !file->inode->has_unwritten() &&
                              delegation.id > DelegationId{last_granted_before_rename_};
    if (is_unchanged && delegation.original) return delegation.original;
    start_return(*file);
    return std::nullopt;
}

} // namespace nfsrdma::nfs4
