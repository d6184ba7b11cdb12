// What /proc says of the mount's callers.
#pragma once

#include <array>

#include "fuse/processes.hpp"
#include "rpc/io/descriptor.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma::fuse {

class Procfs final : public Processes {
public:
    explicit Procfs(io::Loop& loop);

    std::vector<uint32_t> groups_of(pid_t thread) override;
    io::Task<std::vector<uint32_t>> listed_groups(uint32_t uid) override;
    bool is_being_killed(pid_t thread) override;
    bool is_exiting(pid_t thread) override;
    int protection(const std::string& name) override;
    io::Task<bool> can_start_at_any(pid_t thread, std::vector<uint64_t> inodes) override;
    io::Task<std::optional<SystemCall>> system_call_of(pid_t thread) override;
    io::Task<std::string> text_at(pid_t thread, uint64_t address) override;
    io::Task<bool> stat_until_size(pid_t thread, uint64_t inode, uint64_t size) override;
    io::Task<std::vector<std::string>> mount_points() override;

    dev_t device = 0; // the mount's

private:
    // Opening a thread's file is half the cost of reading it.
    struct OpenStatus {
        pid_t thread = 0;
        io::Descriptor file;
    };

    io::Loop& loop_;
    std::array<OpenStatus, 64> statuses_;
};

} // namespace nfsrdma::fuse
