// What FUSE does not say of the thread that made a request. A thread that is gone, or in a namespace that
// cannot be seen, has nothing.
#pragma once

#include <sys/types.h>

#include <array>
#include <vector>

#include "rpc/io/intrusive.hpp"
#include "rpc/io/task.hpp"
#include "rpc/user_namespace.hpp"

namespace nfsrdma::fuse {

struct SystemCall {
    long number = 0;
    std::array<uint64_t, 6> arguments{};
};

struct Process {
    pid_t id = 0;
    std::string command;
};

// Inodes are named by the numbers that stat(2) shows.
class Processes : io::NonMovable {
public:
    virtual ~Processes() = default;

    virtual std::vector<uint32_t> groups_of(pid_t thread) = 0;
    virtual Process process_of(pid_t /*thread*/) { return {}; }
    // By the user database, which knows real ids.
    virtual io::Task<std::vector<uint32_t>> listed_groups(uint32_t uid) = 0;
    // True if a signal is pending that will end it.
    virtual bool is_being_killed(pid_t thread) = 0;
    // True if any signal has come since it began to wait for a reply.
    virtual bool was_interrupted(pid_t thread) = 0;
    // True once it has given up its memory, and only closes its files. No signal reaches it then.
    virtual bool is_exiting(pid_t thread) = 0;
    // The setting fs.protected_NAME.
    virtual int protection(const std::string& name) = 0;

    // Whether its paths can start at one of these: its open files, root, working directory and the
    // directories that root has bound elsewhere; and those above them, which ".." leads to.
    virtual io::Task<bool> can_start_at_any(pid_t thread, std::vector<uint64_t> inodes) = 0;
    // The one in which it waits. Reading that takes the right to trace the thread.
    virtual io::Task<std::optional<SystemCall>> system_call_of(pid_t thread) = 0;
    // The C string at that address, with the same right. Empty if there is none.
    virtual io::Task<std::string> text_at(pid_t thread, uint64_t address) = 0;
    // Makes the kernel ask for a file's attributes, through the thread's descriptor, until it has this size.
    // False if the file has another by now.
    virtual io::Task<bool> stat_until_size(pid_t thread, uint64_t inode, uint64_t size) = 0;
    // Where anyone has mounted something, as paths from the root of this mount.
    virtual io::Task<std::vector<std::string>> mount_points() = 0;

    // False if the numbers of threads in requests mean other threads here.
    bool knows_threads = true;
    rpc::UserNamespace user_namespace; // the daemon's, whose ids the kernel uses
};

} // namespace nfsrdma::fuse
