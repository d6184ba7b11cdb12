#include "tests/simulation/cluster/kernel/kernel.hpp"

namespace nfsrdma::simulation::cluster::kernel {

// It offers only what it models, and insists on what it does not model the lack of.
io::Task<void> Kernel::start() {
    constexpr uint32_t needed =
        FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS;
    constexpr uint32_t optional =
        FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_MAX_PAGES | FUSE_PARALLEL_DIROPS;
    const fuse_init_in request{FUSE_KERNEL_VERSION, FUSE_KERNEL_MINOR_VERSION, 128 << 10, needed | optional};
    CO_ASSIGN(const Blob reply, co_await superblock.device.call(daemon_, FUSE_INIT, 0, pack(request)));
    superblock.flags = unpack<fuse_init_out>(reply).flags;
    require((superblock.flags & needed) == needed, "the daemon asks for a kernel that is not modelled");
    co_return {};
}

void Kernel::reclaim_memory() {
    for (const auto& [number, known] : superblock.inodes) {
        const InodeRef inode = known.lock();
        if (!inode || superblock.world.dice.percent(50)) continue;
        spawn(inode->write_dirty_pages());
        inode->drop_clean_pages();
    }
    names.drop_unused(50);
}

// As fuse_reverse_inval_inode() with a negative offset.
void Kernel::expire_attributes(uint64_t inode) {
    const InodeRef found = superblock.find(inode);
    if (!found) return;
    superblock.world.note("kernel: attributes expired by the daemon", inode);
    found->advance_version();
    found->invalidate_attributes();
}

io::Task<void> Kernel::expire_name(uint64_t directory, std::string name) {
    const auto turn = co_await name_notifier_.acquire();
    co_await Pause(superblock.world);
    CO_TRY(co_await names.expire(directory, name));
    names.drop_expired();
    co_return {};
}

// As fuse_reverse_inval_inode().
io::Task<void> Kernel::drop_pages(uint64_t inode) {
    const auto turn = co_await page_notifier_.acquire();
    co_await Pause(superblock.world);
    expire_attributes(inode);
    if (const InodeRef found = superblock.find(inode)) CO_TRY(co_await found->invalidate_pages());
    superblock.world.note("kernel: pages dropped by the daemon", inode);
    co_await Pause(superblock.world);
    co_return {};
}

// Then as fuse_notify_store(), for one byte that it fails to copy.
io::Task<void> Kernel::extend(uint64_t inode, uint64_t size) {
    CO_TRY(co_await drop_pages(inode));
    const InodeRef found = superblock.find(inode);
    if (found && size > found->size()) found->note_write(size, 1);
    co_await Pause(superblock.world);
    co_return {};
}

const Caller* Kernel::caller(pid_t thread) const {
    const auto found = callers.find(thread);
    return found != callers.end() ? found->second : nullptr;
}

// No thread has its working directory on the mount.
bool Kernel::can_start_at_any(pid_t thread, const std::vector<uint64_t>& inodes) const {
    const Caller* found = caller(thread);
    if (found == nullptr) return thread == daemon_thread;
    return std::ranges::any_of(found->descriptors, [&inodes](const auto& item) {
        return std::ranges::count(inodes, item.second.file->inode->number) > 0;
    });
}

io::Task<uint64_t> Kernel::stat_through(pid_t thread, uint64_t inode, bool is_forced) {
    co_await Pause(superblock.world);
    if (!can_start_at_any(thread, {inode})) co_return failure(ENOENT);
    const InodeRef found = superblock.find(inode);
    if (is_forced) CO_TRY(co_await found->update_attributes(daemon_, nullptr, STATX_SIZE, true));
    co_await Pause(superblock.world);
    co_return found->size();
}

} // namespace nfsrdma::simulation::cluster::kernel
