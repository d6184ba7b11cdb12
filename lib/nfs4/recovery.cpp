// Winning state back after a server restart, and finding out what a server has revoked (RFC 8881,
// section 8.4).
#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr size_t reclaims_in_flight = 16;

} // namespace

std::vector<State::FileRef> State::all_files() {
    std::vector<FileRef> files;
    for (FileState& file : files_) files.push_back(file.shared_from_this());
    return files;
}

void State::forget_stateids() {
    for (const FileRef& file : all_files()) {
        for (const auto& open : file->opens) {
            open->granted = 0;
            record(file->handle, *open);
        }
        // Only what the last server is known to have held may be reclaimed (RFC 7530, section 9.6.3.4). From
        // 4.1 on, the server itself knows of a reclaim that was never completed.
        bool is_in_doubt = false;
        for (const auto& [owner, held] : file->locks) {
            if (held->taken_through->is_orphan) held->ranges.apply({});
            const bool missed_grace = !session_.has_slots() && (!held->stateid || held->is_half_reclaimed);
            is_in_doubt =
                is_in_doubt || (!held->ranges.empty() && (missed_grace || !held->unanswered_unlocks.empty()));
            held->stateid.reset();
            record(*held);
        }
        if (is_in_doubt) lose_locks(*file);
        if (file->delegation) file->delegation->is_recalled = true;
        drop_delegation(*file);
        if (file->layout) layouts->forget(*file);
    }
    if (layouts != nullptr) layouts->forget_devices();
}

// Invariant 3. Locks of other owners that still hold stay, so that they can be given up.
void State::lose_locks(FileState& file) {
    if (file.inode->break_opens()) environment_.warn(lost_lock().message());
    std::erase_if(file.locks, [](const auto& item) { return !item.second->stateid; });
}

// No program counts on an orphan's.
void State::note_lost(FileState& file, const LockState& held) {
    if (!held.taken_through->is_orphan) lose_locks(file);
}

// A refusal is final for that piece of state, and so is the lack of its user's ticket, for which the other
// users cannot wait. Any other failure makes the whole recovery start again.
io::Task<void> State::reclaim_file(FileRef file) {
    const auto is_refusal = [this](const Result<void>& outcome) {
        return (status_of(outcome) != Status::ok || rpc::lacks_ticket(outcome)) && !session_.needs.session;
    };
    const auto opens = file->opens;
    for (const auto& open : opens) {
        for (uint32_t share = share_read; share <= share_both; ++share) {
            if (open->users.at(share) == 0 || (open->granted >> share & 1) != 0) continue;
            Op<PutFh> put(file->handle);
            Op<Open> again(share);
            again.arguments.claim = Open::Claim::previous;
            Compound compound("OPEN", {open->credential.get()}, put, again);
            const Result<void> opened = co_await run_open(compound, again, *open, file->handle, true);
            if (opened) accept_open(*file, *open, again);
            if (!is_refusal(opened)) CO_TRY(opened);
        }
    }
    const auto locks = file->locks;
    bool is_whole = true;
    for (const auto& [owner, held] : locks) {
        if (held->stateid && !held->is_half_reclaimed) continue;
        held->is_half_reclaimed = true;
        const std::vector<FileLock> ranges = held->ranges.all();
        for (const FileLock& lock : ranges) {
            const Result<void> taken = co_await take_lock(*file, *held, lock, false, true);
            if (!taken && !is_refusal(taken) && !held->taken_through->broken) co_return taken;
            is_whole = is_whole && taken;
        }
    }
    if (!is_whole) lose_locks(*file);
    // Not before, or a recovery that starts again would not hear of a refusal.
    for (const auto& [owner, held] : file->locks) {
        if (std::exchange(held->is_half_reclaimed, false)) record(*held);
    }
    co_return {};
}

// What cannot be reclaimed is opened again at its next use, when the grace period is over.
io::Task<void> State::reclaim() {
    io::TaskGroup reclaims(environment_.loop);
    const std::vector<FileRef> files = all_files();
    for (const FileRef& file : files) {
        reclaims.spawn(reclaim_file(file));
        const Result<void> so_far = co_await reclaims.join(reclaims_in_flight - 1);
        if (!so_far) break;
    }
    CO_TRY(co_await reclaims.join());
    // A server may end its grace period at this call, before a successor has reclaimed anything.
    if (!session_.has_slots() || environment_.awaits_takeover) co_return {};
    Op<ReclaimComplete> complete;
    Compound compound("RECLAIM_COMPLETE", session_.machine(), complete);
    const Result<void> completed = co_await session_.run_in_recovery(compound);
    co_return status_of(completed) == Status::complete_already ? Result<void>() : completed;
}

io::Task<void> State::free_stateid(StateId stateid, bool is_recovery) {
    if (!session_.has_slots()) co_return {};
    Op<FreeStateId> free(stateid);
    Compound compound("FREE_STATEID", session_.machine(), free);
    auto running = is_recovery ? session_.run_in_recovery(compound) : session_.run(compound);
    co_return co_await running;
}

struct State::Suspect {
    FileRef file;
    StateId stateid;
    std::function<void()> on_lost;
    std::shared_ptr<OpenState> open; // null for a delegation or a layout
    bool has_lost_owner = false;
    bool is_layout = false;

    // A layout's sequence number is never 0 (RFC 8881, section 12.5.3).
    StateId as_sent() const { return is_layout ? stateid : stateid.latest(); }
};

std::vector<State::Suspect> State::all_suspects() {
    std::vector<Suspect> suspects;
    for (const FileRef& file : all_files()) {
        for (const auto& item : file->locks) {
            const std::shared_ptr<LockState> held = item.second;
            const auto lose = [this, file, held] {
                held->stateid.reset();
                note_lost(*file, *held);
            };
            if (held->stateid)
                suspects.push_back({file, *held->stateid, lose, held->open, held->seqid.is_lost()});
        }
        for (const auto& open : file->opens) {
            const auto lose = [open] { open->granted = 0; };
            if (open->is_open())
                suspects.push_back({file, open->stateid, lose, open, open->owner.seqid.is_lost()});
        }
        const auto lose_delegation = [this, file] {
            if (file->delegation) file->delegation->is_recalled = true;
            drop_delegation(*file);
        };
        if (file->delegation) suspects.push_back({file, file->delegation->stateid, lose_delegation});
        if (file->layout && file->layout->stateid)
            suspects.push_back({file, *file->layout->stateid, [this, file] { layouts->forget(*file); },
                                nullptr, false, true});
    }
    return suspects;
}

io::Task<std::vector<Status>> State::test_stateids(std::span<const Suspect> batch) {
    if (session_.has_slots()) {
        Op<TestStateId> test;
        for (const Suspect& suspect : batch) test.arguments.stateids.items.push_back(suspect.as_sent());
        Compound compound("TEST_STATEID", session_.machine(), test);
        CO_TRY(co_await session_.run_in_recovery(compound));
        if (test.result.items.size() != batch.size())
            co_return absurd_reply("the wrong number of results for TEST_STATEID");
        co_return std::move(test.result.items);
    }
    std::vector<Status> statuses;
    for (const Suspect& suspect : batch) {
        Status& status = statuses.emplace_back(Status::bad_stateid);
        if (!suspect.open || suspect.has_lost_owner) continue;
        CO_ASSIGN(status, co_await test_by_reading(suspect.file->handle, *suspect.open, suspect.stateid));
    }
    co_return statuses;
}

io::Task<void> State::check_stateids() {
    const std::vector<Suspect> suspects = all_suspects();
    for (std::span<const Suspect> rest = suspects; !rest.empty();) {
        const auto batch = rest.first(std::min(rest.size(), stateids_per_test));
        rest = rest.subspan(batch.size());
        CO_ASSIGN(const std::vector<Status> statuses, co_await test_stateids(batch));
        for (size_t i = 0; i < batch.size(); ++i) {
            if (is_lost_state(statuses[i])) batch[i].on_lost();
            if (is_revoked(statuses[i])) (void)co_await free_stateid(batch[i].as_sent(), true);
        }
    }
    co_return {};
}

} // namespace nfsrdma::nfs4
