// Reading and changing attributes, and what else is asked of a file by its handle.
#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {
namespace {

// A COMPOUND is not atomic, so another client may write between its operations. That shows in the mtime,
// unless this was set, or is too recent for a coarse clock to have moved on.
bool rules_out_write(const Attributes& before, const AttributeChanges& changes, const Attributes& after) {
    return changes.modified.to == TimeChange::To::unchanged && after.modified == before.modified &&
           after.modified.seconds + 1 < after.changed.seconds;
}

constexpr Bitmap space_attributes{Attribute::files_available, Attribute::files_free, Attribute::files_total,
                                  Attribute::space_available, Attribute::space_free, Attribute::space_total};

} // namespace

State::FileRef Operations::file_with_layout(const FileHandle& handle) const {
    State::FileRef file = state_.layouts != nullptr ? state_.find(handle) : nullptr;
    return file && file->layout ? file : nullptr;
}

io::Task<Attributes> Operations::get_attributes(Caller caller, const FileHandle& handle) {
    // The server knows the size and the times only after a LAYOUTCOMMIT.
    if (const State::FileRef file = file_with_layout(handle)) CO_TRY(co_await state_.layouts->commit(*file));
    Op<PutFh> put(handle);
    Op<GetAttr> attributes;
    Compound compound("GETATTR", caller, put, attributes);
    CO_TRY(co_await session_.run(compound));
    co_return co_await idmap_.complete(attributes.result);
}

io::Task<Attributes> Operations::attributes_or_ask(Caller caller, const FileHandle& handle,
                                                   const Op<GetAttr>& given) {
    return given.succeeded() ? idmap_.complete(given.result) : get_attributes(caller, handle);
}

io::Task<void> Operations::change(const FileHandle& handle, Compound& compound,
                                  std::span<const StateUse> uses) {
    // A LAYOUTCOMMIT that came later, for a write that was given up, would undo a new size or time.
    if (const State::FileRef file = file_with_layout(handle)) CO_TRY(co_await state_.layouts->commit(*file));
    state_.note_change(handle);
    auto running = uses.empty() ? session_.run(compound) : state_.run_io(compound, uses);
    const Result<void> outcome = co_await running;
    state_.note_change(handle);
    co_return outcome;
}

io::Task<void> Operations::send_attributes(Caller caller, const FileHandle& handle,
                                           const SentAttributes& values, OpenContext* file,
                                           Op<GetAttr>& after, Op<GetAttr>* before) {
    Op<PutFh> put(handle);
    Op<SetAttr> set(StateId{}, values);
    Compound compound("SETATTR", file != nullptr ? Caller{file->credential.get(), caller.deadline} : caller,
                      put);
    if (before != nullptr) compound.add(*before);
    compound.add(set);
    compound.add(after);
    std::vector<StateUse> uses;
    if (file != nullptr) uses.push_back({*file, set.arguments.stateid});
    co_return co_await change(handle, compound, uses);
}

// Owners are numbers at first, or under Kerberos names. A server that refuses the one gets the other from
// then on.
io::Task<Attributes> Operations::set_attributes(Caller caller, const FileHandle& handle,
                                                const AttributeChanges& changes, OpenContext* file) {
    const NfsInodeRef inode = changes.size ? nullptr : find_inode(handle);
    const bool first_form = owners_by_name_;
    for (bool by_name = first_form;; by_name = !by_name) {
        CO_ASSIGN(const SentAttributes values, co_await idmap_.encode(changes, by_name));
        const DelegationId delegation = inode ? delegation_of(*inode) : DelegationId::none;
        Op<GetAttr> before(Bitmap{Attribute::change, Attribute::modified});
        Op<GetAttr> after;
        const Result<void> outcome =
            co_await send_attributes(caller, handle, values, changes.size ? file : nullptr, after,
                                     inode && inode->has_cached_data() ? &before : nullptr);
        if (status_of(outcome) == Status::bad_owner && by_name == first_form) continue;
        CO_TRY(outcome);
        owners_by_name_ = by_name;
        if (before.succeeded() && after.succeeded() &&
            ((delegation != DelegationId::none && delegation == delegation_of(*inode)) ||
             rules_out_write(before.result.file, changes, after.result.file)))
            inode->follow_attributes(before.result.file.change, after.result.file);
        co_return co_await attributes_or_ask(caller, handle, after);
    }
}

io::Task<Granted> Operations::access(Caller caller, const FileHandle& handle) {
    Op<PutFh> put(handle);
    Op<Access> check;
    Op<GetAttr> attributes;
    Compound compound("ACCESS", caller, put, check, attributes);
    CO_TRY(co_await session_.run(compound));
    CO_ASSIGN(const Attributes complete, co_await idmap_.complete(attributes.result));
    co_return Granted{check.result.rights, complete};
}

// By Reply chunk: Linux misplaces a link's text in a Write chunk.
io::Task<std::string> Operations::read_link(Caller caller, const FileHandle& handle) {
    Op<PutFh> put(handle);
    Op<ReadLink> read;
    Compound compound("READLINK", caller, put, read);
    CO_TRY(co_await session_.run(compound));
    co_return std::move(read.result.value);
}

io::Task<SpaceUsage> Operations::space_usage(Caller caller, const FileHandle& handle) {
    Op<PutFh> put(handle);
    Op<GetAttr> attributes(space_attributes);
    Compound compound("GETATTR", caller, put, attributes);
    CO_TRY(co_await session_.run(compound));
    co_return attributes.result.space;
}

} // namespace nfsrdma::nfs4
