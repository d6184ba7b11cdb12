// Breaks connections, silences paths, removes devices, restarts servers and takes layouts away, before any
// event.
#pragma once

#include "tests/simulation/stack.hpp"

namespace nfsrdma::simulation {

class Faults : io::NonMovable {
public:
    Faults(Stack& stack, std::function<void()> after_restart)
        : stack_(stack),
          world_(stack.world),
          dice_(stack.world.dice),
          after_restart_(std::move(after_restart)) {}

    // Each kind is off in some runs, so that the common ones do not always hide the rest.
    void start() {
        const auto some = [this](size_t most) { return dice_.percent(50) ? dice_.between(1, most) : 0; };
        world_.weather = {some(40), some(4), some(4), some(25), some(30), some(4), some(20), some(6)};
        disconnects_left_ = some(30);
        silences_left_ = some(4);
        stalls_left_ = some(4);
        removals_left_ = some(2);
        restarts_left_ = some(max_restarts);
        if (stack_.layout_service) {
            recalls_left_ = some(30);
            refusals_left_ = some(3);
        }
        events_per_fault_ = dice_.pick<size_t>({15, 60, 250});
        world_.before_event = [this] {
            if (dice_.below(events_per_fault_) == 0) strike();
        };
    }

    // A connection that has gone silent stays so. The client has to find that out.
    void stop() {
        world_.weather = {};
        world_.before_event = nullptr;
    }

    // The server's host resets some of its old connections, and ignores the others.
    void restart(const Host& host) {
        world_.note(&host == &stack_.hosts.front() ? "server restarts" : "data server restarts");
        host.storage.restart();
        host.service.restart();
        const io::TimePoint back = world_.now() + outage();
        for (Route& route : host.fabric.routes) route.refuses_until = back;
        for (const SharedLink& link : host.fabric.open_links) {
            if (dice_.percent(20)) link->is_silent = true;
            if (!link->is_silent) link->adapter->break_off(ECONNRESET);
        }
        after_restart_();
    }

private:
    // With the one at the end of a run, still fewer than make the client give up on a server.
    static constexpr size_t max_restarts = max_write_rounds - 3;

    static bool spend(size_t& left) {
        if (left == 0) return false;
        --left;
        return true;
    }
    io::Duration outage() { return world_.up_to(dice_.pick<io::Duration>({100us, 200ms, 15s})); }

    void strike() {
        if (!stack_.layout_service) return strike(stack_.hosts.front());
        if (dice_.percent(70)) return strike(stack_.hosts[dice_.below(stack_.hosts.size())]);
        const size_t kind = dice_.below(8);
        if (kind == 0 && spend(restarts_left_)) {
            stack_.layout_service->revoke_any();
        } else if (kind == 1 && spend(refusals_left_)) {
            stack_.layout_service->refuse_for(outage());
        } else if (spend(recalls_left_)) {
            stack_.layout_service->recall();
        }
    }

    void strike(const Host& host) {
        const std::vector<SharedLink>& links = host.fabric.open_links;
        if (links.empty()) return;
        Link& link = *links[dice_.below(links.size())];
        Route& route = host.fabric.routes.at(link.route);
        const size_t kind = dice_.below(8);
        if (kind == 0 && spend(silences_left_)) {
            world_.note("silent paths", link.number);
            link.is_silent = true;
            route.silent_until = world_.now() + outage();
        } else if (kind == 1 && spend(stalls_left_)) {
            world_.note("stalled connections", link.number);
            io::TimePoint& direction = dice_.percent(50) ? link.last_to_client : link.last_to_server;
            direction = std::max(direction, world_.now() + outage());
        } else if (kind <= 3 && spend(restarts_left_)) {
            restart(host);
        } else if (kind == 4 && spend(removals_left_)) {
            world_.note("devices removed", link.number);
            link.adapter->break_off(ENODEV);
            route.removed_until = world_.now() + outage();
        } else if (kind > 3 && spend(disconnects_left_)) {
            world_.note("disconnects", link.number);
            link.adapter->break_off(ECONNRESET);
            if (dice_.percent(20)) route.refuses_until = world_.now() + outage();
        }
    }

    Stack& stack_;
    World& world_;
    Dice& dice_;
    std::function<void()> after_restart_;
    size_t events_per_fault_ = 1;
    size_t disconnects_left_ = 0, silences_left_ = 0, stalls_left_ = 0, removals_left_ = 0,
           restarts_left_ = 0, recalls_left_ = 0, refusals_left_ = 0;
};

} // namespace nfsrdma::simulation
