// Closing files, and giving up the access that their other opens do not need.
#include "lib/nfs4/state.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::nfs4 {
namespace {

io::Task<void> close_owned(State& state, std::shared_ptr<Description> description) {
    CO_TRY(co_await state.close(*description));
    co_return {};
}

bool has_users(const FileState& file) {
    return std::ranges::any_of(file.opens, [](const auto& open) { return open->wanted() != 0; });
}

// Its CLOSE can then go with the DELEGRETURN, unless that would bring attributes which are wanted.
bool may_stay_open(const FileState& file, const OpenState& open) {
    if (!file.delegation || file.delegation->is_returning) return false;
    return (OpenState::access_of(open.granted) & ~file.delegation->share) == 0 &&
           (!file.delegation->is_modified || file.inode->has_delegated_attributes());
}

} // namespace

io::Task<std::optional<Attributes>> State::close(OpenContext& file) {
    auto& description = static_cast<Description&>(file);
    const auto turn = co_await description.file->turn.acquire();
    co_return co_await release(description);
}

// For an open that has failed half way. The server must hear of it even if the caller was cancelled.
io::Task<void> State::discard(const std::shared_ptr<Description>& description) {
    return io::detachable(discarding_, close_owned(*this, description), true);
}

// The file's data is stable by now, so a failure here costs the application nothing.
io::Task<std::optional<Attributes>> State::release(Description& description) {
    FileState& file = *description.file;
    (void)co_await unlock_all_taken_through(description);
    // A recovery that has begun may be reclaiming this very open.
    const Caller caller = description.caller();
    (void)co_await session_.await_recovery(caller);
    OpenState& open = *description.open;
    if (std::exchange(description.is_counted, false)) --open.users.at(description.share());
    if (file.layout && !has_users(file)) (void)co_await layouts->give_back(file);
    if (open.is_idle() && may_stay_open(file, open)) co_return std::optional<Attributes>();
    const auto attributes = co_await narrow(file, open);
    if (open.wanted() == 0) forget_open(file, description.open);
    co_return attributes.value_or(std::nullopt);
}

// Invariant 5.
io::Task<void> State::close_idle_opens(FileRef file) {
    const auto turn = co_await file->turn.acquire();
    const auto opens = file->opens;
    for (const auto& open : opens) {
        if (!open->is_idle()) continue;
        (void)co_await narrow(*file, *open);
        forget_open(*file, open);
    }
    co_return {};
}

// The server can only go back to a share access that it was once asked for.
io::Task<std::optional<Attributes>> State::narrow(FileState& file, OpenState& open) {
    const uint32_t access = OpenState::access_of(open.wanted());
    const auto is_due = [&] {
        return access == 0
                   ? open.is_open()
                   : (open.granted >> access & 1) != 0 && OpenState::access_of(open.granted) != access;
    };
    const std::optional<Attributes> no_attributes;
    if (!is_due()) co_return no_attributes;
    Op<PutFh> put(file.handle);
    Op<Close> close;
    Op<OpenDowngrade> downgrade(StateId{}, access);
    Op<GetAttr> attributes;
    Compound compound(access == 0 ? "CLOSE" : "OPEN_DOWNGRADE", {open.credential.get()}, put);
    compound.gives_up_state = true;
    Step& step = access == 0 ? static_cast<Step&>(close) : downgrade;
    compound.add(step);
    if (file.delegation && file.delegation->is_modified) compound.add(attributes);
    compound.prepare = [&]() -> Result<void> {
        if (!is_due()) return state_is_gone();
        close.arguments.stateid = downgrade.arguments.stateid = open.stateid;
        close.arguments.seqid = downgrade.arguments.seqid = open.owner.seqid.next();
        return {};
    };
    // A successor must not count on an access that the server may have been told to give up.
    const uint32_t kept = access != 0 ? 1U << access : open.granted;
    compound.review = [&](bool is_answered) {
        const bool is_corrected = open.owner.seqid.review(compound, step, is_answered, &open.stateid);
        if (!step.succeeded()) record(file.handle, open, kept);
        return is_corrected;
    };
    if (access != 0) record(file.handle, open, kept);
    Result<void> outcome = co_await session_.run(compound);
    // An OPEN whose reply never came has moved it on.
    if (status_of(outcome) == Status::old_stateid && session_.has_slots()) {
        open.stateid = open.stateid.latest();
        outcome = co_await session_.run(compound);
    }
    if (access == 0) {
        open.granted = 0;
    } else if (outcome) {
        open.granted = 1U << access;
        open.stateid = downgrade.result;
    }
    record(file.handle, open);
    if (access == 0 && is_revoked(status_of(outcome)))
        CO_TRY(co_await free_stateid(open.stateid.latest(), false));
    if (!outcome || !attributes.succeeded()) co_return no_attributes;
    CO_ASSIGN(const Attributes complete, co_await idmap_.complete(attributes.result));
    co_return std::optional(complete);
}

} // namespace nfsrdma::nfs4
