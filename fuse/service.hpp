// One mount's life, from its first connection until it is unmounted or told to stop.
#pragma once

#include "fuse/command_line.hpp"
#include "fuse/daemon.hpp"
#include "lib/client/mount.hpp"

namespace nfsrdma::fuse {

class Service : io::Pinned {
public:
    Service(io::Loop& loop, Daemon& daemon, const CommandLine& line, Options options);

    io::Task<void> run();

private:
    io::Task<void> establish();
    io::Task<void> serve();
    Result<void> catch_signals();
    void on_signal();
    void stop(io::Duration patience);
    void check_progress();

    Daemon& daemon_;
    const CommandLine& line_;
    Options options_;
    rpc::Environment environment_;
    Lanes lanes_;
    std::unique_ptr<Mount> mount_;

    io::Descriptor signals_;
    io::Watch signal_watch_;
    bool is_stopping_ = false;
    io::Condition stopping_;
    io::Duration patience_{};
    size_t unwritten_ = 0;
    io::Timer progress_timer_;
};

} // namespace nfsrdma::fuse
