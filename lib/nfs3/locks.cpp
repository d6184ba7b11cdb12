#include "lib/nfs3/locks.hpp"

#include "lib/nfs3/convert.hpp"

namespace nfsrdma::nfs3 {
namespace {

using namespace std::chrono_literals;
using nlm::Action;
using nlm::Status;

// Shows a silent restart well within any grace period, and keeps the connection from being idle.
constexpr io::Duration ping_interval = 5s;
constexpr io::Duration reclaim_interval = 500ms;

FileLock lock_in(const nlm::Question& question) {
    const LockType type = question.action == Action::unlock ? LockType::none
                          : question.exclusive              ? LockType::exclusive
                                                            : LockType::shared;
    return FileLock::of(type, question.range.offset, question.range.length);
}

Error error_of(Status status) {
    switch (status) {
    case Status::denied:
    case Status::blocked:
    case Status::grace_period: return {Layer::nfs, EAGAIN};
    case Status::deadlock: return {Layer::nfs, EDEADLK};
    case Status::read_only: return {Layer::nfs, EROFS};
    case Status::stale_handle: return {Layer::nfs, ESTALE};
    case Status::too_big: return {Layer::nfs, EOVERFLOW};
    default:
        return {Layer::rpc, ENOLCK, "the server's lock manager refused; check that rpc.statd runs there"};
    }
}

} // namespace

Locks::Locks(rpc::Environment& environment, rpc::Client& nfs, const Options& options, Backend& backend)
    : environment_(environment),
      nfs_(nfs),
      backend_(backend),
      link_(environment, nfs.transport().peer(), options, [this] { note_connection_lost(); }),
      orphans_(environment, nfs, options),
      turn_(environment.loop, 1),
      attention_(environment.loop),
      watching_(environment.loop) {
    nfs_.on_connection_lost = [this] {
        if (const Result<void> open = nfs_.check_open(); !open) {
            link_.close(open.error());
            orphans_.abort();
        }
        must_ping_ = !files_.empty();
        attention_.notify_all();
    };
}

bool Locks::holds(const OpenContext& file, const LockOwner& owner) const {
    const auto found = files_.find(file.handle);
    return found != files_.end() && found->second.contains(owner);
}

int32_t Locks::new_process() {
    return static_cast<int32_t>(environment_.random.next() >> 1 | 1U << 30);
}

nlm::Question Locks::question(Action action, const FileHandle& handle, int32_t process,
                              const FileLock& lock) {
    nlm::Range range = nlm::Range::of(rpc::machine_name(), to_wire(handle), process);
    range.offset = lock.start;
    range.length = lock.length();
    return {action, lock.type == LockType::exclusive, false, std::move(range)};
}

bool Locks::Held::may_be_undone(const FileLock& lock, io::TimePoint now) const {
    return std::ranges::any_of(strays, [&](const Stray& stray) {
        return now < stray.may_run_until && stray.lock.type < lock.type && stray.lock.start < lock.end &&
               lock.start < stray.lock.end;
    });
}

// With no ranges left, an UNLOCK is what retires the owner.
bool Locks::Held::has_nothing_in(const FileLock& lock) const {
    return strays.empty() && !ranges.empty() && ranges.overlapping(lock).empty();
}

void Locks::Held::note_stray(const FileLock& lock, io::TimePoint now) {
    std::erase_if(strays, [now](const Stray& stray) { return stray.may_run_until <= now; });
    strays.push_back({lock, now + rpc::lost_copy_lifetime});
}

io::Task<nlm::Answer> Locks::ask_once(OpenContext& file, const nlm::Question& question, Held* changed) {
    const Caller caller = file.caller();
    CO_TRY(co_await link_.connect(caller));
    if (changed != nullptr && !changed->entry) {
        CO_ASSIGN(changed->entry, orphans_.record(link_, file, changed->process));
    }
    const FileLock sent = lock_in(question);
    if (changed != nullptr) record(*changed, &sent);
    const Result<nlm::Answer> answer = co_await link_.ask(question, caller);
    if (!answer && changed != nullptr) changed->note_stray(sent, environment_.loop.now());
    if (changed != nullptr) record(*changed);
    co_return answer;
}

// The caller has the turn, so it makes any reclaim that is due itself.
io::Task<nlm::Answer> Locks::ask(OpenContext& file, const nlm::Question& question, bool waits_out_grace,
                                 Held* changed) {
    const Caller caller = file.caller();
    for (unsigned round = 0;; ++round) {
        Result<void> reached;
        if (must_reclaim_) reached = co_await reclaim();
        if (file.broken && question.action == Action::lock) co_return *file.broken;
        if (reached) {
            const Result<nlm::Answer> answer = co_await ask_once(file, question, changed);
            if (answer && (answer->status != Status::grace_period || !waits_out_grace)) co_return answer;
            if (!answer && answer.error().code() == ENOLCK) co_return answer;
            if (!answer) reached = answer.error();
        }
        if (!reached && (!link_.has_ever_connected() || reached.error().layer() == Layer::rpc)) {
            co_return Error(Layer::rpc, ENOLCK,
                            "the server's lock manager does not answer: " + reached.error().message())
                .with_remedy("check that it runs, name its port with nlmport=, or mount with nolock");
        }
        CO_TRY(co_await nfs_.pause(caller, round));
    }
}

bool Locks::may_be_undone(const OpenContext& file, const FileLock& lock) const {
    return holds(file, lock.owner) &&
           files_.at(file.handle).at(lock.owner).may_be_undone(lock, environment_.loop.now());
}

// What stands in the way may be a dead client's.
io::Task<void> Locks::set(OpenContext& file, const FileLock& lock, bool will_wait) {
    const Caller caller = file.caller();
    for (unsigned round = 0; !will_wait && may_be_undone(file, lock); ++round)
        CO_TRY(co_await nfs_.pause(caller, round));
    const uint64_t unlocked = orphans_.owners_unlocked();
    const Result<void> outcome = co_await set_once(file, lock, will_wait);
    if (outcome || outcome.error().code() != EAGAIN) co_return outcome;
    (void)co_await orphans_.sweep();
    if (orphans_.owners_unlocked() == unlocked) co_return outcome;
    co_return co_await set_once(file, lock, will_wait);
}

io::Task<void> Locks::set_once(OpenContext& file, const FileLock& lock, bool will_wait) {
    const auto turn = co_await turn_.acquire();
    const bool unlocks = lock.type == LockType::none;
    if (unlocks && !holds(file, lock.owner)) co_return {};
    if (unlocks && files_.at(file.handle).at(lock.owner).has_nothing_in(lock)) co_return {};
    if (may_be_undone(file, lock)) co_return Error(Layer::nfs, EAGAIN);
    if (files_.empty()) {
        link_.bind_to({});
        if (!std::exchange(has_asked_boot_, true)) {
            CO_ASSIGN(boot_, co_await boot_verifier(file));
        }
        record_server();
    }
    Held first{.process = new_process(),
               .taken_through = &file,
               .ranges = LockRanges(environment_.ledger),
               .owner = lock.owner};
    const auto [position, is_new] = files_[file.handle].try_emplace(lock.owner, std::move(first));
    Held& held = position->second;
    if (watching_.running() == 0) watching_.spawn(watch());

    // An owner's last UNLOCK also covers whatever it was granted without hearing of it.
    const FileLock sent = unlocks && held.ranges.lie_within(lock) ? FileLock() : lock;
    const nlm::Question asked =
        question(unlocks ? Action::unlock : Action::lock, file.handle, held.process, sent);
    const Result<nlm::Answer> answer = co_await ask(file, asked, unlocks || !will_wait, &held);
    const bool is_granted = answer && answer->status == Status::granted;
    if (is_granted || unlocks) held.ranges.apply(lock);
    // The server may have let other readers in, so the range must not be reclaimed as exclusive.
    if (!answer && lock.type == LockType::shared) held.ranges.weaken(lock);
    if (is_granted && lock.type != LockType::exclusive) file.inode->wake_lock_waiters();
    // A LOCK that got no answer may have been granted, so its owner is kept until it is unlocked.
    if (held.ranges.empty() && (unlocks || (is_new && (answer || held.strays.empty()))))
        retire(file.handle, lock.owner, is_granted || !unlocks);
    co_return is_granted ? Result<void>() : answer ? error_of(answer->status) : answer.error();
}

// Its next lock is taken under a new name, which nothing that was sent under this one can touch.
void Locks::retire(const FileHandle& handle, const LockOwner& owner, bool is_unlocked) {
    Owners& owners = files_.at(handle);
    Held held = std::move(owners.extract(owner).mapped());
    held.record.erase();
    if (owners.empty()) files_.erase(handle);
    nfs_.reconsider_held_calls();
    if (!held.entry) return;
    const io::TimePoint doubt_ends = held.strays.empty() ? io::TimePoint() : held.strays.back().may_run_until;
    if (is_unlocked && held.strays.empty()) {
        held.entry->erase();
    } else {
        orphans_.adopt(std::move(*held.entry), doubt_ends);
    }
}

io::Task<std::optional<FileLock>> Locks::test(OpenContext& file, const FileLock& lock) {
    const uint64_t unlocked = orphans_.owners_unlocked();
    CO_ASSIGN(const std::optional<FileLock> conflict, co_await test_once(file, lock));
    if (conflict) (void)co_await orphans_.sweep();
    if (!conflict || orphans_.owners_unlocked() == unlocked) co_return conflict;
    co_return co_await test_once(file, lock);
}

io::Task<std::optional<FileLock>> Locks::test_once(OpenContext& file, const FileLock& lock) {
    const auto turn = co_await turn_.acquire();
    int32_t process = new_process();
    if (const auto found = files_.find(file.handle); found != files_.end()) {
        for (const auto& [owner, held] : found->second) {
            if (const std::optional<FileLock> conflict = held.ranges.conflict_with(lock)) co_return conflict;
            if (owner == lock.owner) process = held.process;
        }
    }
    const nlm::Question asked = question(Action::test, file.handle, process, lock);
    CO_ASSIGN(const nlm::Answer answer, co_await ask(file, asked, true));
    if (answer.status == Status::granted) co_return std::optional<FileLock>();
    if (answer.status != Status::denied) co_return error_of(answer.status);
    co_return std::optional(FileLock::of(answer.holder.exclusive ? LockType::exclusive : LockType::shared,
                                         answer.holder.offset, answer.holder.length));
}

io::Task<void> Locks::release_all_taken_through(OpenContext& file) {
    const auto found = files_.find(file.handle);
    if (found == files_.end()) co_return {};
    std::vector<FileLock> unlocks;
    for (const auto& [owner, held] : found->second) {
        if (held.taken_through == &file) unlocks.push_back({.owner = owner});
    }
    for (const FileLock& everything : unlocks) (void)co_await set(file, everything, false);
    co_return {};
}

void Locks::note_connection_lost() {
    ++losses_;
    must_reclaim_ = !files_.empty();
    if (files_.empty()) has_asked_boot_ = false;
    follows_closely_ = false;
    record_server();
    attention_.notify_all();
}

io::Task<std::optional<Verifier>> Locks::boot_verifier(OpenContext& file) {
    const Result<Verifier> verifier = co_await backend_.commit(file, ServerId::mounted);
    co_return verifier ? std::optional(*verifier) : std::nullopt;
}

// Some servers grant a reclaim after their grace period, when another may have had the lock meanwhile. So
// none is sent then. The lock has survived if the write verifier is the same, or if it is in a stranger's way
// and not in its owner's.
io::Task<bool> Locks::reclaim_one(const FileHandle& handle, const Held& held, const FileLock& lock,
                                  bool is_same_boot) {
    const Caller caller = held.taken_through->caller();
    nlm::Question asked = question(Action::test, handle, held.process, lock);
    asked.exclusive = true;
    CO_ASSIGN(const nlm::Answer before, co_await link_.ask(asked, caller));
    if (before.status == Status::grace_period) {
        nlm::Question reclaim = question(Action::lock, handle, held.process, lock);
        reclaim.reclaim = true;
        CO_ASSIGN(const nlm::Answer reclaimed, co_await link_.ask(reclaim, caller));
        if (reclaimed.status != Status::grace_period) co_return reclaimed.status == Status::granted;
    }
    if (is_same_boot) co_return true;

    nlm::Question as_stranger = question(Action::test, handle, new_process(), lock);
    as_stranger.exclusive = true;
    // The owner asks twice, so that another's lock which comes or goes in between cannot pass for ours.
    CO_ASSIGN(const nlm::Answer between, co_await link_.ask(as_stranger, caller));
    CO_ASSIGN(const nlm::Answer after, co_await link_.ask(asked, caller));
    co_return before.status == Status::granted&& between.status == Status::denied&& after.status ==
        Status::granted;
}

io::Task<void> Locks::reclaim() {
    const uint64_t losses = losses_;
    std::optional<Verifier> boot;
    if (!files_.empty()) {
        CO_ASSIGN(boot, co_await boot_verifier(*files_.begin()->second.begin()->second.taken_through));
    }
    const bool is_unwatched = !std::exchange(follows_closely_, false);
    const bool is_same_boot = boot && boot_ ? boot == boot_ : !is_unwatched;
    for (auto& [handle, owners] : files_) {
        bool is_whole = true;
        for (auto& [owner, held] : owners) {
            if (boot && boot_ && boot != boot_) {
                for (Stray& stray : held.strays) stray.may_run_until = {};
            }
            const std::vector<FileLock> ranges = held.ranges.all();
            for (FileLock lock : ranges) {
                CO_ASSIGN(const bool survived, co_await reclaim_one(handle, held, lock, is_same_boot));
                if (survived) continue;
                if (std::exchange(is_whole, false)) break_opens(handle);
                lock.type = LockType::none;
                held.ranges.apply(lock);
            }
        }
    }
    boot_ = boot;
    must_reclaim_ = losses_ != losses;
    record_server();
    nfs_.reconsider_held_calls();
    attention_.notify_all();
    if (must_reclaim_) co_return Error(Layer::transport, ECONNRESET);
    co_return {};
}

void Locks::break_opens(const FileHandle& handle) {
    environment_.warn(lost_lock().message());
    if (const NfsInodeRef inode = backend_.inodes()->find(handle)) inode->break_opens();
}

// Runs for as long as any lock is held.
io::Task<void> Locks::watch() {
    while (!must_stop_ && nfs_.check_open()) {
        if (!must_ping_) co_await attention_.wait_at_most(must_reclaim_ ? reclaim_interval : ping_interval);
        const auto turn = co_await turn_.acquire();
        if (files_.empty() || must_stop_) break;
        const Caller caller = files_.begin()->second.begin()->second.taken_through->caller();
        const nlm::Question ping;
        if (!must_reclaim_) (void)co_await link_.ask(ping, caller);
        must_ping_ = false;
        nfs_.reconsider_held_calls();
        if (must_reclaim_) (void)co_await reclaim();
    }
    must_ping_ = false;
    co_return {};
}

void Locks::guard(rpc::Call& call, const OpenContext& file) const {
    if (!guards(file) && !file.broken) return;
    call.may_be_sent = [this, &file]() -> Result<bool> {
        if (file.broken) return *file.broken;
        return !guards(file) || (!must_reclaim_ && !must_ping_);
    };
}

io::Task<void> Locks::stop() {
    must_stop_ = true;
    link_.close(Error(Layer::usage, ESHUTDOWN));
    attention_.notify_all();
    (void)co_await orphans_.stop();
    co_return co_await watching_.join();
}

} // namespace nfsrdma::nfs3
