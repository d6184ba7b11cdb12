#include "trace/stat/target.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <functional>
#include <stdexcept>

#include "lib/base/ring_folder.hpp"
#include "trace/registry.hpp"
#include "trace/sample.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/recording.hpp"
#include "trace/stat/signals.hpp"

namespace nfsrdma::trace {
namespace {

namespace fs = std::filesystem;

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

// It touches no mount of ours, which would hang while its server is dead.
std::optional<base::PlaceInMount> place_of(const std::string& target) {
    auto place = base::mount_holding(target, base::read_mountinfo(), base::may_be_own);
    return place && base::may_be_own(place->mount) ? place : std::nullopt;
}

// A pid or an id is never taken for a file in the working directory, which may be in a mount.
bool looks_like_id(const std::string& target) {
    constexpr size_t random_part = 7;
    const size_t digits = std::min(target.find_first_not_of("0123456789"), target.size());
    return digits > 0 && target.find('/') == std::string::npos &&
           (digits == target.size() || (target[digits] == '-' && target.size() == digits + random_part));
}

// For a mount that has gone, or is in another namespace.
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
    const auto place = place_of(target);
    if (std::ranges::any_of(clients, is_named) || (place && !place->is_its_root && looks_like_id(target))) {
        std::erase_if(clients, std::not_fn(is_named));
    } else if (place) {
        std::erase_if(clients, [&](const auto& client) { return !serves(*client, place->mount); });
    } else {
        const auto mountpoint = clients.empty() ? std::nullopt : mountpoint_named(target, clients);
        std::erase_if(clients, [&](const auto& client) { return client->mountpoint() != mountpoint; });
    }
    return clients;
}

bool is_in_outage(const Reader& client) {
    return std::ranges::any_of(take_sample(client.rings()).paths, [](const PathSample& path) {
        return path.role == PathRole::mounted && path.calls_awaiting_connection > 0;
    });
}

// The mount may never answer, so a child looks.
bool is_recording_in_mount(const std::string& path) {
    using namespace std::chrono;
    constexpr double patience_seconds = 3;
    const pid_t child = fork();
    if (child == 0) {
        closefrom(0);
        _exit(begins_as_recording(path) ? 0 : 1);
    }
    if (child < 0) return false;
    for (const Time start = steady_clock::now(); !is_time_to_stop(start, patience_seconds);) {
        int status = 0;
        if (waitpid(child, &status, WNOHANG) == child) return status == 0;
        sleep_until(steady_clock::now() + 5ms);
    }
    kill(child, SIGKILL);
    return false;
}

std::string why_mount_is_unseen(const base::MountInfo& mount) {
    const std::string failure = "cannot trace " + printable(mount.point) + ": ";
    if (const auto obstacle = base::obstacle_to_ring(mount))
        return failure + printable(obstacle->cause) + "; " + obstacle->remedy;
    return failure + "its ring is damaged, or of another version of nfsrdma";
}

std::string why_none_is_named(const std::string& target) {
    if (is_recording(target)) {
        return printable(target) + " is a file, and this command needs a live client: " +
               "a recording has only events, for events, why, who, audit and export";
    }
    if (const Clients crashed = named_by(target, crashed_clients()); !crashed.empty()) {
        return fmt::format("the client of {} has crashed: nfsrdma-stat dump {} shows its last events",
                           printable(target), printable(crashed.front()->id()));
    }
    const auto place = place_of(target);
    if (place && (place->is_its_root || !looks_like_id(target))) return why_mount_is_unseen(place->mount);
    struct stat process{};
    if (looks_like_id(target) && geteuid() != 0 &&
        stat(("/proc/" + target.substr(0, target.find('-'))).c_str(), &process) == 0 &&
        process.st_uid != geteuid())
        return printable(target) + " is a process of another user; ask as that user, or as root";
    return printable(target) + " is not the mount point, pid or id of a client of yours: " +
           "run nfsrdma-stat with no arguments to list them";
}

} // namespace

Clients live_clients() {
    return clients_that_are(true);
}

Clients crashed_clients() {
    return clients_that_are(false);
}

const char* none_is_running() {
    return geteuid() == 0 ? "no nfsrdma client is running"
                          : "no nfsrdma client of yours is running; root sees everyone's";
}

// The record finds the client of a mount that was bound or moved, and tells apart those on one point.
bool serves(const Reader& client, const base::MountInfo& mount) {
    const std::optional<base::MountRecord> record = base::find_mount_record(mount);
    return record ? fs::path(record->ring).stem() == client.id() : mount.point == client.mountpoint();
}

bool is_recording(const std::string& target) {
    if (target.empty()) return false;
    if (const auto place = place_of(target)) {
        return !place->is_its_root && !looks_like_id(target) &&
               std::ranges::none_of(named_by(target, live_clients()),
                                    [](const auto& client) { return is_in_outage(*client); }) &&
               is_recording_in_mount(target);
    }
    std::error_code error;
    return named_by(target, live_clients()).empty() && fs::is_regular_file(target, error);
}

Clients find_clients(const std::string& target, Crashed crashed) {
    Clients clients = named_by(target, live_clients());
    if (clients.empty() && crashed == Crashed::included) clients = named_by(target, crashed_clients());
    if (clients.empty() && !target.empty()) throw std::runtime_error(why_none_is_named(target));
    return clients;
}

std::unique_ptr<Reader> find_client(const std::string& target, Crashed crashed) {
    Clients clients = find_clients(target, crashed);
    if (clients.size() == 1) return std::move(clients.front());
    if (target.empty()) {
        throw std::runtime_error(
            clients.empty() ? none_is_running() : "several clients are running: name a mount point or a pid");
    }
    std::string ids;
    for (const auto& client : clients) ids += " " + printable(client->id());
    throw std::runtime_error(printable(target) + " names several clients: use one of the ids" + ids);
}

} // namespace nfsrdma::trace
