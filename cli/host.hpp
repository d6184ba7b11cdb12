// What this host has for reaching a server: RDMA ports and routes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace nfsrdma::cli {

struct RdmaPort {
    std::string device;
    std::string number;
    // InfiniBand, RoCE or iWARP.
    std::string fabric;
    std::string state;
    // In hexadecimal, with no colons.
    std::vector<std::string> gids;
    std::vector<std::string> interfaces;

    bool is_active() const { return state == "ACTIVE"; }
    std::string name() const { return device + " port " + number; }
};

struct Adapter {
    std::string device;
    std::string driver;
    std::string model;
    std::string firmware;
    // soft-RoCE or siw, which no hardware is behind.
    bool is_software = false;
};

struct Route {
    std::string server;
    std::string source;
    std::string interface;

    bool leaves_by(const RdmaPort& port) const;
};

std::vector<RdmaPort> rdma_ports();
std::vector<Adapter> adapters();
// Throws a Failure unless this process may open the connection manager and some device.
void check_device_nodes();

// Sends nothing to the server. Throws a Failure, with ENXIO if the name is unknown.
Route route_to(const std::string& host);
// Connects, and hangs up.
bool accepts_tcp(const std::string& address, uint16_t port);

} // namespace nfsrdma::cli
