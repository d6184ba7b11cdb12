// Tells one client's endpoints when their device is removed, and the client when one returns.
//
// rxe and siw send no event, and their removal blocks until every user has let go. So the devices'
// entries in sysfs are polled, which also works in a container whose /dev never changes.
#pragma once

#include <map>

#include "rpc/environment.hpp"
#include "xprtrdma/verbs/handles.hpp"

namespace nfsrdma::rdma::verbs {

class Domain;

enum class Windows : uint8_t { untried, doubted, working, broken };

class Devices : io::NonMovable {
public:
    // An endpoint's place among the users of its device, which it leaves when destroyed.
    class User : public io::ListHook<>, io::NonMovable {
    public:
        // `entry` is the device's entry in sysfs. `on_removal` must lead to this object's end, but not at
        // once.
        User(Devices& devices, const std::string& name, const std::string& entry, trace::Origin origin,
             io::Callback on_removal);
        ~User();

        // For a device that says so itself.
        void report_removal() { devices_.remove(name_); }
        // Looks now, without waiting for the next poll.
        void check_presence() { devices_.poll(); }

    private:
        friend Devices;
        Devices& devices_;
        std::string name_;
        trace::Origin origin_;
        io::Callback on_removal_;
        uint32_t index_;
    };

    Devices(rpc::Environment& shared, size_t thread_count)
        : environment(shared),
          threads(thread_count),
          timer_(shared.loop, io::Callback::to<&Devices::poll>(this)) {}

    rpc::Environment& environment;
    // Of the client. Each has devices of its own, and an equal share of the limit on locked memory.
    const size_t threads;
    std::function<void()> on_return;
    bool may_use_windows = true;
    std::map<std::string, Windows> windows; // by the device's name
    // They have this thread's share in common, so each may unpin what another has left idle.
    std::vector<Domain*> domains;
    std::map<uint16_t, PinnedTotal> pinned; // by the path that first needed it
    // By path. Each expires once the kernel has let go of an attempt that was given up.
    std::map<uint16_t, std::weak_ptr<void>> abandoned_attempts;

private:
    enum class Presence : uint8_t { present, leaving, gone };
    struct Device {
        std::string node;
        Presence presence = Presence::present;
        io::List<User> users;
    };

    void poll();
    void remove(const std::string& name);
    void finish_removal(const std::string& name, Device& device);

    std::map<std::string, Device> devices_; // each that was ever used, by name
    uint32_t next_index_ = 0;
    io::Timer timer_;
};

} // namespace nfsrdma::rdma::verbs
