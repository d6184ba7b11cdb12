#include "lib/pnfs/devices.hpp"

#include <fmt/core.h>

#include "lib/nfs4/backend.hpp"

namespace nfsrdma::pnfs {
namespace {

constexpr size_t most_devices = 8192;

std::vector<Endpoint> endpoints_in(const Multipath& addresses) {
    std::vector<Endpoint> endpoints;
    for (const NetAddress& address : addresses.items) {
        if (const std::optional<Endpoint> endpoint = from_wire(address)) endpoints.push_back(*endpoint);
    }
    return endpoints;
}

std::optional<Version> version_of(const FlexVersion& offered) {
    if (offered.version == 3 && offered.minor_version == 0) return Version::v3;
    if (offered.version == 4 && offered.minor_version == 1) return Version::v4_1;
    if (offered.version == 4 && offered.minor_version == 2) return Version::v4_2;
    return std::nullopt;
}

Error unusable(const char* why) {
    return {Layer::nfs, EPROTONOSUPPORT, why, static_cast<uint32_t>(Status::minor_version_mismatch)};
}

} // namespace

std::optional<Endpoint> from_wire(const NetAddress& address) {
    const std::string& netid = address.netid.value;
    const bool is_rdma = netid == "rdma" || netid == "rdma6";
    if (!is_rdma && netid != "tcp" && netid != "tcp6") return std::nullopt;
    const nfs4::Location server = nfs4::server_in(address.universal.value);
    const std::optional<io::Address> parsed = io::Address::parse(server.host);
    if (!parsed || server.port == 0) return std::nullopt;
    return Endpoint{is_rdma ? Protocol::rdma : Protocol::tcp, parsed->with_port(server.port)};
}

NetAddress to_wire(const Endpoint& endpoint) {
    const io::Address& address = endpoint.address;
    return {{fmt::format("{}{}", endpoint.protocol == Protocol::rdma ? "rdma" : "tcp",
                         address.family() == AF_INET6 ? "6" : "")},
            {fmt::format("{}.{}.{}", address.host(), address.port() >> 8, address.port() & UINT8_MAX)}};
}

io::Task<DeviceRef> Devices::find(LayoutType type, DeviceId id) {
    if (known_.size() >= most_devices) known_.clear();
    std::shared_ptr<Entry>& listed = known_[{type, id}];
    if (!listed) listed = std::make_shared<Entry>(loop_);
    const std::shared_ptr<Entry> entry = listed;
    CO_ASSIGN(const auto turn, co_await entry->turn.acquire_unless_cancelled());
    if (entry->device) co_return entry->device;

    nfs4::Op<nfs4::GetDeviceInfo> ask(id, type);
    nfs4::Compound compound("GETDEVICEINFO", session_.machine(), ask);
    auto asking = run_with_room(ask, [&] { return session_.run(compound); });
    CO_TRY(co_await asking);
    if (ask.result.type != type) co_return absurd_reply("a device of another type");
    CO_ASSIGN(Device device, type == LayoutType::files ? of_files_layout(ask.result.body)
                                                       : of_flexible_layout(ask.result.body));
    entry->device = std::make_shared<const Device>(std::move(device));
    co_return entry->device;
}

// Its servers speak the metadata server's version (RFC 8881, section 13.1), and check each user as that does.
Result<Device> Devices::of_files_layout(const nfs4::LayoutBody& body) {
    TRY_ASSIGN(const auto told, from_body<FilesDevice>(body));
    Device device{.stripes = told.stripes.items};
    if (device.stripes.empty() || std::ranges::max(device.stripes) >= told.servers.items.size())
        return absurd_reply("a device whose stripes name no data server");
    const Version version = session_.minor_version() == 1 ? Version::v4_1 : Version::v4_2;
    for (const Multipath& addresses : told.servers.items)
        device.servers.push_back(servers_.find_or_add(endpoints_in(addresses), version));
    return device;
}

Result<Device> Devices::of_flexible_layout(const nfs4::LayoutBody& body) {
    TRY_ASSIGN(const auto told, from_body<FlexDevice>(body));
    Device device{.servers = {unusable("a data server speaks none of NFS 3, 4.1 and 4.2")}};
    for (const FlexVersion& offered : told.versions.items) {
        const std::optional<Version> version = version_of(offered);
        if (!version) continue;
        device.chosen = offered;
        device.chosen.is_tightly_coupled = offered.is_tightly_coupled && *version != Version::v3;
        device.chosen_index = static_cast<size_t>(&offered - told.versions.items.data());
        if (uses_kerberos_ && !device.chosen.is_tightly_coupled) {
            device.servers = {unusable("a data server takes only sec=sys, which is weaker than the mount's")};
            continue;
        }
        device.servers = {servers_.find_or_add(endpoints_in(told.addresses), *version)};
        break;
    }
    return device;
}

} // namespace nfsrdma::pnfs
