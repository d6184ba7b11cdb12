// Recording the client id and the stateids, and carrying on with those of a former daemon. To the server that
// is the same client with a new session, so its opens, locks and delegations all stay.
#include "lib/proto/takeover.hpp"

#include <bit>

#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {

// A CREATE_SESSION that is about to be sent counts as one whose answer was lost.
void Session::record(bool is_creating_session) {
    if (environment_.ledger == nullptr || is_workers_) return;
    const uint32_t unanswered = is_creating_session ? 1 : 0;
    stored::ClientId kept{referred_as_,
                          {owner_},
                          incarnation_,
                          client_id_,
                          creation_sequence_ + unanswered,
                          creations_in_doubt_ + unanswered,
                          is_unreported_,
                          {workers_sessions_}};
    std::ranges::copy(former_sessions_, std::back_inserter(kept.sessions.items));
    if (slots_) kept.sessions.items.push_back(slots_->session());
    record_.store(*environment_.ledger, kept);
}

Result<void> Session::assume(const stored::ClientId& former) {
    if (is_held_back() || creating_.used() > 0)
        return Error(Layer::nfs, EAGAIN, "the server has just restarted");
    former_sessions_ = former.sessions.items;
    std::ranges::copy(std::exchange(workers_sessions_, {}), std::back_inserter(former_sessions_));
    provisional_client_id_ = std::exchange(client_id_, former.client_id);
    owner_ = former.owner.value;
    incarnation_ = former.incarnation;
    creation_sequence_ = former.creation_sequence;
    creations_in_doubt_ = former.creations_in_doubt;
    is_unreported_ = former.is_new;
    may_have_former_layouts = true;
    record();
    // The former daemon may have been in the middle of a reclaim.
    needs.reclaim = true;
    need(&Needs::session);
    return {};
}

// The server waits for the calls that are running on a session before it ends it, and refuses those that come
// later. So nothing that a dead daemon sent can land after what this one sends.
io::Task<void> Session::end_former_sessions(Caller caller) {
    while (!former_sessions_.empty()) {
        const SessionId session = former_sessions_.back();
        Result<void> ended = co_await destroy_session(session, caller);
        if (status_of(ended) == Status::connection_not_bound) {
            Op<BindConnToSession> bind(session, BindConnToSession::Direction::fore);
            Compound compound("BIND_CONN_TO_SESSION", caller, bind);
            ended = co_await run_without_session(compound);
            if (ended) ended = co_await destroy_session(session, caller);
        }
        if (!ended && ended.error().layer() != Layer::nfs) co_return ended;
        former_sessions_.pop_back();
    }
    if (provisional_client_id_ == 0) co_return {};
    Op<DestroyClientId> forget(std::exchange(provisional_client_id_, 0));
    Compound compound("DESTROY_CLIENTID", caller, forget);
    (void)co_await run_without_session(compound, false);
    co_return {};
}

void State::record(const FileHandle& handle, OpenState& open, std::optional<uint32_t> granted) const {
    if (environment_.ledger == nullptr) return;
    if (!open.is_open()) return open.record.erase();
    open.record.store(*environment_.ledger, stored::OpenState{{handle},
                                                              stored::User::of(*open.credential),
                                                              std::bit_cast<stored::StateId>(open.stateid),
                                                              granted.value_or(open.granted),
                                                              {open.owner.name},
                                                              open.owner.seqid.as_stored()});
}

void State::record_delegation(FileState& file) const {
    if (environment_.ledger == nullptr || !file.delegation) return;
    Delegation& held = *file.delegation;
    held.record.store(*environment_.ledger, stored::Delegation{{file.handle},
                                                               stored::User::of(*held.credential),
                                                               std::bit_cast<stored::StateId>(held.stateid),
                                                               held.share,
                                                               held.is_returning});
}

void State::record(LockState& held, const FileLock* sent) const {
    if (environment_.ledger == nullptr) return;
    constexpr size_t most_unanswered = 64;
    const Description& through = *held.taken_through;
    stored::LockState kept{.handle = {through.handle},
                           .user = stored::User::of(*through.credential),
                           .open = through.key,
                           .reads = through.mode.read,
                           .writes = through.mode.write,
                           .owner = held.owner.id,
                           .serial = held.serial,
                           .seqid = held.seqid.as_stored(),
                           .is_half_reclaimed = held.is_half_reclaimed,
                           .ranges = held.ranges.key()};
    if (held.stateid) kept.stateid = std::bit_cast<stored::StateId>(*held.stateid);
    for (const FileLock& lock :
         std::span(held.unanswered).last(std::min(held.unanswered.size(), most_unanswered)))
        kept.unanswered.items.push_back(lock.as_stored());
    if (sent != nullptr) kept.unanswered.items.push_back(sent->as_stored());
    held.record.store(*environment_.ledger, kept);
}

std::shared_ptr<OpenContext> State::inherit_open(const rpc::SharedCredential& credential,
                                                 const NfsInodeRef& inode, OpenMode mode) {
    const std::shared_ptr<Description> description = describe(find_or_add(inode), credential, mode);
    count_user(*description, nullptr);
    return description;
}

State::FileRef State::inherit_file(const FileHandle& handle) {
    return find_or_add(backend_.inodes()->find_or_add({handle, {}}));
}

// What was done under it is unknown, so it answers no CB_GETATTR.
void State::inherit_delegation(const FileHandle& handle, const rpc::SharedCredential& credential,
                               const StateId& stateid, uint32_t share, bool must_return) {
    const FileRef file = inherit_file(handle);
    if (file->delegation) return;
    add_delegation(*file, credential);
    file->delegation->stateid = stateid;
    file->delegation->share = share;
    file->delegation->is_modified = true;
    record_delegation(*file);
    if (must_return) start_return(*file);
}

// An owner with no ranges was taking its first lock or giving up its last, and its program has heard of
// neither. So whatever the server holds for it is given up, as for a file that was being closed.
void State::inherit_lock(const Takeover& takeover, const stored::LockState& kept) {
    const FileRef file = inherit_file(kept.handle.value);
    const auto held = std::make_shared<LockState>(
        LockState{.owner = {kept.owner}, .serial = kept.serial, .ranges = LockRanges(environment_.ledger)});
    if (!session_.has_slots()) held->seqid = Seqid::of(kept.seqid);
    held->is_half_reclaimed = kept.is_half_reclaimed;
    if (kept.stateid) held->stateid = std::bit_cast<StateId>(*kept.stateid);
    for (const stored::Lock& lock : kept.unanswered.items) held->unanswered.push_back(FileLock::of(lock));
    held->taken_through = static_cast<const Description*>(takeover.open(kept.open));
    if (held->taken_through != nullptr) takeover.restore(held->ranges, kept.ranges);
    if (held->ranges.empty())
        held->taken_through = make_orphan(file, kept.user.credential(), {kept.reads, kept.writes}, {}).get();
    held->open = held->taken_through->open;
    record(*held);
    file->locks[held->owner] = held;
}

Result<void> State::take_over(const Takeover& takeover) {
    const auto is_foreign = [this](const auto& kept) {
        return kept.handle.value.server != session_.server();
    };
    TRY_ASSIGN(auto opens, takeover.heritage.all<stored::OpenState>());
    TRY_ASSIGN(auto delegations, takeover.heritage.all<stored::Delegation>());
    TRY_ASSIGN(auto locks, takeover.heritage.all<stored::LockState>());
    std::erase_if(opens, is_foreign);
    std::erase_if(delegations, is_foreign);
    std::erase_if(locks, is_foreign);

    // NFSv4.0's owners are numbered, and the server still knows the former daemon's.
    last_owner_ = environment_.random.next64() >> 1;
    std::vector<FileRef> files;
    for (const stored::OpenState& kept : opens) {
        FileState& file = *files.emplace_back(inherit_file(kept.handle.value));
        OpenState& open = *open_state_of(file, kept.user.credential());
        open.stateid = std::bit_cast<StateId>(kept.stateid);
        open.granted = kept.granted;
        open.owner = {owner_for(*open.credential), kept.owner.value};
        if (!session_.has_slots()) open.owner.seqid = Seqid::of(kept.seqid);
        record(file.handle, open);
    }
    for (const stored::Delegation& kept : delegations) {
        inherit_delegation(kept.handle.value, kept.user.credential(), std::bit_cast<StateId>(kept.stateid),
                           kept.share, kept.is_returning);
    }
    for (const stored::LockState& kept : locks) inherit_lock(takeover, kept);
    for (const FileRef& file : files) {
        if (!file->delegation && std::ranges::any_of(file->opens, &OpenState::is_idle))
            discarding_.spawn(close_idle_opens(file));
    }
    has_predecessor_ = true;
    // A call that was under way may have ended any of these.
    session_.needs.state_check = true;
    return {};
}

io::Task<void> Operations::prepare_takeover(Takeover& /*takeover*/) {
    return session_.await_recovery(session_.machine());
}

std::shared_ptr<OpenContext> Operations::inherit_open(rpc::SharedCredential credential, NfsInodeRef inode,
                                                      OpenMode mode) {
    return state_.inherit_open(credential, inode, mode);
}

Result<void> Operations::take_over(const Takeover& takeover) {
    TRY_ASSIGN(const auto clients, takeover.heritage.all<stored::ClientId>());
    const auto former = std::ranges::find(clients, session_.server(), &stored::ClientId::server);
    if (former == clients.end()) return rpc::Heritage::damaged();
    TRY(session_.assume(*former));
    return state_.take_over(takeover);
}

} // namespace nfsrdma::nfs4
