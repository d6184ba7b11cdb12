// One mounted export: puts together the transport, the backend and the superblock that options ask for.
#pragma once

#include "lib/io/worker.hpp"
#include "lib/vfs/superblock.hpp"
#include "rpc/client.hpp"

namespace nfsrdma {

class Namespace;
class Server;

rpc::Identity identity_for(const Options& options);

// unmount() must end before it is destroyed.
class Mount : io::NonMovable {
public:
    // Ends only once the export has answered. The error is one line, with the cause and the remedy.
    static io::Task<std::unique_ptr<Mount>> establish(rpc::Environment& environment, const Workers& workers,
                                                      Options options);

    ~Mount();

    vfs::Superblock& superblock() const { return *superblock_; }
    const Options& options() const { return options_; }
    const rpc::SharedCredential& credential() const { return credential_; }
    // What was negotiated, for people.
    std::string describe() const;
    // Of the first path. Empty over TCP.
    std::string provider() const;

    // The options, with what was negotiated in place of what was asked for.
    Options agreed_options() const;
    // The options with which another daemon reaches this very server, in the same way.
    Options options_for_successor() const;
    // The server's, each once and without a port.
    std::vector<std::string> addresses() const;
    // A line for each path of the first thread, for people.
    std::vector<std::string> describe_paths() const;
    // Calls the server. False if it has answered no call at all when the task is cancelled.
    io::Task<bool> server_answers();
    // Fails, with the reason, unless every path that is up can carry this memory of a device.
    Result<void> try_dma_buf(const io::Slice& memory) const;

    // Makes every call fail, now and later, so that whatever waits for a dead server ends.
    void abort(const Error& reason);
    // Every file must be closed first.
    io::Task<void> unmount();
    // The same, but it leaves the workers to threads that may still be reading on them.
    io::Task<void> release_server();

private:
    Mount(rpc::Environment& environment, Options options);

    rpc::Client& client() const;
    Backend& backend() const;
    io::Task<void> reach_export();
    io::Task<void> start_channels(const Workers& workers);

    rpc::Environment& environment_;
    Options options_;
    rpc::SharedCredential credential_;
    std::unique_ptr<Server> server_;
    std::unique_ptr<Namespace> namespace_; // null on NFSv3
    std::unique_ptr<vfs::Superblock> superblock_;
    std::vector<std::unique_ptr<Channel>> channels_;
};

} // namespace nfsrdma
