// Creating files, committing their data, and what NFSv4.2's servers do to it by themselves.
#include "lib/nfs4/data_calls.hpp"
#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {

Result<void> Operations::check_minor_version_2() const {
    if (session_.minor_version() < 2) return needs_version_4_2();
    return {};
}

// A server that cannot store a verifier, or take the mode beside one (RFC 8881, section 18.16.3), still gets
// exactly-once from the session.
io::Task<Opened> Operations::create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                        const std::string& name, OpenMode mode, Creation creation) {
    creation.mode = as_understood(creation.mode);
    Result<Opened> opened = co_await state_.create(credential, directory, name, mode, creation);
    if (opened || !creation.needs_verifier() ||
        (opened.error().code() != EOPNOTSUPP && opened.error().code() != EINVAL))
        co_return opened;
    creation.exclusive = false;
    co_return co_await state_.create(credential, directory, name, mode, creation);
}

io::Task<Verifier> Operations::commit(OpenContext& file, ServerId server) {
    if (server == ServerId::by_layout) co_return co_await state_.layouts->commit(state_of(file));
    CommitCall call(file.caller(), file.handle);
    CO_TRY(co_await session_.run(call.compound));
    co_return call.stabilise.result;
}

template <class Arguments>
io::Task<void> Operations::run_between(std::string_view name, OpenContext& from, OpenContext& to,
                                       Op<Arguments>& operation) {
    CO_TRY(check_minor_version_2());
    Op<PutFh> put_from(from.handle);
    Op<SaveFh> save;
    Op<PutFh> put_to(to.handle);
    Compound compound(name, to.caller(), put_from, save, put_to, operation);
    const std::array uses{StateUse{from, operation.arguments.files.source},
                          StateUse{to, operation.arguments.files.destination}};
    co_return co_await change(to.handle, compound, uses);
}

io::Task<WriteReply> Operations::copy(OpenContext& from, OpenContext& to, CopyRange range) {
    Op<Copy> duplicate(BetweenFiles{{}, {}, range});
    CO_TRY(co_await run_between("COPY", from, to, duplicate));
    const CopyResult& result = duplicate.result;
    if (!result.callback.items.empty())
        co_return absurd_reply("an asynchronous COPY where a synchronous one was demanded");
    co_return WriteReply{result.count, result.stability, result.verifier};
}

io::Task<void> Operations::clone(OpenContext& from, OpenContext& to, CopyRange range) {
    Op<Clone> share(BetweenFiles{{}, {}, range});
    co_return co_await run_between("CLONE", from, to, share);
}

io::Task<uint64_t> Operations::seek(OpenContext& file, uint64_t offset, Content content) {
    CO_TRY(check_minor_version_2());
    Op<PutFh> put(file.handle);
    Op<Seek> find(StateId{}, offset, content);
    Compound compound("SEEK", file.caller(), put, find);
    const std::array uses{StateUse{file, find.arguments.stateid}};
    CO_TRY(co_await state_.run_io(compound, uses));
    if (find.result.at_end && content == Content::data) co_return Error(Layer::nfs, ENXIO);
    if (find.result.offset < offset || find.result.offset > INT64_MAX)
        co_return absurd_reply("an impossible offset for a SEEK");
    co_return find.result.offset;
}

io::Task<void> Operations::set_space(OpenContext& file, uint64_t offset, uint64_t length, Content content) {
    CO_TRY(check_minor_version_2());
    const bool punches = content == Content::hole;
    Op<PutFh> put(file.handle);
    Op<Allocate> reserve(StateId{}, offset, length);
    Op<Deallocate> punch(StateId{}, offset, length);
    Compound compound(punches ? "DEALLOCATE" : "ALLOCATE", file.caller(), put,
                      punches ? static_cast<Step&>(punch) : reserve);
    const std::array uses{StateUse{file, punches ? punch.arguments.stateid : reserve.arguments.stateid}};
    co_return co_await change(file.handle, compound, uses);
}

} // namespace nfsrdma::nfs4
