#include "cli/host.hpp"

#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>

#include "cli/output.hpp"
#include "cli/tree.hpp"
#include "lib/base/host.hpp"
#include "lib/base/paths.hpp"

namespace nfsrdma::cli {
namespace {

constexpr timeval connect_patience{.tv_sec = 2, .tv_usec = 0};
constexpr size_t ethernet_digits = 12;
constexpr size_t guid_digits = 16;

// Empty if it cannot be read, as the attributes of an unused GID cannot.
std::string line_in(const std::string& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

std::string digits_in(const std::string& path) {
    std::string digits = line_in(path);
    std::erase(digits, ':');
    return digits;
}

RdmaPort read_port(const std::string& folder) {
    const std::string device = parent_of(parent_of(folder));
    const std::string state = line_in(folder + "/state"); // as in "4: ACTIVE"
    RdmaPort port{.device = last_name_of(device),
                  .number = last_name_of(folder),
                  .fabric = line_in(device + "/node_type").ends_with("RNIC")  ? "iWARP"
                            : line_in(folder + "/link_layer") == "InfiniBand" ? "InfiniBand"
                                                                              : "RoCE",
                  .state = state.substr(state.rfind(' ') + 1)};
    for (const std::string& entry : base::matching(folder + "/gids/*")) {
        const std::string gid = digits_in(entry);
        if (gid.find_first_not_of('0') == std::string::npos) continue;
        port.gids.push_back(gid);
        const std::string interface = line_in(folder + "/gid_attrs/ndevs/" + last_name_of(entry));
        if (!interface.empty() && std::ranges::count(port.interfaces, interface) == 0)
            port.interfaces.push_back(interface);
    }
    return port;
}

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host, uint16_t port, int type) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = type};
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first); error != 0)
        throw Failure(ENXIO, "resolve", host, gai_strerror(error));
    return {first, freeaddrinfo};
}

// The address that the kernel chose for this end. Nothing, with errno set, if it cannot connect.
std::optional<std::string> connect_to(const addrinfo& address) {
    const int descriptor = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, 0);
    if (descriptor < 0) return std::nullopt;
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &connect_patience, sizeof connect_patience);
    sockaddr_storage storage{};
    auto* source = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    const bool is_connected = connect(descriptor, address.ai_addr, address.ai_addrlen) == 0 &&
                              getsockname(descriptor, source, &size) == 0;
    const int error = errno;
    close(descriptor);
    errno = error;
    return is_connected ? std::optional(base::numeric_host(source)) : std::nullopt;
}

} // namespace

// RoCE names the interface of each GID. An iWARP GID starts with the interface's Ethernet address, and an
// IPoIB interface's address ends with its port's GUID (RFC 4391, section 9.1.1).
bool Route::leaves_by(const RdmaPort& port) const {
    if (std::ranges::count(port.interfaces, interface) > 0) return true;
    const std::string link = digits_in("/sys/class/net/" + interface + "/address");
    if (link.find_first_not_of('0') == std::string::npos) return false;
    return std::ranges::any_of(port.gids, [&](const std::string& gid) {
        if (link.size() == ethernet_digits) return port.fabric == "iWARP" && gid.starts_with(link);
        return link.size() > guid_digits && gid.ends_with(link.substr(link.size() - guid_digits));
    });
}

std::vector<RdmaPort> rdma_ports() {
    std::vector<RdmaPort> ports;
    for (const std::string& folder : base::matching("/sys/class/infiniband/*/ports/*"))
        ports.push_back(read_port(folder));
    return ports;
}

std::vector<Adapter> adapters() {
    std::vector<Adapter> found;
    for (const std::string& folder : base::matching("/sys/class/infiniband/*")) {
        std::error_code no_driver;
        const std::string driver =
            std::filesystem::read_symlink(folder + "/device/driver", no_driver).filename();
        const std::string kind = line_in(folder + "/node_desc");
        const bool is_siw = line_in(folder + "/node_type").ends_with("RNIC") && kind.starts_with("Software");
        const bool is_software = is_siw || kind == "rxe";
        found.push_back({.device = last_name_of(folder),
                         .driver = is_software ? (is_siw ? "siw" : "rdma_rxe") : driver,
                         .model = is_software ? ""
                                              : line_in(folder + "/device/vendor") + ":" +
                                                    line_in(folder + "/device/device"),
                         .firmware = line_in(folder + "/fw_ver"),
                         .is_software = is_software});
    }
    return found;
}

void check_device_nodes() {
    const auto is_usable = [](const std::string& node) { return access(node.c_str(), R_OK | W_OK) == 0; };
    const std::string manager = "/dev/infiniband/rdma_cm";
    if (!is_usable(manager)) throw Failure(errno, "open", manager);
    const std::string devices = "/dev/infiniband/uverbs*";
    const std::vector<std::string> nodes = base::matching(devices);
    if (std::ranges::none_of(nodes, is_usable))
        throw Failure(nodes.empty() ? ENOENT : EACCES, "open", devices);
}

// Connecting a datagram socket only looks the route up, so any port will do.
Route route_to(const std::string& host) {
    const Addresses addresses = resolve(host, 1, SOCK_DGRAM);
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
        if (const auto source = connect_to(*address))
            return {base::numeric_host(address->ai_addr), *source, base::interface_with(*source)};
    }
    throw Failure(errno, "find a route to", host);
}

bool accepts_tcp(const std::string& address, uint16_t port) {
    return connect_to(*resolve(address, port, SOCK_STREAM)).has_value();
}

} // namespace nfsrdma::cli
