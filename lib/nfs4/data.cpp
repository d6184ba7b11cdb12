// Files' data.
#include "lib/nfs4/data_calls.hpp"
#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {

Result<void> Operations::check_minor_version_2() const {
    if (session_.minor_version() < 2) return needs_version_4_2();
    return {};
}

io::Task<Opened> Operations::open(rpc::SharedCredential credential, const FileHandle& handle, OpenMode mode) {
    return state_.open(std::move(credential), handle, mode);
}

// A server that cannot store a verifier still gets exactly-once from the session.
io::Task<Opened> Operations::create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                        const std::string& name, OpenMode mode, Creation creation) {
    Result<Opened> opened = co_await state_.create(credential, directory, name, mode, creation);
    if (opened || !creation.exclusive ||
        (opened.error().code() != EOPNOTSUPP && opened.error().code() != EINVAL))
        co_return opened;
    creation.exclusive = false;
    co_return co_await state_.create(credential, directory, name, mode, creation);
}

const StateId* Operations::settled_stateid(const OpenFile& file) const {
    const auto& description = static_cast<const Description&>(file);
    if (file.broken || !description.file->locks.empty() || session_.is_held_back()) return nullptr;
    return State::stateid_for(description, false);
}

// Most reads do without run_io(), whose frame would be a fair part of their cost.
io::Task<ReadReply> Operations::read(OpenFile& file, uint64_t offset, io::Payload destination) {
    ReadCall call(file, {}, offset, destination);
    if (const StateId* stateid = settled_stateid(file)) {
        call.fetch.arguments.stateid.other = stateid->other;
        const Result<void> outcome = co_await session_.run(call.compound);
        if (outcome) co_return call.reply();
        if (!is_lost_state(status_of(outcome))) co_return outcome.error();
    }
    const std::array uses{StateUse{file, call.fetch.arguments.stateid}};
    CO_TRY(co_await state_.run_io(call.compound, uses));
    co_return call.reply();
}

// With the anonymous stateid. ACCESS is there because READ also serves whoever may only execute.
io::Task<ReadByName> Operations::read_by_name(Caller caller, const FileHandle& directory,
                                              std::span<const std::string> names, io::Payload destination) {
    Op<PutHandle> put(directory);
    Op<GetHandle> handle;
    Op<Access> check;
    Op<Read> fetch(StateId{}, uint64_t{0}, static_cast<uint32_t>(destination.size()));
    Compound compound("READ", caller, put);
    const Lookups lookups(compound, names, session_.channel());
    if (lookups.count() < names.size()) co_return Error(Layer::usage, EOPNOTSUPP);
    compound.add(handle);
    compound.add(check);
    compound.add(fetch);
    compound.sink = fetch.result.data.memory = destination;
    CO_TRY(co_await session_.run(compound));
    if ((check.result.rights & rights::read) == 0) co_return Error(Layer::nfs, EACCES);
    co_return ReadByName{handle.result, {fetch.result.data.length, fetch.result.at_end}};
}

io::Task<WriteReply> Operations::write(OpenFile& file, uint64_t offset, io::Payload source,
                                       Stability stability) {
    WriteCall call(file, StateId(), offset, source, stability);
    const std::array uses{StateUse{file, call.store.arguments.stateid}};
    CO_TRY(co_await change(file.handle, call.compound, uses));
    co_return call.reply();
}

io::Task<Verifier> Operations::commit(OpenFile& file) {
    Op<PutHandle> put(file.handle);
    Op<Commit> stabilise;
    Compound compound("COMMIT", file.caller(), put, stabilise);
    CO_TRY(co_await session_.run(compound));
    co_return stabilise.result;
}

template <class Arguments>
io::Task<void> Operations::run_between(std::string_view name, OpenFile& from, OpenFile& to,
                                       Op<Arguments>& operation) {
    CO_TRY(check_minor_version_2());
    Op<PutHandle> put_from(from.handle);
    Op<SaveHandle> save;
    Op<PutHandle> put_to(to.handle);
    Compound compound(name, to.caller(), put_from, save, put_to, operation);
    const std::array uses{StateUse{from, operation.arguments.files.source},
                          StateUse{to, operation.arguments.files.destination}};
    co_return co_await change(to.handle, compound, uses);
}

io::Task<WriteReply> Operations::copy(OpenFile& from, OpenFile& to, CopyRange range) {
    Op<Copy> duplicate(BetweenFiles{{}, {}, range});
    CO_TRY(co_await run_between("COPY", from, to, duplicate));
    const CopyResult& result = duplicate.result;
    if (!result.callback.items.empty())
        co_return absurd_reply("an asynchronous COPY where a synchronous one was demanded");
    co_return WriteReply{result.count, result.stability, result.verifier};
}

io::Task<void> Operations::clone(OpenFile& from, OpenFile& to, CopyRange range) {
    Op<Clone> share(BetweenFiles{{}, {}, range});
    co_return co_await run_between("CLONE", from, to, share);
}

io::Task<uint64_t> Operations::seek(OpenFile& file, uint64_t offset, Content content) {
    CO_TRY(check_minor_version_2());
    Op<PutHandle> put(file.handle);
    Op<Seek> find(StateId{}, offset, content);
    Compound compound("SEEK", file.caller(), put, find);
    const std::array uses{StateUse{file, find.arguments.stateid}};
    CO_TRY(co_await state_.run_io(compound, uses));
    if (find.result.at_end && content == Content::data) co_return Error(Layer::nfs, ENXIO);
    if (find.result.offset < offset || find.result.offset > INT64_MAX)
        co_return absurd_reply("an impossible offset for a SEEK");
    co_return find.result.offset;
}

io::Task<void> Operations::set_space(OpenFile& file, uint64_t offset, uint64_t length, Content content) {
    CO_TRY(check_minor_version_2());
    const bool punches = content == Content::hole;
    Op<PutHandle> put(file.handle);
    Op<Allocate> reserve(StateId{}, offset, length);
    Op<Deallocate> punch(StateId{}, offset, length);
    Compound compound(punches ? "DEALLOCATE" : "ALLOCATE", file.caller(), put,
                      punches ? static_cast<Step&>(punch) : reserve);
    const std::array uses{StateUse{file, punches ? punch.arguments.stateid : reserve.arguments.stateid}};
    co_return co_await change(file.handle, compound, uses);
}

} // namespace nfsrdma::nfs4
