// nfsrdma for C++20: ownership, spans, results and awaitables over nfsrdma.h. SPDX-License-Identifier: MIT
//
// The C function nfsrdma_NAME is the member NAME of the class for its first argument, and keeps its contract.
// A pointer with a size is a span, and a place for a result is the value of a Result.
// What has an asynchronous twin in C returns an operation, which does nothing until it is run, once:
//
//     Result<size_t> count = file.pread(buffer, 0).wait();
//     Result<size_t> count = co_await file.pread(buffer, 0);
//     Result<size_t> count = co_await file.pread(buffer, 0).cancel_on(stop_token);
//
// Any coroutine may await, and is resumed inside Client::service(). Destroying one while it waits ends the
// program. A request to stop, from any thread, is as nfsrdma_cancel().
// Every object keeps alive what it needs, so they may be destroyed in any order. Only the memory behind a
// span must outlive its operation. An object that is closed or moved from is empty, and its calls fail.
#pragma once

#if __cplusplus < 202002L
#error "nfsrdma.hpp needs C++20; nfsrdma.h works with any version"
#endif

#include <nfsrdma/detail.hpp>

// clang-format off: most of what follows is tables, with a function to a line.
namespace nfsrdma::inline v1 {

// The Operation that gives a Result<T> from nfsrdma_NAME, for this object's handle and these arguments.
#define NFSRDMA_OP(T, name, ...) \
    detail::operation<T, nfsrdma_##name, nfsrdma_##name##_async>(holder_ __VA_OPT__(, ) __VA_ARGS__)

// Without close(), the destructor closes it, which blocks, and Client::disconnect() reports a failure.
class File : public detail::Handle<detail::OpenedFile>, detail::MoveOnly {
public:
    using Handle::Handle;

    auto close() {
        return detail::operation<void, nfsrdma_close, nfsrdma_close_async>(detail::Closing{std::move(holder_)});
    }
    Result<size_t> get_handle(Bytes handle) const {
        return detail::check<size_t>(nfsrdma_get_handle(native(), handle.data(), handle.size()));
    }
    auto pread(Bytes data, uint64_t offset) const { return NFSRDMA_OP(size_t, pread, data, offset); }
    auto preadv(Vectors data, uint64_t offset) const { return NFSRDMA_OP(size_t, preadv, data, offset); }
    auto pwrite(ConstBytes data, uint64_t offset) const { return NFSRDMA_OP(size_t, pwrite, data, offset); }
    auto pwrite_copy(ConstBytes data, uint64_t offset) const { return NFSRDMA_OP(size_t, pwrite_copy, data, offset); }
    auto pwritev(Vectors data, uint64_t offset) const { return NFSRDMA_OP(size_t, pwritev, data, offset); }
    auto fsync() const { return NFSRDMA_OP(void, fsync); }
    auto lock(Lock wanted, int flags = 0) const {
        return NFSRDMA_OP(void, lock, wanted.type, wanted.offset, wanted.length, flags);
    }
    auto test_lock(Lock wanted) const { return NFSRDMA_OP(Lock, test_lock, detail::Out<Lock>{wanted}); }
    auto copy_range(uint64_t offset, const File& to, uint64_t to_offset, uint64_t length) const {
        return NFSRDMA_OP(uint64_t, copy_range, offset, to.holder_, to_offset, length);
    }
    auto clone_range(uint64_t offset, const File& to, uint64_t to_offset, uint64_t length) const {
        return NFSRDMA_OP(void, clone_range, offset, to.holder_, to_offset, length);
    }
    auto seek_data(uint64_t offset) const { return NFSRDMA_OP(uint64_t, seek_data, offset); }
    auto seek_hole(uint64_t offset) const { return NFSRDMA_OP(uint64_t, seek_hole, offset); }
    auto allocate(uint64_t offset, uint64_t size) const { return NFSRDMA_OP(void, allocate, offset, size); }
    auto deallocate(uint64_t offset, uint64_t size) const { return NFSRDMA_OP(void, deallocate, offset, size); }
    auto fstat() const { return NFSRDMA_OP(Attributes, fstat, detail::Out<Attributes>()); }
    auto fchmod(uint32_t mode) const { return NFSRDMA_OP(void, fchmod, mode); }
    auto fchown(uint32_t uid, uint32_t gid) const { return NFSRDMA_OP(void, fchown, uid, gid); }
    auto futimens(Time atime, Time mtime) const { return NFSRDMA_OP(void, futimens, std::array{atime, mtime}); }
    auto ftruncate(uint64_t size) const { return NFSRDMA_OP(void, ftruncate, size); }
};

class Directory : public detail::Handle<detail::OpenedDir>, detail::MoveOnly {
    using Text = const std::string&;

public:
    using Handle::Handle;
    // Gives no entry at the end.
    auto readdir() const { return NFSRDMA_OP(std::optional<Entry>, readdir, detail::Out<const nfsrdma_dirent*>()); }

    auto finddirat(Text path) const { return NFSRDMA_OP(Directory, finddirat, path, detail::Out<nfsrdma_dir*>()); }
    auto openat(Text path, int flags, uint32_t mode = 0644) const {
        return NFSRDMA_OP(File, openat, path, flags, mode, detail::Out<nfsrdma_file*>());
    }
    auto read_filesat(std::span<WholeFile> files) const { return NFSRDMA_OP(size_t, read_filesat, files); }
    auto read_rangesat(std::span<Range> ranges) const { return NFSRDMA_OP(size_t, read_rangesat, ranges); }
    auto statat(Text path, int flags = 0) const {
        return NFSRDMA_OP(Attributes, statat, path, flags, detail::Out<Attributes>());
    }
    auto accessat(Text path, int mode) const { return NFSRDMA_OP(void, accessat, path, mode); }
    auto chmodat(Text path, uint32_t mode) const { return NFSRDMA_OP(void, chmodat, path, mode); }
    auto chownat(Text path, uint32_t uid, uint32_t gid, int flags = 0) const {
        return NFSRDMA_OP(void, chownat, path, uid, gid, flags);
    }
    auto utimensat(Text path, Time atime, Time mtime, int flags = 0) const {
        return NFSRDMA_OP(void, utimensat, path, std::array{atime, mtime}, flags);
    }
    auto mkdirat(Text path, uint32_t mode = 0755) const { return NFSRDMA_OP(void, mkdirat, path, mode); }
    auto mknodat(Text path, uint32_t mode, uint32_t rdev_major = 0, uint32_t rdev_minor = 0) const {
        return NFSRDMA_OP(void, mknodat, path, mode, rdev_major, rdev_minor);
    }
    auto symlinkat(Text target, Text path) const { return NFSRDMA_OP(void, symlinkat, target, path); }
    auto readlinkat(Text path, std::span<char> target) const { return NFSRDMA_OP(size_t, readlinkat, path, target); }
    auto linkat(Text existing, const Directory& to, Text path) const {
        return NFSRDMA_OP(void, linkat, existing, to.holder_, path);
    }
    auto renameat(Text from, const Directory& to, Text path) const {
        return NFSRDMA_OP(void, renameat, from, to.holder_, path);
    }
    auto unlinkat(Text path, int flags = 0) const { return NFSRDMA_OP(void, unlinkat, path, flags); }
};

// Registered memory, which converts to a span. If an operation still uses it at its destruction, it stays
// until the client disconnects.
class Buffer {
public:
    Buffer() = default;
    std::byte* data() const noexcept { return memory_.get(); }
    size_t size() const noexcept { return memory_ ? memory_.get_deleter().size : 0; }
    std::byte* begin() const noexcept { return data(); }
    std::byte* end() const noexcept { return data() + size(); }

private:
    friend class Client;
    struct Free {
        detail::SharedClient parent;
        size_t size;
        decltype(nfsrdma_free)* release;
        void operator()(std::byte* memory) const { release(parent->raw, memory); }
    };
    Buffer(std::byte* memory, Free release) : memory_(memory, std::move(release)) {}
    std::unique_ptr<std::byte, Free> memory_;
};

// What this thread starts during its life leaves together. It must end on the same thread, so a coroutine
// must not hold one while it waits: start several coroutines under it instead.
class Batch {
    friend class Client;
    struct End {
        detail::SharedClient parent;
        void operator()(nfsrdma_client* client) const { nfsrdma_end_batch(client); }
    };
    explicit Batch(const detail::SharedClient& parent) : client_(parent->raw, End{parent}) {}
    std::unique_ptr<nfsrdma_client, End> client_;
};

// Copies share one connection, which ends with the last of them and of their files, directories, buffers,
// batches and operations. Only disconnect() tells whether that went well.
class Client : public detail::Handle<detail::RawClient> {
    using Text = const std::string&;

public:
    using Handle::Handle;

    static Result<Client> connect(Text url, Text options = {}) { return make(nfsrdma_connect, url, options); }
    static Result<Client> create(Text url, Text options = {}) { return make(nfsrdma_create, url, options); }

    // Fails with EBUSY, and does nothing, while anything else shares the connection or service() is running.
    Result<> disconnect() {
        if (holder_.use_count() > 1) return Error{EBUSY, "the client still has copies, files, buffers or operations"};
        const detail::SharedClient parent = std::move(holder_);
        Result<> ended = detail::check(nfsrdma_disconnect(parent ? std::exchange(parent->raw, nullptr) : nullptr));
        if (!parent) return ended;
        const std::lock_guard lock(parent->mutex);
        return parent->unreported ? ended : parent->unreported;
    }

    Result<int> service(std::chrono::milliseconds timeout = forever) const {
        // A coroutine that ends in there may destroy this object, and a callback must not disconnect.
        const detail::SharedClient parent = holder_;
        return detail::check<int>(nfsrdma_service(native(), detail::to_int(timeout.count())));
    }
    Result<int> fd() const { return detail::check<int>(nfsrdma_fd(native())); }
    Result<int> cancel_all() const { return detail::check<int>(nfsrdma_cancel_all(native())); }
    Result<> set_timeout(std::chrono::milliseconds timeout) const {
        return detail::check(nfsrdma_set_timeout(native(), detail::to_int(timeout.count())));
    }
    Result<Batch> begin_batch() const {
        if (Result<> begun = detail::check(nfsrdma_begin_batch(native())); !begun) return begun.error();
        return Batch(holder_);
    }
    Result<Buffer> alloc(size_t size) const {
        void* memory = nullptr;
        if (Result<> made = detail::check(nfsrdma_alloc(native(), size, &memory)); !made) return made.error();
        return Buffer(static_cast<std::byte*>(memory), {holder_, size, nfsrdma_free});
    }
    // The memory must outlive the Buffer, which unregisters it.
    Result<Buffer> register_memory(Bytes memory) const {
        return lent(nfsrdma_register(native(), memory.data(), memory.size()), memory);
    }
    Result<Buffer> register_dmabuf(Bytes memory, int fd, uint64_t offset) const {
        return lent(nfsrdma_register_dmabuf(native(), memory.data(), memory.size(), fd, offset), memory);
    }
    Result<std::string> describe() const { return text_from(nfsrdma_describe); }
    Result<std::string> setting(const char* name) const { return text_from(nfsrdma_setting, name); }
    Result<uint64_t> counter(const char* name) const {
        uint64_t value = 0;
        if (Result<> read = detail::check(nfsrdma_counter(native(), name, &value)); !read) return read.error();
        return value;
    }

    auto mount() const { return NFSRDMA_OP(void, mount, nullptr); }
    auto mount(Text path) const { return NFSRDMA_OP(void, mount, path); }
    auto list_exports() const { return NFSRDMA_OP(std::vector<Export>, list_exports, detail::Out<nfsrdma_export*>()); }
    auto open(Text path, int flags, uint32_t mode = 0644) const {
        return NFSRDMA_OP(File, open, path, flags, mode, detail::Out<nfsrdma_file*>());
    }
    auto opendir(Text path) const { return NFSRDMA_OP(Directory, opendir, path, detail::Out<nfsrdma_dir*>()); }
    auto finddir(Text path) const { return NFSRDMA_OP(Directory, finddir, path, detail::Out<nfsrdma_dir*>()); }
    auto read_file(Text path, Bytes data) const { return NFSRDMA_OP(size_t, read_file, path, data); }
    auto read_files(std::span<WholeFile> files) const { return NFSRDMA_OP(size_t, read_files, files); }
    auto read_ranges(std::span<Range> ranges) const { return NFSRDMA_OP(size_t, read_ranges, ranges); }
    auto stat(Text path) const { return NFSRDMA_OP(Attributes, stat, path, detail::Out<Attributes>()); }
    auto lstat(Text path) const { return NFSRDMA_OP(Attributes, lstat, path, detail::Out<Attributes>()); }
    auto statfs(Text path) const { return NFSRDMA_OP(Space, statfs, path, detail::Out<Space>()); }
    auto access(Text path, int mode) const { return NFSRDMA_OP(void, access, path, mode); }
    auto chmod(Text path, uint32_t mode) const { return NFSRDMA_OP(void, chmod, path, mode); }
    auto chown(Text path, uint32_t uid, uint32_t gid) const { return NFSRDMA_OP(void, chown, path, uid, gid); }
    auto lchown(Text path, uint32_t uid, uint32_t gid) const { return NFSRDMA_OP(void, lchown, path, uid, gid); }
    auto utimens(Text path, Time atime, Time mtime) const {
        return NFSRDMA_OP(void, utimens, path, std::array{atime, mtime});
    }
    auto lutimens(Text path, Time atime, Time mtime) const {
        return NFSRDMA_OP(void, lutimens, path, std::array{atime, mtime});
    }
    auto truncate(Text path, uint64_t size) const { return NFSRDMA_OP(void, truncate, path, size); }
    auto getxattr(Text path, Text name, Bytes value) const { return NFSRDMA_OP(size_t, getxattr, path, name, value); }
    auto setxattr(Text path, Text name, ConstBytes value, int flags = 0) const {
        return NFSRDMA_OP(void, setxattr, path, name, value, flags);
    }
    auto removexattr(Text path, Text name) const { return NFSRDMA_OP(void, removexattr, path, name); }
    auto listxattr(Text path, std::span<char> list) const { return NFSRDMA_OP(size_t, listxattr, path, list); }
    auto mkdir(Text path, uint32_t mode = 0755) const { return NFSRDMA_OP(void, mkdir, path, mode); }
    auto mknod(Text path, uint32_t mode, uint32_t rdev_major = 0, uint32_t rdev_minor = 0) const {
        return NFSRDMA_OP(void, mknod, path, mode, rdev_major, rdev_minor);
    }
    auto symlink(Text target, Text path) const { return NFSRDMA_OP(void, symlink, target, path); }
    auto readlink(Text path, std::span<char> target) const { return NFSRDMA_OP(size_t, readlink, path, target); }
    auto realpath(Text path, std::span<char> real) const { return NFSRDMA_OP(size_t, realpath, path, real); }
    auto link(Text existing, Text path) const { return NFSRDMA_OP(void, link, existing, path); }
    auto rename(Text from, Text to) const { return NFSRDMA_OP(void, rename, from, to); }
    auto unlink(Text path) const { return NFSRDMA_OP(void, unlink, path); }
    auto rmdir(Text path) const { return NFSRDMA_OP(void, rmdir, path); }

private:
    static Result<Client> make(decltype(nfsrdma_create)* maker, Text url, Text options) {
        if (detail::has_nul(url) || detail::has_nul(options)) return detail::nul_error();
        auto parent = std::make_shared<detail::RawClient>();
        const Result<> made = detail::check(maker(url.c_str(), options.c_str(), &parent->raw));
        return made ? Result<Client>(Client(std::move(parent))) : made.error();
    }

    Result<Buffer> lent(int outcome, Bytes memory) const {
        if (outcome < 0) return detail::error_of(outcome);
        return Buffer(memory.data(), {holder_, memory.size(), nfsrdma_unregister});
    }

    template <class Writer, class... Names>
    Result<std::string> text_from(Writer write, Names... names) const {
        for (std::string text;;) {
            const Result<size_t> size = detail::check<size_t>(write(native(), names..., text.data(), text.size() + 1));
            if (!size) return size.error();
            const bool fits = *size <= text.size();
            text.resize(*size);
            if (fits) return text;
        }
    }
};

#undef NFSRDMA_OP

} // namespace nfsrdma::inline v1
