// What the C API's opaque handles hold, and how its functions reach the loop and report errors.
#pragma once

#include <nfsrdma/nfsrdma.h>

#include "lib/api/engine.hpp"
#include "lib/api/registered_memory.hpp"
#include "lib/client/mount.hpp"
#include "lib/core/directory.hpp"
#include "lib/core/path.hpp"

namespace nfsrdma::api {

// An operation in progress, which can be cancelled.
struct Activity : io::ListHook<> {
    Activity(nfsrdma_client& client, io::TimePoint deadline, std::optional<const void*> tag = {});

    io::Cancellation cancellation;
    std::optional<const void*> user_data; // of an asynchronous one
};

} // namespace nfsrdma::api

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct nfsrdma_file : nfsrdma::io::ListHook<> {
    nfsrdma_file(nfsrdma_client& owner, std::unique_ptr<nfsrdma::File> opened)
        : client(owner), file(std::move(opened)) {}

    nfsrdma_client& client;
    std::unique_ptr<nfsrdma::File> file;
    uint64_t serial = 0; // the owner of its locks
};

struct nfsrdma_dir : nfsrdma::io::ListHook<> {
    nfsrdma_dir(nfsrdma_client& owner, nfsrdma::Directory listing)
        : client(owner), directory(std::move(listing)) {}

    nfsrdma_client& client;
    nfsrdma::Directory directory;
    std::vector<nfsrdma::DirectoryEntry> page;
    size_t next = 0;
    nfsrdma_dirent entry{};
    nfsrdma_attributes attributes{};
};

// All but `process`, `timeout_ms` and `engine` belong to the loop.
struct nfsrdma_client {
    explicit nfsrdma_client(std::unique_ptr<nfsrdma::api::Engine> owned);
    nfsrdma_client(const nfsrdma_client&) = delete;
    nfsrdma_client& operator=(const nfsrdma_client&) = delete;
    ~nfsrdma_client() { engine->stop_keeper(); }

    nfsrdma::Backend& backend() const { return mount->backend(); }
    nfsrdma::FileSystem& files() const { return mount->files(); }
    nfsrdma::Caller caller() const { return {mount->credential().get()}; }

    const unsigned process;
    std::atomic<int> timeout_ms = -1;
    std::unique_ptr<nfsrdma::api::Engine> engine;
    nfsrdma::rpc::Environment environment;
    nfsrdma::api::RegisteredMemory memory;
    std::unique_ptr<nfsrdma::Mount> mount;
    nfsrdma::io::List<nfsrdma::api::Activity> activities;
    // Of a close whose caller had given up, so that disconnecting reports it.
    nfsrdma::Result<void> unreported_close;
    uint64_t files_opened = 0;
    nfsrdma::io::List<nfsrdma_file> open_files;
    nfsrdma::io::List<nfsrdma_dir> open_directories;
};
// NOLINTEND(readability-identifier-naming)

namespace nfsrdma::api {

// Sets the thread's message, and gives the negative errno.
int fail(const Error& error, const char* subject = nullptr) noexcept;
Result<void> check_usable(const nfsrdma_client* client);

// Of an operation that this thread starts now.
io::TimePoint deadline_for(const nfsrdma_client& client);

template <class T>
io::Task<T> as_activity(nfsrdma_client& client, io::TimePoint deadline, std::optional<const void*> user_data,
                        io::Task<T> task) {
    Activity activity(client, deadline, user_data);
    auto running = std::move(task).under(&activity.cancellation);
    co_return co_await running;
}

inline nfsrdma_client* client_of(nfsrdma_client* client) {
    return client;
}

nfsrdma_client* client_of(auto* handle) {
    return handle != nullptr ? &handle->client : nullptr;
}

// The edge of every function: checks its pointers, and lets no exception out. `body` gives a
// Result that is empty or a count.
template <class Body>
ssize_t guard(std::initializer_list<const void*> required, const char* subject, Body&& body) noexcept {
    try {
        if (std::ranges::count(required, nullptr) > 0)
            return fail(Error(Layer::usage, EINVAL, "a required argument is NULL"));
        const auto result = body();
        if (!result) return fail(result.error(), subject);
        if constexpr (requires { static_cast<ssize_t>(*result); }) return static_cast<ssize_t>(*result);
        return 0;
    } catch (const std::system_error& error) {
        return fail(Error(Layer::system, error.code().value()));
    } catch (const std::exception&) {
        return fail(Error(Layer::system, ENOMEM));
    }
}

// Runs the task that `make_task` gives on the loop of the handle's client, and waits for it.
template <class MakeTask>
ssize_t block(auto* handle, std::initializer_list<const void*> required, const char* subject,
              MakeTask&& make_task) noexcept {
    return guard(required, subject, [&]() -> decltype(make_task().await_resume()) {
        nfsrdma_client* client = client_of(handle);
        TRY(check_usable(client));
        const io::TimePoint deadline = deadline_for(*client);
        return client->engine->run([&] { return as_activity(*client, deadline, std::nullopt, make_task()); });
    });
}

// For a task that never waits, and so is no operation to be cancelled.
template <class MakeTask>
int block_at_once(nfsrdma_client* client, std::initializer_list<const void*> required,
                  MakeTask&& make_task) noexcept {
    return static_cast<int>(guard(required, nullptr, [&]() -> decltype(make_task().await_resume()) {
        TRY(check_usable(client));
        return client->engine->run(make_task);
    }));
}

// For the functions that return an int.
int block_for_status(auto* handle, std::initializer_list<const void*> required, const char* subject,
                     auto&& make_task) noexcept {
    return static_cast<int>(block(handle, required, subject, make_task));
}

io::Task<Entry> find(nfsrdma_client& client, const char* path, Follow follow = Follow::last_link);
nfsrdma_attributes to_public(const Attributes& attributes);
// As snprintf does.
size_t copy_text(const std::string& text, char* destination, size_t size);

} // namespace nfsrdma::api
