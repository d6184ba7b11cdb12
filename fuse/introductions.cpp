#include "fuse/introductions.hpp"

#include "fuse/connection.hpp"

namespace nfsrdma::fuse {
namespace {

using trace::Event;

// Files are renamed and the numbers of threads reused. This also bounds the sets.
constexpr uint64_t remembered_ns = 250'000'000;
// A shell's child opens its redirections before it becomes the command that does the work.
constexpr unsigned requests_before_exec = 16;
// What a record holds besides two numbers and a NUL.
constexpr size_t longest_part = sizeof(trace::Record::words) - 2 * sizeof(uint64_t) - 1;

void introduce_file(Connection& connection, uint64_t node) {
    const InodeRef inode = connection.nodes.find(node);
    std::optional<std::string> path = inode ? path_of(*inode) : std::nullopt;
    if (!path) return;
    if (inode->is_directory()) *path += '/';
    for (size_t offset = 0; offset < path->size(); offset += longest_part) {
        connection.superblock.environment.tracer.emit<Event::fuse_file>(
            {}, node, offset, std::string_view(*path).substr(offset, longest_part));
    }
}

} // namespace

void Introductions::introduce(Connection& connection, pid_t thread) {
    trace::Tracer& tracer = connection.superblock.environment.tracer;
    if (audience_ != tracer.audience() || tracer.now() - since_ns_ > remembered_ns) {
        requests_by_thread_.clear();
        nodes_.clear();
        audience_ = tracer.audience();
        since_ns_ = tracer.now();
    }
    const uint64_t node = connection.heading.node;
    if (tracer.enabled(Event::fuse_file) && nodes_.insert(node).second) introduce_file(connection, node);
    if (thread == 0 || !tracer.enabled(Event::fuse_caller) ||
        ++requests_by_thread_[thread] > requests_before_exec)
        return;
    const Process process = connection.processes.process_of(thread);
    if (process.id != 0) tracer.emit<Event::fuse_caller>({}, thread, process.id, process.command);
}

} // namespace nfsrdma::fuse
