// What libnfs's opaque context holds: a client of libnfsrdma, and the state that libnfs keeps beside one.
#pragma once

#include <nfsrdma/nfsrdma.h>

#include <array>
#include <mutex>
#include <string>

#include "compat/libnfs/types.hpp"
// These need the types.
#include "compat/libnfs/fio_queue.hpp"
#include "compat/libnfs/functions.hpp"
#include "compat/libnfs/open_files.hpp"
#include "compat/libnfs/settings.hpp"
#include "compat/libnfs/transfers.hpp"

namespace nfsrdma::libnfs {

// Where the sonames differ in more than a signature.
struct Dialect {
    bool decodes_urls;
    bool copies_at_submission; // the program may reuse an asynchronous write's memory at once
};
extern const Dialect dialect;

// One line on standard error, for what no return value can tell.
void warn(const char* subject, const char* line);

} // namespace nfsrdma::libnfs

// NOLINTBEGIN(readability-identifier-naming): libnfs names these.
struct rpc_context {};

// Blocking calls may come from many threads at once. Asynchronous ones and setters come from one at a time.
struct nfs_context : rpc_context {
    nfs_context() = default;
    nfs_context(const nfs_context&) = delete;
    nfs_context& operator=(const nfs_context&) = delete;

    // Sets the message, and gives `status` back.
    int fail(int status, const char* message) noexcept;
    // The same, for what libnfsrdma has just returned.
    int check(int64_t result) noexcept {
        return result < 0 ? fail(static_cast<int>(result), nfsrdma_error()) : static_cast<int>(result);
    }
    int check_open() noexcept { return is_closing ? fail(-ESHUTDOWN, "the context is being destroyed") : 0; }

    // Of an asynchronous call.
    int check_serviced() noexcept {
        return expects_service_thread
                   ? fail(-EOPNOTSUPP, "under nfs_mt_service_thread_start() only blocking calls are provided")
                   : 0;
    }

    // Ends one of the `pending` operations. A failure passes the message in place of `data`.
    void deliver(nfs_cb callback, int status, void* data, void* user_data);
    bool is_in_callback() const { return callback_depth > 0; }

    // Makes `client` one that has not mounted anything, for this server and the settings of now.
    int prepare_client(const char* host, bool blocks);
    void disconnect();
    // Empty without a client.
    std::string setting(const char* name) const;

    // The working folder, for paths that do not start with a slash.
    std::string absolute(const char* path);
    void change_folder(std::string path);

    nfsrdma_client* client = nullptr;
    std::string client_url; // empty once the client has been used to mount
    std::string server;
    std::string exported;
    bool is_mounted = false;
    nfsrdma::libnfs::Settings settings;
    std::string mounted_identity;
    sockaddr_storage server_address{};

    nfsrdma::libnfs::OpenFiles open_files;
    nfsrdma::libnfs::Transfers transfers{*this};
    int pending = 0; // asynchronous operations whose callback has not begun
    nfsrdma::libnfs::FioQueue fio_queue;
    int callback_depth = 0;
    bool is_closing = false;
    bool expects_service_thread = false;

    std::mutex text_mutex; // for the next two
    std::string folder = "/";
    std::array<char, 1024> error{};
};
// NOLINTEND(readability-identifier-naming)

inline nfs_context* context_of(rpc_context* rpc) {
    return static_cast<nfs_context*>(rpc);
}
