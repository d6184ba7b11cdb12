// The network between the client's providers and the server: routes, and the connections on them.
#pragma once

#include <cstring>
#include <deque>

#include "tests/simulation/world.hpp"
#include "xprtrdma/provider.hpp"

namespace nfsrdma::simulation {

// From the range for documentation (RFC 5737). No socket ever sees it.
inline io::Address address_of(uint32_t host, uint16_t port = 0) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(0xc000'0200 + host)}, {}};
    return io::Address(reinterpret_cast<const sockaddr*>(&address));
}

struct Device {
    bool fast_registration = true;
    bool is_iwarp = false;
    size_t bounce_below = 0;
    rdma::QueueDepths depths{SIZE_MAX, SIZE_MAX};
    size_t max_keys = SIZE_MAX;
};

struct Route {
    Device device;
    io::TimePoint refuses_until;
    io::TimePoint silent_until;
    io::TimePoint removed_until; // the device
};

// What the server can do to the client's end of a connection.
class Adapter {
public:
    // Nothing, unless a valid key with that right covers the whole segment.
    virtual std::optional<io::Bytes> reach(const rdma::Segment& segment, rdma::Access access) = 0;
    virtual void receive(const Blob& message, std::optional<uint32_t> invalidate) = 0;
    virtual void break_off(int code) = 0;
    virtual bool exposes(io::ConstBytes memory) const = 0;

protected:
    ~Adapter() = default;
};

struct Link {
    bool carries() const { return adapter != nullptr && !is_broken && !is_silent; }

    size_t number = 0;
    size_t route = 0;
    std::string source;
    Adapter* adapter = nullptr; // null once the client has closed it
    bool is_broken = false;
    bool is_silent = false; // for good, and neither end is told
    // Each direction keeps its order.
    io::TimePoint last_to_client, last_to_server;

    // The server's side.
    uint32_t boot = 0;
    size_t client_receive_size = 0;
    bool may_invalidate = false;
};
using SharedLink = std::shared_ptr<Link>;

class Peer {
public:
    // From the client's private data to the server's.
    virtual Blob accept(Link& link, io::ConstBytes private_data) = 0;
    virtual void on_message(const SharedLink& link, const Blob& message) = 0;

protected:
    ~Peer() = default;
};

struct Fabric {
    void to_client(const SharedLink& link, std::function<void(Adapter&)> arrive) {
        link->last_to_client = std::max(link->last_to_client, world.now() + world.latency());
        world.at(link->last_to_client, [link, arrive = std::move(arrive)] {
            if (link->carries()) arrive(*link->adapter);
        });
    }

    // What has left the client arrives even if its connection ends meanwhile.
    void to_server(const SharedLink& link, Blob message) {
        link->last_to_server = std::max(link->last_to_server, world.now() + world.latency());
        world.at(link->last_to_server, [this, link, message = std::move(message)] {
            if (!link->is_silent) server->on_message(link, message);
        });
    }

    bool exposes(io::ConstBytes memory) const {
        return std::ranges::any_of(
            open_links, [memory](const SharedLink& link) { return link->adapter->exposes(memory); });
    }

    World& world;
    Peer* server = nullptr;
    std::deque<Route> routes;
    std::vector<SharedLink> open_links;
    size_t links_made = 0;
    uint32_t last_handle = 0;
};

} // namespace nfsrdma::simulation
