// What opens and locks need on NFSv4.0 alone: owners of their own, confirmation, and a file's name.
#include <fmt/format.h>

#include "lib/nfs4/nfs40_wire.hpp"
#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr size_t max_idle_owners = 1024;

// The name has gone, is another kind of file's by now, or lies in a directory that is closed to the caller.
bool may_be_names_fault(const Error& error) {
    constexpr std::array codes{ENOENT, ESTALE, EISDIR, ELOOP, ENOTDIR, EINVAL, EACCES};
    return error.layer() == Layer::nfs && std::ranges::count(codes, error.code()) > 0 &&
           status_of(error) != Status::share_denied;
}

} // namespace

// An owner can have one call in flight. With one for each open, a file's turn sees to that, and files do not
// wait for each other. One that is used again needs no OPEN_CONFIRM.
OpenOwner State::take_owner(const std::string& identity) {
    const auto idle = std::ranges::find(idle_owners_, identity, &OpenOwner::identity);
    if (idle == idle_owners_.end()) return {identity, fmt::format("{} {}", identity, ++last_owner_)};
    OpenOwner owner = std::move(*idle);
    idle_owners_.erase(idle);
    return owner;
}

void State::retire_owner(OpenState& open) {
    if (session_.has_slots() || open.owner.name.empty() || open.owner.seqid.is_lost()) return;
    if (idle_owners_.size() == max_idle_owners) idle_owners_.pop_back();
    idle_owners_.push_front(std::exchange(open.owner, {}));
}

// The server drops an open that is never confirmed, so a failure leaves nothing behind.
io::Task<void> State::confirm_open(const FileHandle& handle, OpenState& open, StateId& stateid,
                                   bool is_recovery) {
    Op<PutFh> put(handle);
    Op<OpenConfirm> confirm(stateid);
    Compound compound("OPEN_CONFIRM", {open.credential.get()}, put, confirm);
    compound.prepare = [&] {
        confirm.arguments.seqid = open.owner.seqid.next();
        return Result<void>();
    };
    compound.review = [&](bool is_answered) {
        return open.owner.seqid.review(compound, confirm, is_answered, nullptr);
    };
    auto running = is_recovery ? session_.run_in_recovery(compound) : session_.run(compound);
    CO_TRY(co_await running);
    stateid = confirm.result;
    co_return {};
}

// The owner has no other open of that file, which this would end too.
io::Task<void> State::close_stranger(const FileState& file, const FileHandle& handle, OpenState& open,
                                     StateId stateid) {
    Op<PutFh> put(handle);
    Op<Close> close(stateid);
    Compound compound("CLOSE", {open.credential.get()}, put, close);
    compound.prepare = [&] {
        close.arguments.seqid = open.owner.seqid.next();
        return Result<void>();
    };
    compound.review = [&](bool is_answered) {
        const bool is_corrected =
            open.owner.seqid.review(compound, close, is_answered, &close.arguments.stateid);
        record(file.handle, open);
        return is_corrected;
    };
    io::Cancellation never(environment_.loop, io::never);
    auto closing = session_.run(compound).under(&never);
    co_return co_await closing;
}

// A file that none of its known names leads to is still read and written, as on NFSv3. Gives what came with
// the OPEN, if there was one.
io::Task<std::optional<Granted>> State::open_by_name(FileState& file, OpenState& open, uint32_t share) {
    const std::optional<Granted> nothing;
    const std::vector<Place> places = file.inode->places();
    for (const Place& place : places) {
        if (open.covers(share)) break;
        Op<PutFh> put(place.directory);
        Op<Open> by_name(share);
        by_name.arguments.claim = Open::Claim::name;
        by_name.arguments.name.value = place.name;
        Op<GetFh> handle;
        Op<Access> access;
        Op<GetAttr> attributes;
        Compound compound("OPEN", {open.credential.get()}, put, by_name, handle, access, attributes);
        const Result<void> opened = co_await run_open(compound, by_name, open, handle.result);
        if (!opened && !may_be_names_fault(opened.error())) co_return opened.error();
        if (!opened) continue;
        if (handle.result != file.handle) {
            (void)co_await close_stranger(file, handle.result, open, by_name.result.stateid);
            continue;
        }
        accept_open(file, open, by_name);
        if (!attributes.succeeded()) co_return nothing;
        CO_ASSIGN(const Attributes complete, co_await idmap_.complete(attributes.result));
        co_return std::optional(Granted{access.result.rights, complete});
    }
    open.is_nameless = !open.covers(share);
    co_return nothing;
}

io::Task<Opened> State::open_without_handle(const std::shared_ptr<Description>& description) {
    FileState& file = *description->file;
    CO_ASSIGN(std::optional<Granted> granted,
              co_await open_by_name(file, *description->open, description->share()));
    count_user(*description, nullptr);
    OpenMode unchecked = description->mode;
    unchecked.write = unchecked.write && !granted;
    if (!granted) {
        const Caller caller = description->caller();
        CO_ASSIGN(granted, co_await backend_.access(caller, file.handle));
    }
    if (!permits(*granted, unchecked)) co_return Error(Layer::nfs, EACCES);
    co_return Opened{description, granted->attributes, granted->rights};
}

// In a call of its own: behind the LOCKU, it would make the server refuse a repeat of that.
io::Task<void> State::release_lock_owner(StateOwner owner) {
    Op<ReleaseLockOwner> release(owner);
    Compound compound("RELEASE_LOCKOWNER", session_.machine(), release);
    (void)co_await session_.run(compound);
    co_return {};
}

// There is no TEST_STATEID, but a READ of nothing gets the same answers.
io::Task<Status> State::test_by_reading(const FileHandle& handle, const OpenState& open, StateId stateid) {
    Op<PutFh> put(handle);
    Op<Read> read(stateid);
    Compound compound("READ", {open.credential.get()}, put, read);
    const Result<void> outcome = co_await session_.run_in_recovery(compound);
    // Its user can do nothing with it for now, and the first call that can will show its state.
    if (rpc::lacks_ticket(outcome)) co_return Status::ok;
    if (!outcome && (outcome.error().layer() != Layer::nfs || session_.needs.session))
        co_return outcome.error();
    co_return status_of(outcome);
}

} // namespace nfsrdma::nfs4
