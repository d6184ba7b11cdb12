// What /proc says of the thread that made a request. A thread that is gone, or in a namespace that cannot be
// seen, has nothing.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

// Keeps the latest thread's file open, since opening it is half the cost.
class GroupReader {
public:
    std::vector<uint32_t> of(pid_t thread);

private:
    pid_t thread_ = 0;
    io::Descriptor status_;
};

// True if a signal is pending that will end it.
bool is_being_killed(pid_t thread);

// True once it has given up its memory, and only closes its files. No signal reaches it then.
bool is_exiting(pid_t thread);

bool is_own_thread(pid_t thread);

// The rest may block.

struct HeldFile {
    std::string link; // in /proc
    uint64_t inode = 0;
};
// Those on `device`. O_PATH descriptors are left out, since the kernel makes them without asking.
std::vector<HeldFile> open_files_of(pid_t thread, dev_t device);
// The inodes on `device` from which its paths can start: its open files, root, working directory and the
// directories that root has bound elsewhere; and those above them, which ".." leads to.
std::vector<uint64_t> starting_points_of(pid_t thread, dev_t device);

struct SystemCall {
    long number = 0;
    std::vector<uint64_t> arguments;
};
// The one in which it waits. Reading that takes the right to trace the thread.
std::optional<SystemCall> system_call_of(pid_t thread);

} // namespace nfsrdma::fuse
