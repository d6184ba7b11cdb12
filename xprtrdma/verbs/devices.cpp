#include "xprtrdma/verbs/devices.hpp"

#include <filesystem>
#include <fstream>

#include "xprtrdma/verbs/shared_contexts.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

using trace::Event;

// A device that comes back has its old name, but perhaps another node. Empty if there is none.
std::string node_of(const std::string& name) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry("/sys/class/infiniband_verbs", error), end;
         !error && entry != end; entry.increment(error)) {
        std::string owner;
        std::ifstream(entry->path() / "ibdev") >> owner;
        if (owner == name) return entry->path();
    }
    return {};
}

} // namespace

Devices::User::User(Devices& devices, const std::string& name, const std::string& entry, trace::Origin origin,
                    io::Callback on_removal)
    : devices_(devices),
      name_(name),
      origin_(origin),
      on_removal_(on_removal),
      index_(devices.next_index_++) {
    trace::Tracer& tracer = devices.environment.tracer;
    const auto [known, is_new] = devices.devices_.try_emplace(name);
    Device& device = known->second;
    if (std::exchange(device.presence, Presence::present) != Presence::present || is_new)
        tracer.emit<Event::rpcrdma_client_add_one>(origin, name);
    // Where sysfs is hidden, there is nothing to poll.
    device.node = is_present(entry) ? entry : "";
    device.users.push_back(*this);
    tracer.emit<Event::rpcrdma_client_register>(origin, index_, name);
    if (!devices.timer_.running()) devices.timer_.start_after(presence_interval);
}

Devices::User::~User() {
    unlink();
    devices_.environment.tracer.emit<Event::rpcrdma_client_unregister>(origin_, index_, name_);
    devices_.finish_removal(name_, devices_.devices_.find(name_)->second);
}

void Devices::poll() {
    timer_.start_after(presence_interval);
    for (auto& [name, device] : devices_) {
        if (device.node.empty()) continue;
        if (device.presence == Presence::present && !is_present(device.node)) remove(name);
        if (device.presence != Presence::gone) continue;
        std::string node = node_of(name);
        if (node.empty()) continue;
        device.node = std::move(node);
        device.presence = Presence::present;
        environment.tracer.emit<Event::rpcrdma_client_add_one>({}, name);
        if (on_return) on_return();
    }
}

void Devices::remove(const std::string& name) {
    Device& device = devices_.at(name);
    if (device.presence != Presence::present) return;
    device.presence = Presence::leaving;
    environment.tracer.emit<Event::rpcrdma_client_remove_one>({}, name);
    environment.tracer.emit<Event::rpcrdma_client_wait_on>({}, device.users.size(), name);
    for (const User& user : device.users) user.on_removal_();
    finish_removal(name, device);
}

void Devices::finish_removal(const std::string& name, Device& device) {
    if (device.presence != Presence::leaving || !device.users.empty()) return;
    device.presence = Presence::gone;
    environment.tracer.emit<Event::rpcrdma_client_remove_one_done>({}, name);
}

} // namespace nfsrdma::rdma::verbs
