#include "lib/vfs/superblock.hpp"

#include "lib/proto/backend.hpp"

namespace nfsrdma::vfs {
namespace {

// For the coarsest of servers' clocks, and as much again by which this machine's may be ahead.
constexpr int64_t seconds_to_rest = 2;

Time system_time() {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    return {now.tv_sec, static_cast<uint32_t>(now.tv_nsec)};
}

} // namespace

Superblock::Superblock(rpc::Environment& shared, Backend& backend, const Options& options)
    : environment(shared),
      fsid(backend.root().attributes.fsid),
      is_synchronous(options.synchronous),
      background(shared.loop),
      uncancellable(shared.loop, io::never),
      prefetching(shared.loop, io::never),
      acls_arrived(shared.loop),
      placing_appends(shared.loop, 1),
      size_settled(shared.loop),
      time_of_day(system_time),
      backend_(backend),
      is_read_only_(options.read_only),
      root_(inode_for(backend.root())),
      engine(shared.loop, backend),
      write_backs(shared, background, options.max_dirty, options.gather.value_or(false)),
      name_locks(shared.loop),
      silly_renames(*this, options.silly_rename) {
    backend.use_inodes(*this);
}

void Superblock::attach_kernel(KernelCache& kernel, const CachePolicy& policy) {
    kernel_ = &kernel;
    policy_ = policy;
    root_->learn(backend_.root().attributes, now());
}

void Superblock::detach_kernel() {
    kernel_ = &no_kernel_;
    policy_ = {};
    std::vector<InodeRef> all;
    for (Inode& inode : inodes_) all.push_back(inode.ref());
    for (const InodeRef& inode : all) inode->on_evicted();
}

InodeRef Superblock::find_inode(const FileHandle& handle) {
    const auto found = inodes_.find(handle.key());
    return found != inodes_.end() ? found->ref() : nullptr;
}

InodeRef Superblock::inode_for(const Entry& entry) {
    InodeRef inode = find_inode(entry.handle);
    if (inode && inode->attributes().type == entry.attributes.type) return inode;
    // The server has given a dead file's handle to a new one.
    if (inode) inode->unlink();
    inode = std::make_shared<Inode>(*this, entry);
    inodes_.insert(*inode);
    return inode;
}

InodeRef Superblock::inherit_inode(const FileHandle& handle, FileType type) {
    if (InodeRef known = find_inode(handle)) return known;
    const InodeRef inode = inode_for({handle, {.type = type}});
    inode->note_changed();
    return inode;
}

bool Superblock::was_settled(const FileHandle& handle, Moment asked) {
    const InodeRef inode = find_inode(handle);
    return inode ? inode->was_settled(asked) : asked > last_forgotten_write;
}

Horizon Superblock::horizon() const {
    const Time now = time_of_day();
    return {{now.seconds - seconds_to_rest, now.nanoseconds}};
}

Result<void> Superblock::check_writable() const {
    if (is_read_only_) return Error(Layer::usage, EROFS);
    return {};
}

const Limits& Superblock::limits() const {
    return backend_.limits();
}

std::string Superblock::version() const {
    return backend_.version();
}

io::Task<void> Superblock::drain() {
    // A daemon can be told to stop waiting for a ticket, but a program that unmounts would hang.
    if (!has_kernel()) write_backs.stop_waiting_for_tickets();
    write_backs.sync_dirty_files();
    co_return co_await background.join();
}

} // namespace nfsrdma::vfs
