// What the device ids in layouts stand for, asked once and kept until the metadata server says otherwise.
#pragma once

#include <map>

#include "lib/pnfs/data_servers.hpp"
#include "lib/pnfs/wire.hpp"

namespace nfsrdma::pnfs {

struct Device {
    // The flexible files layout has one. An error says why the mount cannot use that server.
    std::vector<Result<DataServerRef>> servers;
    std::vector<uint32_t> stripes; // of the files layout: indexes of those
    // These two are the flexible files layout's.
    FlexVersion chosen;
    size_t chosen_index = 0;
};
using DeviceRef = std::shared_ptr<const Device>;

class Devices : io::NonMovable {
public:
    // With Kerberos, a server that would take a call's uid on trust is not used.
    Devices(io::Loop& loop, nfs4::Session& session, DataServers& servers, bool uses_kerberos)
        : loop_(loop), session_(session), servers_(servers), uses_kerberos_(uses_kerberos) {}

    io::Task<DeviceRef> find(LayoutType type, DeviceId id);
    void forget(LayoutType type, const DeviceId& id) { known_.erase({type, id}); }
    void forget_all() { known_.clear(); }

private:
    struct Entry {
        explicit Entry(io::Loop& loop) : turn(loop, 1) {}
        io::Semaphore turn; // to ask
        DeviceRef device;
    };

    Result<Device> of_files_layout(const nfs4::LayoutBody& body);
    Result<Device> of_flexible_layout(const nfs4::LayoutBody& body);

    io::Loop& loop_;
    nfs4::Session& session_;
    DataServers& servers_;
    const bool uses_kerberos_;
    std::map<std::pair<LayoutType, DeviceId>, std::shared_ptr<Entry>> known_;
};

// Nothing for a transport that the client lacks, or an address that is none.
std::optional<Endpoint> from_wire(const NetAddress& address);
NetAddress to_wire(const Endpoint& endpoint);

// Most results fit an inline reply. This runs the call, and again with room for the largest if that is
// needed.
template <class Arguments, class Run>
io::Task<void> run_with_room(nfs4::Op<Arguments>& operation, Run run) {
    constexpr uint32_t usual_result = 3072;
    for (const uint32_t room : {usual_result, nfs4::max_layout_body}) {
        operation.arguments.max_result = room;
        auto running = run();
        const Result<void> outcome = co_await running;
        if (nfs4::status_of(outcome) != Status::too_small) co_return outcome;
    }
    co_return Error(Layer::nfs, EOVERFLOW, "a layout or a device is larger than 252 KiB");
}

} // namespace nfsrdma::pnfs
