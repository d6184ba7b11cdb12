// What /proc says of the mount's callers.
#pragma once

#include <array>

#include "fuse/job_queue.hpp"
#include "fuse/processes.hpp"
#include "rpc/io/descriptor.hpp"
#include "rpc/io/loop.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::fuse {

class Procfs final : public Processes {
public:
    explicit Procfs(io::Loop& loop);

    std::vector<uint32_t> groups_of(pid_t thread) override;
    Process process_of(pid_t thread) override;
    io::Task<std::vector<uint32_t>> listed_groups(uint32_t uid) override;
    bool is_being_killed(pid_t thread) override;
    bool was_interrupted(pid_t thread) override;
    bool is_exiting(pid_t thread) override;
    int protection(const std::string& name) override;
    io::Task<bool> can_start_at_any(pid_t thread, std::vector<uint64_t> inodes) override;
    io::Task<std::optional<SystemCall>> system_call_of(pid_t thread) override;
    io::Task<std::string> text_at(pid_t thread, uint64_t address) override;
    io::Task<bool> stat_until_size(pid_t thread, uint64_t inode, uint64_t size) override;
    io::Task<std::vector<std::string>> mount_points() override;

    dev_t device = 0; // the mount's

private:
    // One file of the latest threads, since opening it is half the cost of reading it.
    class KeptFiles {
    public:
        explicit KeptFiles(const char* name) : name_(name) {}
        // Empty if it cannot be read.
        std::string read(pid_t thread);

    private:
        struct Kept {
            pid_t thread = 0;
            io::Descriptor file;
        };

        const char* name_;
        std::array<Kept, 64> kept_;
    };

    io::Loop& loop_;
    KeptFiles statuses_{"status"};
    KeptFiles system_calls_{"syscall"};
    // For the memory of one caller at a time, any of whose pages may be slow to come.
    JobQueue reader_;
    bool is_reading_ = false;
    io::TaskGroup blocked_{loop_}; // reads that outlasted their request
};

} // namespace nfsrdma::fuse
