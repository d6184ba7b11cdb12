// Gives I/O the stateids that it names, and tries again when the server has lost them.
#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr StateId anonymous;

// After a call whose reply never came has moved it on.
void catch_up(const Description& description, const StateId& refused) {
    if (description.open->stateid.other == refused.other) description.open->stateid.advance();
    for (const auto& [owner, held] : description.file->locks) {
        if (held->stateid && held->stateid->other == refused.other) held->stateid->advance();
    }
}

} // namespace

// A lock's stateid comes first, so that a server which has revoked the lock refuses the I/O.
const StateId* State::stateid_for(const Description& description, bool by_lock) {
    const FileState& file = *description.file;
    if (description.open->covers(description.share())) {
        for (const auto& [owner, held] : file.locks) {
            if (by_lock && held->open == description.open && held->stateid) return &*held->stateid;
        }
        return &description.open->stateid;
    }
    if (file.delegation && (file.delegation->share & description.share()) == description.share())
        return &file.delegation->stateid;
    return description.open->is_nameless ? &anonymous : nullptr;
}

io::Task<void> State::run_io(Compound& compound, std::span<const StateUse> uses) {
    // Unlocks can overtake the call again and again, so in the end it names the open, which outlasts them.
    int overtaken = 0;
    const auto by_lock = [&overtaken] { return overtaken < max_state_faults / 2; };
    compound.prepare = [&]() -> Result<void> {
        for (const StateUse& use : uses) {
            if (use.file.broken) return *use.file.broken;
            const StateId* stateid = stateid_for(static_cast<Description&>(use.file), by_lock());
            if (stateid == nullptr) return state_is_gone();
            use.stateid = session_.as_sent(*stateid);
        }
        return {};
    };
    std::optional<io::Semaphore::Permit> stillness;
    for (int fault = 0; fault < max_state_faults; ++fault) {
        const Result<void> outcome = co_await session_.run(compound);
        // NFSv4.0 wants a stateid's present number. With the file's turn, nothing can change that again.
        if (status_of(outcome) == Status::old_stateid && !session_.has_slots()) {
            const auto& description = static_cast<Description&>(uses.front().file);
            if (stillness) {
                catch_up(description, uses.front().stateid);
            } else {
                CO_ASSIGN(stillness, co_await description.file->turn.acquire_unless_cancelled());
            }
            continue;
        }
        stillness.reset();
        if (!is_lost_state(status_of(outcome))) co_return outcome;
        bool is_explained = false;
        for (const StateUse& use : uses) {
            auto& description = static_cast<Description&>(use.file);
            const StateId* stateid = stateid_for(description, by_lock());
            is_explained = is_explained || stateid == nullptr || stateid->other != use.stateid.other;
            if (stateid != nullptr || description.broken) continue;
            CO_ASSIGN(const auto turn, co_await description.file->turn.acquire_unless_cancelled());
            CO_TRY(co_await reopen(*description.file, *description.open, description.share()));
        }
        if (is_explained) ++overtaken;
        if (!is_explained) session_.need(&Needs::state_check);
    }
    co_return state_is_gone();
}

} // namespace nfsrdma::nfs4
