#include "trace/stat/target.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <stdexcept>

#include "trace/registry.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

namespace fs = std::filesystem;

using Clients = std::vector<std::unique_ptr<Reader>>;

Clients clients_that_are(bool alive) {
    Clients clients;
    for (const std::string& path : ring_files()) {
        try {
            auto client = std::make_unique<Reader>(path);
            if (client->client_is_alive() == alive) clients.push_back(std::move(client));
        } catch (const std::runtime_error&) {
            continue; // a client that is just starting or ending, or a stray file
        }
    }
    return clients;
}

// Follows links one at a time and compares with every client before each step, so that no mount
// point is ever touched: that would hang while its server is dead.
std::optional<std::string> mountpoint_named(const std::string& target, const Clients& clients) {
    constexpr int max_links = 40;
    const auto is_mountpoint = [&](const fs::path& path) {
        return std::ranges::any_of(clients, [&](const auto& client) { return path == client->mountpoint(); });
    };
    std::error_code error;
    fs::path path = fs::absolute(target, error);
    for (int link = 0; link < max_links && !error; ++link) {
        path = path.lexically_normal();
        if (!path.has_filename()) path = path.parent_path();
        if (is_mountpoint(path)) return path;
        const fs::path parent = fs::canonical(path.parent_path(), error);
        if (error) break;
        path = parent / path.filename();
        if (is_mountpoint(path)) return path;
        path = parent / fs::read_symlink(path, error);
    }
    return std::nullopt;
}

Clients named_by(const std::string& target, Clients clients) {
    if (target.empty()) return clients;
    const auto is_named = [&](const auto& client) {
        return target == std::to_string(client->pid()) || target == client->id();
    };
    if (std::ranges::any_of(clients, is_named)) {
        std::erase_if(clients, std::not_fn(is_named));
    } else {
        const auto mountpoint = clients.empty() ? std::nullopt : mountpoint_named(target, clients);
        std::erase_if(clients, [&](const auto& client) { return client->mountpoint() != mountpoint; });
    }
    return clients;
}

} // namespace

Clients live_clients() {
    return clients_that_are(true);
}

const char* none_is_running() {
    return geteuid() == 0 ? "no nfsrdma client is running"
                          : "no nfsrdma client of yours is running; root sees everyone's";
}

bool is_recording(const std::string& target) {
    std::error_code error;
    return !target.empty() && named_by(target, live_clients()).empty() && fs::is_regular_file(target, error);
}

std::unique_ptr<Reader> find_client(const std::string& target, Crashed crashed) {
    Clients clients = named_by(target, live_clients());
    if (clients.empty() && crashed == Crashed::included) clients = named_by(target, clients_that_are(false));
    if (clients.size() == 1) return std::move(clients.front());
    if (target.empty()) {
        throw std::runtime_error(
            clients.empty() ? none_is_running() : "several clients are running: name a mount point or a pid");
    }
    if (clients.empty() && is_recording(target)) {
        throw std::runtime_error(printable(target) + " is a file, and this command needs a live client: " +
                                 "a recording has only events, for events, why, audit and export");
    }
    if (clients.empty()) {
        throw std::runtime_error(printable(target) +
                                 " is not the mount point, pid or id of a client of yours: " +
                                 "run nfsrdma-stat with no arguments to list them");
    }
    std::string ids;
    for (const auto& client : clients) ids += " " + printable(client->id());
    throw std::runtime_error(printable(target) + " names several clients: use one of the ids" + ids);
}

} // namespace nfsrdma::trace
