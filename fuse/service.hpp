// One mount's life, from its first connection until it is unmounted or told to stop.
#pragma once

#include "fuse/command_line.hpp"
#include "fuse/control.hpp"
#include "fuse/daemon.hpp"
#include "fuse/sentinel.hpp"
#include "fuse/user_tickets.hpp"

namespace nfsrdma::fuse {

class Service : io::NonMovable {
public:
    Service(io::Loop& loop, Daemon& daemon, Sentinel& sentinel, const CommandLine& line, Placement& placement,
            Options options);

    io::Task<void> run();

private:
    io::Task<void> establish();
    io::Task<void> serve();
    io::Task<void> open(Device& device, Control& control);
    Result<void> catch_signals();
    void on_signal();
    void stop(const std::string& cause, io::Duration patience);
    void check_progress();
    void give_up();

    Daemon& daemon_;
    Sentinel& sentinel_;
    const CommandLine& line_;
    Placement& placement_;
    Options options_;
    const std::shared_ptr<UserTickets> tickets_ = std::make_shared<UserTickets>(serves_all_users(options_));
    rpc::Environment environment_;
    Workers workers_;
    std::unique_ptr<Mount> mount_;
    const Device* device_ = nullptr; // while there is one

    io::Descriptor signals_;
    io::Watch signal_watch_;
    int insistence_ = 0; // signals, but for SIGHUP
    bool is_stopping_ = false;
    bool has_said_why_it_waits_ = false;
    uint64_t errors_before_stopping_ = 0;
    io::Condition stopping_;
    io::Duration patience_{};
    size_t unwritten_ = 0;
    io::Timer progress_timer_;
};

} // namespace nfsrdma::fuse
