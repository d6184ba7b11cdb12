#include "lib/core/file_system.hpp"

#include <fcntl.h>

#include "rpc/io/detachable.hpp"

namespace nfsrdma {
namespace {

OpenMode mode_of(int flags) {
    const int access = flags & O_ACCMODE;
    return {.read = access != O_WRONLY, .write = access != O_RDONLY};
}

io::Task<void> close_unused(Backend& backend, std::shared_ptr<OpenFile> file) {
    co_return co_await backend.close(*file);
}

} // namespace

FileSystem::FileSystem(rpc::Environment& environment, Backend& backend, const Options& options)
    : environment_(environment),
      backend_(backend),
      read_only_(options.read_only),
      synchronous_(options.synchronous),
      write_backs_(environment, backend, options.max_dirty, options.gather.value_or(false)),
      name_locks_(environment.loop),
      silly_renames_(environment, backend, write_backs_.background()) {
    backend.observe(*this);
}

io::Task<void> FileSystem::write_out(const FileHandle& handle) {
    const auto write_back = write_backs_.find(handle);
    if (write_back) co_return co_await write_back->sync();
    co_return {};
}

bool FileSystem::has_unwritten(const FileHandle& handle) const {
    const auto write_back = write_backs_.find(handle);
    return write_back && !write_back->is_clean();
}

void FileSystem::on_cache_void(const FileHandle& handle) {
    if (on_file_at_risk) on_file_at_risk(handle);
}

void FileSystem::on_lock_released(const FileHandle& handle) {
    for (LockWait& wait : lock_waits) {
        if (wait.handle == handle) wait.wake();
    }
}

Result<void> FileSystem::check_writable() const {
    if (read_only_) return Error(Layer::usage, EROFS);
    return {};
}

bool FileSystem::reconcile(const FileHandle& handle, Attributes& attributes, Moment asked) const {
    const auto write_back = write_backs_.find(handle);
    return !write_back || write_back->reconcile(attributes, asked);
}

bool FileSystem::was_settled(const FileHandle& handle, Moment asked) const {
    const auto write_back = write_backs_.find(handle);
    return !write_back || write_back->was_settled(asked);
}

io::Task<Attributes> FileSystem::get_attributes(Caller caller, const FileHandle& handle) {
    const auto write_back = write_backs_.find(handle);
    if (write_back) CO_TRY(co_await write_back->flush());
    const Moment asked = now();
    CO_ASSIGN(Attributes attributes, co_await backend_.get_attributes(caller, handle));
    reconcile(handle, attributes, asked);
    co_return attributes;
}

// Servers let an owner write whatever the mode, for the sake of files that are open already.
io::Task<void> FileSystem::check_may_truncate(Caller caller, const FileHandle& handle) {
    CO_ASSIGN(const Granted granted, co_await backend_.access(caller, handle));
    if (granted.attributes.type == FileType::regular && (granted.rights & rights::modify) == 0)
        co_return Error(Layer::nfs, EACCES);
    co_return {};
}

// Data sent again after a server restart would undo a new size or time, so it is committed first.
io::Task<Attributes> FileSystem::set_attributes(Caller caller, const FileHandle& handle,
                                                const AttributeChanges& changes, OpenFile* file) {
    CO_TRY(check_writable());
    if (changes.size && beyond_any_file(*changes.size, 0)) co_return Error(Layer::usage, EFBIG);
    OpenFile* via = file != nullptr && file->mode.write ? file : nullptr;
    if (changes.size && via == nullptr) CO_TRY(co_await check_may_truncate(caller, handle));

    const auto write_back = write_backs_.of(handle);
    CO_ASSIGN(const auto change, co_await write_back->begin_direct_change());
    if (!write_back->is_clean()) CO_TRY(co_await write_back->sync());
    const Moment asked = now();
    CO_ASSIGN(Attributes attributes, co_await backend_.set_attributes(caller, handle, changes, via));
    if (changes.size) write_back->note_truncation(std::max(*changes.size, write_back->unstable_end()));
    // Nothing is missing from an empty file.
    if (changes.size == 0U) write_back->mark_failures_seen();
    reconcile(handle, attributes, asked);
    co_return attributes;
}

io::Task<std::unique_ptr<File>> FileSystem::open(rpc::SharedCredential credential, const FileHandle& handle,
                                                 int flags, bool to_execute) {
    OpenMode mode = mode_of(flags);
    mode.execute = to_execute;
    if (mode.write || (flags & O_TRUNC) != 0) CO_TRY(check_writable());
    auto hold = silly_renames_.hold(handle);
    CO_TRY(co_await silly_renames_.await_removals(handle));
    const Moment asked = now();
    CO_ASSIGN(Opened opened, co_await backend_.open(credential, handle, mode));
    auto finishing = finish_open(std::move(opened), hold, flags, asked);
    co_return co_await finishing;
}

io::Task<std::unique_ptr<File>> FileSystem::create(rpc::SharedCredential credential,
                                                   const FileHandle& directory, const std::string& name,
                                                   int flags, uint32_t permissions) {
    CO_TRY(check_writable());
    const Creation creation{.permissions = permissions & 07777, .exclusive = (flags & O_EXCL) != 0};
    const OpenMode mode = mode_of(flags);
    CO_ASSIGN(const auto guard, co_await name_locks_.to_look(directory, name));
    const Moment asked = now();
    CO_ASSIGN(Opened opened, co_await backend_.create(credential, directory, name, mode, creation));
    auto hold = silly_renames_.hold(opened.file->handle);
    auto finishing = finish_open(std::move(opened), hold, flags, asked);
    co_return co_await finishing;
}

io::Task<std::unique_ptr<File>> FileSystem::finish_open(Opened opened,
                                                        std::unique_ptr<SillyRenames::Hold>& hold, int flags,
                                                        Moment asked) {
    const std::shared_ptr<OpenFile> state = opened.file;
    const auto write_back = write_backs_.of(state->handle);
    write_back->reconcile(opened.attributes, asked);
    if ((flags & O_TRUNC) != 0 && !opened.created) {
        AttributeChanges empty;
        empty.size = 0;
        empty.modified.to = TimeChange::To::server_time;
        const Caller caller = state->caller();
        const Result<Attributes> truncated =
            co_await set_attributes(caller, state->handle, empty, state.get());
        if (!truncated) {
            auto closing = io::detachable(background(), close_unused(backend_, state), true);
            (void)co_await closing;
            co_return truncated.error();
        }
        opened.attributes = *truncated;
    }
    const bool write_through = synchronous_ || (flags & (O_DSYNC | O_DIRECT)) != 0;
    co_return std::make_unique<File>(environment_.loop, backend_, std::move(opened), write_back,
                                     std::move(hold), write_through);
}

io::Task<void> FileSystem::flush(const FileHandle& handle) {
    const auto write_back = write_backs_.find(handle);
    if (!write_back) co_return {};
    CO_TRY(co_await write_back->flush());
    if (write_back->failures().has_unseen())
        co_return write_back->last_failure().prefixed("data that was written to it is lost");
    co_return {};
}

io::Task<void> FileSystem::flush(Caller caller, const FileHandle& directory, const std::string& name) {
    CO_TRY(co_await write_backs_.flush());
    if (!write_backs_.has_unseen_failures()) co_return {};
    CO_ASSIGN(const Entry entry, co_await backend_.lookup(caller, directory, name));
    co_return co_await flush(entry.handle);
}

} // namespace nfsrdma
