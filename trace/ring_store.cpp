#include "trace/ring_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <new>
#include <system_error>

#include "trace/events.hpp"
#include "trace/registry.hpp"

namespace nfsrdma::trace {
namespace {

std::string no_ring(size_t size, int code) {
    if (code == ENOSPC) return fmt::format("/dev/shm is too full for a ring of {} KiB", size / 1024);
    return "no ring can be made in /dev/shm: " + std::generic_category().message(code);
}

} // namespace

RingStore::RingStore(size_t threads) {
    const size_t size = threads * sizeof(RingFile);
    void* memory = map_new_file(size);
    if (memory == MAP_FAILED)
        memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    // In a forked child, it may lie where the parent had an idle buffer.
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    rings_ = {static_cast<RingFile*>(memory), threads};
}

void* RingStore::map_new_file(size_t size) {
    remove_stale_rings();
    // Growing a file beyond the limit raises SIGXFSZ, which is the program's to handle and by default kills
    // it.
    rlimit file_size{};
    if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < size)
        return give_up(fmt::format("ulimit -f is too low for a ring of {} KiB", size / 1024));
    const std::string folder = own_ring_folder();
    if (folder.empty())
        return give_up(errno == EEXIST ? "this user's folder in /dev/shm is another's, or open to others"
                                       : no_ring(size, errno));
    constexpr std::string_view suffix = ".ring";
    std::string path = folder + "/" + std::to_string(getpid()) + "-XXXXXX" + std::string(suffix);
    const int fd = mkostemps(path.data(), suffix.size(), O_CLOEXEC);
    if (fd < 0) return give_up(no_ring(size, errno));

    // Allocated now, because touching a hole in a full tmpfs would raise SIGBUS.
    const int code = claim_slot(fd, client_slot) ? posix_fallocate(fd, 0, static_cast<off_t>(size)) : errno;
    void* memory = code == 0 ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (memory == MAP_FAILED) {
        std::string obstacle = no_ring(size, code != 0 ? code : errno);
        unlink(path.c_str());
        close(fd);
        return give_up(std::move(obstacle));
    }
    fd_ = fd;
    path_ = std::move(path);
    return memory;
}

void* RingStore::give_up(std::string obstacle) {
    obstacle_ = std::move(obstacle);
    return MAP_FAILED;
}

RingStore::~RingStore() {
    munmap(rings_.data(), rings_.size_bytes());
    remove_file();
    if (fd_ >= 0) close(fd_);
}

void RingStore::remove_file() const {
    if (fd_ >= 0) unlink(path_.c_str());
}

uint16_t RingStore::claim_path() {
    const std::lock_guard lock(mutex_);
    uint16_t path = 0;
    while (claimed_paths_[path] && path + 1U < max_paths) ++path;
    claimed_paths_.set(path);
    return path;
}

void RingStore::release_path(uint16_t path) {
    const std::lock_guard lock(mutex_);
    claimed_paths_.reset(path);
}

// Holding a slot's lock while clearing it keeps a new reader from losing its switches. The client's threads
// share that lock, so only one of them may do this at a time.
void RingStore::drop_dead_readers() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    RingFile& ring = rings_.front();
    unsigned used = 0;
    for (size_t i = 0; i < event_table.size(); ++i) used |= ring.switches[i].load(std::memory_order_relaxed);
    for (int slot = client_slot + 1; slot < slot_count; ++slot) {
        if ((used >> slot & 1U) == 0 || !claim_slot(fd_, slot)) continue;
        clear_slot(ring, slot);
        release_slot(fd_, slot);
    }
}

} // namespace nfsrdma::trace
