// Recording NFSv3's locks, and carrying on with those of a former daemon. The lock manager knows an owner by
// its address and number, and not by its connection, so they stay held.
#include "lib/nfs3/locks.hpp"

namespace nfsrdma::nfs3 {

void Locks::record(Held& held, const FileLock* sent) const {
    if (environment_.ledger == nullptr) return;
    constexpr size_t most_strays = 64;
    stored::LockHolder kept{held.taken_through->key, held.owner.id, held.process, held.ranges.key()};
    for (const Stray& stray : std::span(held.strays).last(std::min(held.strays.size(), most_strays))) {
        if (environment_.loop.now() < stray.may_run_until)
            kept.unanswered.items.push_back(stray.lock.as_stored());
    }
    if (sent != nullptr) kept.unanswered.items.push_back(sent->as_stored());
    held.record.store(*environment_.ledger, kept);
}

void Locks::record_server() {
    if (environment_.ledger != nullptr)
        record_.store(*environment_.ledger, stored::LockManager{boot_, must_reclaim_ && !follows_closely_});
}

// The journal's other entries are of owners that were being retired, or whose files were being closed.
Result<void> Locks::take_over(const Takeover& takeover) {
    TRY_ASSIGN(const auto folders, takeover.heritage.all<stored::LockJournal>());
    TRY_ASSIGN(const auto managers, takeover.heritage.all<stored::LockManager>());
    TRY_ASSIGN(const auto holders, takeover.heritage.all<stored::LockHolder>());
    std::multimap<int32_t, JournalEntry> entries;
    for (const stored::LockJournal& kept : folders) {
        for (JournalEntry& entry : orphans_.inherit(kept.folder.value))
            entries.emplace(int32_t{entry.record.process}, std::move(entry));
    }

    const io::TimePoint now = environment_.loop.now();
    for (const stored::LockHolder& kept : holders) {
        OpenContext* file = takeover.open(kept.open);
        if (file == nullptr) continue;
        Held& held = files_[file->handle][{kept.owner}];
        held = {.process = kept.process,
                .taken_through = file,
                .ranges = LockRanges(environment_.ledger),
                .owner = {kept.owner}};
        takeover.restore(held.ranges, kept.ranges);
        for (const stored::Lock& lock : kept.unanswered.items) held.note_stray(FileLock::of(lock), now);
        if (auto entry = entries.extract(kept.process)) {
            held.entry = std::move(entry.mapped());
            link_.bind_to(held.entry->record.source);
        }
        record(held);
    }
    for (auto& [process, entry] : entries) orphans_.adopt(std::move(entry), now + rpc::lost_copy_lifetime);
    if (files_.empty() || managers.empty()) return {};

    boot_ = managers.front().boot;
    has_asked_boot_ = must_reclaim_ = must_ping_ = true;
    follows_closely_ = takeover.is_prompt && !managers.front().must_reclaim;
    link_.presume_running();
    record_server();
    watching_.spawn(watch_later());
    return {};
}

io::Task<void> Locks::watch_later() {
    co_await io::Yield(environment_.loop);
    co_return co_await watch();
}

} // namespace nfsrdma::nfs3
