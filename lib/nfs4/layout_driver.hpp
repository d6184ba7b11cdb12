// Where NFSv4.1 meets pNFS, which lib/pnfs builds on it.
#pragma once

#include "lib/nfs4/layout_wire.hpp"

namespace nfsrdma::nfs4 {

struct FileState;
class Idmap;
class Session;
class State;

// What a driver derives from, to keep a file's layout.
struct LayoutState : io::NonMovable {
    virtual ~LayoutState() = default;
    // Set while the server is known to hold a layout of the file for this client.
    std::optional<StateId> stateid;
};

class LayoutDriver {
public:
    // As a backend's, for a file whose file system has layouts.
    virtual io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) = 0;
    virtual io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                                       Stability stability) = 0;
    virtual uint64_t stripe_left(const OpenContext& file, uint64_t offset) const = 0;

    // These three are for a file that has a LayoutState.
    // Makes what the data servers have taken stable, and known to the metadata server.
    virtual io::Task<Verifier> commit(FileState& file) = 0;
    // Commits first.
    virtual io::Task<void> give_back(FileState& file) = 0;
    // The server has lost or revoked it.
    virtual void forget(FileState& file) = 0;

    virtual bool holds_layouts() const = 0;
    virtual void start_returning_all() = 0;
    virtual void forget_devices() = 0;
    virtual Status on_recall(const LayoutRecall& recall) = 0;
    virtual void on_device_changed(LayoutType type, const DeviceId& device) = 0;
    // Fails every call to a data server, now and later.
    virtual void abort(const Error& reason) = 0;
    // For the unmount, once every file is closed.
    virtual io::Task<void> stop() = 0;

protected:
    ~LayoutDriver() = default;
};

class MetadataServer {
public:
    virtual Session& session() = 0;
    virtual State& state() = 0;
    virtual Idmap& idmap() = 0;
    // With no layout.
    virtual io::Task<ReadReply> read_here(OpenContext& file, uint64_t offset, io::Payload destination) = 0;
    virtual io::Task<WriteReply> write_here(OpenContext& file, uint64_t offset, io::Payload source,
                                            Stability stability) = 0;

protected:
    ~MetadataServer() = default;
};

} // namespace nfsrdma::nfs4
