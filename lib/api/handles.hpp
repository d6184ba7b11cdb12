// What the C API's opaque handles hold, and how its functions report errors.
#pragma once

#include <nfsrdma/nfsrdma.h>

#include <deque>

#include "lib/api/thread_state.hpp"
#include "lib/client/mount.hpp"
#include "lib/vfs/directory.hpp"
#include "lib/vfs/operations.hpp"
#include "lib/vfs/pathnames.hpp"

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct nfsrdma_file : nfsrdma::io::ListHook<> {
    nfsrdma_file(nfsrdma_client& owner, std::unique_ptr<nfsrdma::vfs::OpenFile> opened);

    nfsrdma_client& client;
    std::unique_ptr<nfsrdma::vfs::OpenFile> file;
    const uint64_t serial; // the owner of its locks
    alignas(nfsrdma::io::cache_line) size_t operations = 0;
    nfsrdma::io::Condition idle;
};

struct nfsrdma_dir : nfsrdma::io::ListHook<> {
    nfsrdma_dir(nfsrdma_client& owner, const nfsrdma::Entry& found);

    nfsrdma_client& client;
    const nfsrdma::Entry place;
    nfsrdma::vfs::Directory directory;
    // While no read is in progress, the application's thread may take entries from the page.
    std::atomic<bool> is_busy = false;
    std::vector<nfsrdma::DirectoryEntry> page;
    size_t next = 0;
    nfsrdma_dirent entry{};
    nfsrdma_attributes attributes{};
};

// Any thread may use what precedes `environment`, and while a file is open `workers`, `threads` and `mount`.
// The rest belongs to home's loop.
struct nfsrdma_client {
    nfsrdma_client(std::unique_ptr<nfsrdma::SharedLoop> owned, nfsrdma::Options asked);
    nfsrdma_client(const nfsrdma_client&) = delete;
    nfsrdma_client& operator=(const nfsrdma_client&) = delete;
    ~nfsrdma_client() { shared_loop->stop_progress_thread(); }

    nfsrdma::vfs::Superblock& superblock() const { return mount->superblock(); }
    nfsrdma::api::ThreadState& home() { return threads.front(); }

    const unsigned process;
    const nfsrdma::Options options;
    std::atomic<int> timeout_ms = -1;
    std::atomic<uint64_t> cancellations_of_all = 0;
    std::unique_ptr<nfsrdma::SharedLoop> shared_loop;

    alignas(nfsrdma::io::cache_line) nfsrdma::rpc::Environment environment;

    alignas(nfsrdma::io::cache_line) nfsrdma::Workers workers;
    std::deque<nfsrdma::api::ThreadState> threads; // home, and then each worker
    std::unique_ptr<nfsrdma::Mount> mount;
    std::optional<nfsrdma::vfs::Pathnames> pathnames;

    alignas(nfsrdma::io::cache_line) bool is_mounting = false;
    bool has_told_warnings = false;
    // Of a close whose caller had given up, so that disconnecting reports it.
    nfsrdma::Result<void> unreported_close;
    uint64_t files_opened = 0;
    nfsrdma::io::List<nfsrdma_file> open_files;
    nfsrdma::io::List<nfsrdma_dir> open_directories;
};
// NOLINTEND(readability-identifier-naming)

namespace nfsrdma::api {

// Where a call's paths begin: at a directory or, with none, at the mounted folder. It is made on the caller's
// thread, so the directory may be closed at once.
class Start {
public:
    explicit Start(const nfsrdma_dir* dir);
    // EXDEV if the directory is another client's.
    Result<vfs::Pathnames> in(const nfsrdma_client& client) const;

private:
    const nfsrdma_client* client_ = nullptr;
    Entry directory_;
};

// For the flags of a call that takes only `known`.
Result<void> check_at_flags(int flags, int known);
Result<Follow> follow_from(int flags);

// These set the thread's message, and give the negative errno.
int fail(const Error& error, const char* subject = nullptr) noexcept;
int fail(const std::exception& error) noexcept;

Error null_argument();
Error not_mounted();
Result<void> check_usable(const nfsrdma_client* client);

io::TimePoint& thread_deadline();
// Of an operation that this thread starts now.
io::TimePoint deadline_for(const nfsrdma_client& client);
// The thread's, unless it has passed: that one was meant for earlier operations.
io::TimePoint deadline_for_ending();

inline nfsrdma_client* client_of(nfsrdma_client* client) {
    return client;
}

nfsrdma_client* client_of(auto* handle) {
    return handle != nullptr ? &handle->client : nullptr;
}

// The edge of a function that is no operation: checks its pointers, and lets no exception out. `body` gives a
// Result that is empty or a count.
template <class Body>
int guard(std::initializer_list<const void*> required, Body&& body) noexcept {
    try {
        if (std::ranges::count(required, nullptr) > 0) return fail(null_argument());
        const auto result = body();
        if (!result) return fail(result.error());
        if constexpr (requires { static_cast<int>(*result); }) return static_cast<int>(*result);
        return 0;
    } catch (const std::exception& error) {
        return fail(error);
    }
}

// The same, for one that is given a client.
int with_client(const nfsrdma_client* client, std::initializer_list<const void*> required,
                auto&& body) noexcept {
    return guard(required, [&]() -> decltype(body()) {
        TRY(check_usable(client));
        return body();
    });
}

// Waits for the file's operations. It is closed, and its data written, even if the caller gives up.
io::Task<void> close_file(std::unique_ptr<nfsrdma_file> file);
Result<void> check_buffer(const void* buffer, size_t count, size_t so_far = 0);
// Takes apart what NFSRDMA_UMASKED() has put together.
NewMode new_mode_from(uint32_t mode);
nfsrdma_attributes to_public(const Attributes& attributes);
// As snprintf does.
size_t copy_text(const std::string& text, char* destination, size_t size);

} // namespace nfsrdma::api
