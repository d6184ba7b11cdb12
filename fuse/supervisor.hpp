// The small process that a mount lives in. It holds /dev/fuse and the ledger, runs a daemon as its child, and
// replaces that after a crash or for an upgrade. It has no threads, and never touches the mount or the
// server.
#pragma once

#include <chrono>
#include <csignal>
#include <deque>

#include "fuse/daemon.hpp"
#include "fuse/placement.hpp"
#include "fuse/supervisor_link.hpp"
#include "rpc/io/intrusive.hpp"

namespace nfsrdma::fuse {

// A successor that is another program gets this as its first argument, and its link as this descriptor.
inline constexpr std::string_view successor_flag = "--take-over";
inline constexpr int successor_link = STDERR_FILENO + 1;

// The path by which this program was started. Its links are not followed, since an upgrade may change them.
std::string own_program();

class Supervisor : io::NonMovable {
public:
    // Each runs in a child, and gives its exit status.
    using Role = std::function<int(SupervisorLink)>;

    Supervisor(Daemon& daemon, Placement& placement, const MountOptions& options, std::string program,
               Role successor);

    // Must come before any thread. Gives the exit status of the mount, and in the first child that of
    // `first`.
    Result<int> run(const Role& first);

private:
    using Clock = std::chrono::steady_clock;
    using Message = SupervisorLink::Message;

    struct Child {
        pid_t pid = 0;
        SupervisorLink link;
        io::Descriptor program;    // unless it is this one
        io::Descriptor complaints; // its standard error, until it has begun to run
        io::Descriptor life;
        bool is_serving = false;
        std::string version, failure;
        Clock::time_point deadline = Clock::time_point::max();
    };

    void wait_for_news();
    void on_signals();
    void hear_daemon();
    void hear_candidate();
    void note_serving(Message& message);
    void hold_folder(const std::string& folder);
    void reap();
    // With no status, it was killed and cannot finish its exit.
    void on_daemon_end(std::optional<int> status);
    Result<void> restart();
    void give_up();

    Result<Child> start_successor(io::Descriptor program, bool is_planned);
    [[noreturn]] void become_successor(const Child& child, int link) const;
    Result<void> begin_upgrade();
    void abandon_upgrade(const std::string& cause);
    static std::string describe_end(const Child& child, std::optional<int> status);

    Daemon& daemon_;
    Placement& placement_;
    const MountOptions options_;
    const std::string program_;
    const Role successor_;
    sigset_t former_mask_{};
    io::Descriptor signals_;

    Child current_;
    std::optional<Child> candidate_; // of an upgrade
    std::deque<Clock::time_point> crashes_;
    Clock::time_point unserved_since_;
    bool has_served_ = false;
    bool is_ending_ = false;
    std::optional<int> exit_status_;

    // What a successor is given.
    base::Fields brief_;
    std::string folder_;
    io::Descriptor device_, ledger_;
    std::vector<io::Descriptor> kept_;

    io::Descriptor folder_lock_; // tells other programs that a daemon is to come
    AbortSwitch abort_switch_;
};

} // namespace nfsrdma::fuse
