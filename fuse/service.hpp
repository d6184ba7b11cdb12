// One daemon's life, from its first connection until the mount is unmounted or told to stop.
#pragma once

#include "fuse/control.hpp"
#include "fuse/daemon.hpp"
#include "fuse/succession.hpp"
#include "fuse/user_tickets.hpp"

namespace nfsrdma::fuse {

class Service : io::NonMovable {
public:
    // Without a supervisor it does everything but mount. With a succession it takes over in place of
    // mounting.
    Service(io::Loop& loop, Daemon& daemon, SupervisorLink& supervisor, Placement& placement, Options options,
            Succession* succession);

    io::Task<void> run(bool is_verbose);

private:
    void open_ledger();
    io::Task<void> serve();
    io::Task<void> open(Device& device, Control& control);
    void publish(Control& control);
    void announce_service(const Device& device);
    void detach();
    void on_supervisor();

    // service_setup.cpp
    io::Task<void> establish();
    io::Task<std::unique_ptr<Mount>> reach_server();
    io::TimePoint end_of_retries() const;
    bool is_worth_retrying(const Error& error);
    io::Task<void> succeed(Device& device, Control& control);
    io::Task<void> take_over(Device& device);

    // service_ending.cpp
    Result<void> catch_signals();
    void on_signal();
    int insistence() const { return std::max(direct_signals_, forwarded_signals_); }
    void on_unmounted();
    void on_abandoned();
    void stop(const std::string& cause, io::Duration patience);
    void check_progress();
    void give_up();

    Daemon& daemon_;
    SupervisorLink& supervisor_;
    Placement& placement_;
    Options options_;
    Succession* succession_;
    const std::string asked_; // as in the mount's record
    const std::shared_ptr<UserTickets> tickets_ = std::make_shared<UserTickets>(serves_all_users(options_));
    std::unique_ptr<rpc::Ledger> ledger_;
    std::optional<Error> why_no_successor_;
    rpc::Environment environment_;
    Workers workers_;
    io::TimePoint first_refused_ = io::never;
    std::unique_ptr<Mount> mount_;
    // While there are such.
    const Device* device_ = nullptr;
    Handover* handover_ = nullptr;

    io::Watch supervisor_watch_;
    io::Descriptor signals_;
    io::Watch signal_watch_;
    // But for SIGHUP. A terminal or systemd signals both processes, which counts once.
    int direct_signals_ = 0;
    int forwarded_signals_ = 0;
    bool is_stopping_ = false;
    bool has_said_why_it_waits_ = false;
    uint64_t errors_before_stopping_ = 0;
    io::Condition stopping_;
    io::Duration patience_{};
    size_t unwritten_ = 0;
    io::Timer progress_timer_;
};

} // namespace nfsrdma::fuse
