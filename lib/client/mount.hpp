// One mounted export: puts together the transport, the backend and the file system that options ask for.
#pragma once

#include "lib/client/spreader.hpp"
#include "lib/core/file_system.hpp"

namespace nfsrdma {

rpc::Identity identity_for(const Options& options);
// It blocks.
Result<std::vector<io::Address>> resolve_server(const std::string& host, const Options& options);

// unmount() must end before it is destroyed.
class Mount : io::Pinned {
public:
    // Ends only once the export has answered. The error is one line, with the cause and the remedy.
    static io::Task<std::unique_ptr<Mount>> establish(rpc::Environment& environment, const Lanes& lanes,
                                                      Options options);

    FileSystem& files() { return *files_; }
    Backend& backend() { return *backend_; }
    Outpost& outpost(size_t lane) { return spreader_->outpost(lane); }
    const Options& options() const { return options_; }
    const rpc::SharedCredential& credential() const { return credential_; }
    // What was negotiated, for people.
    std::string describe() const;
    // Of the first path. Empty over TCP.
    std::string provider() const;

    // Makes every call fail, now and later, so that whatever waits for a dead server ends.
    void abort(const Error& reason);
    // Every file must be closed first.
    io::Task<void> unmount();

private:
    Mount(rpc::Environment& environment, Options options);

    rpc::Client& client() const { return paths_->client(); }
    io::Task<void> connect();
    io::Task<void> connect_to(std::span<const io::Address> servers);
    io::Task<std::unique_ptr<Backend>> negotiate();
    io::Task<void> attach();
    io::Task<void> spread(const Lanes& lanes);

    rpc::Environment& environment_;
    Options options_;
    rpc::SharedCredential credential_;
    Servers servers_;
    std::unique_ptr<Paths> paths_;
    std::unique_ptr<Backend> backend_;
    std::unique_ptr<FileSystem> files_;
    std::unique_ptr<Spreader> spreader_;
};

} // namespace nfsrdma
