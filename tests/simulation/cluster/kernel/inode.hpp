// What the kernel keeps of one file: its own idea of the size, its pages, and its open files. This follows
// Linux 6.12's fs/fuse without the write-back cache.
#pragma once

#include <sys/stat.h>

#include "tests/simulation/cluster/kernel/device.hpp"

namespace nfsrdma::simulation::cluster::kernel {

inline constexpr size_t page_size = 4096;

class Inode;
struct File;
struct Dentry;
using InodeRef = std::shared_ptr<Inode>;
using FileRef = std::shared_ptr<File>;
using DentryRef = std::shared_ptr<Dentry>;

// Taken before a request whose reply has attributes.
struct Versions {
    uint64_t attributes = 0;
    uint64_t evictions = 0;
};

// What the inodes of one mount share, as struct fuse_conn.
struct Superblock : io::NonMovable {
    explicit Superblock(World& owner)
        : world(owner), changed(owner.environment.loop), device(owner, changed) {}

    // Null unless the kernel has it.
    InodeRef find(uint64_t number) const;
    // As fuse_iget().
    io::Task<InodeRef> get(fuse_entry_out entry, Versions asked);
    io::TimePoint expiry_after(uint64_t seconds, uint32_t nanoseconds) const;

    World& world;
    io::Condition changed; // whatever a thread may be waiting for
    Device device;
    uint32_t flags = 0; // from INIT
    Versions versions{1, 1};
    uint64_t last_lock_owner = 0;
    // By st_ino. Node ids are addresses, and so would make a history depend on the allocator.
    std::map<uint64_t, std::weak_ptr<Inode>> inodes;
};

// Its end sends RELEASE, for which nobody waits.
struct File : io::NonMovable {
    File(InodeRef opened, int open_flags, const fuse_open_out& reply);
    ~File();

    bool is_direct() const { return (given_flags & FOPEN_DIRECT_IO) != 0; }

    const InodeRef inode;
    const int flags;
    const uint64_t handle;
    const uint32_t given_flags;
    const uint64_t flock_owner;
    bool has_flocked = false;
    bool is_mapped = false;
    uint64_t errors_seen;
};

// Its end sends FORGET.
class Inode : public std::enable_shared_from_this<Inode>, io::NonMovable {
public:
    Inode(Superblock& owner, uint64_t id, const fuse_attr& attributes);
    ~Inode();

    // i_rwsem, for which no signal ends the wait.
    auto lock() { return rwsem_.acquire(io::Semaphore::everything); }
    auto lock_shared() { return rwsem_.acquire(); }
    // As fuse_lock_inode(), around a listing or the lookup of a name that is not cached.
    auto lock_entries() {
        return entries_mutex_.acquire(
            (superblock.flags & FUSE_PARALLEL_DIROPS) != 0 ? 1 : io::Semaphore::everything);
    }

    // Attributes: inode.cpp.
    uint64_t size() const { return size_; }
    // `wanted` has statx(2)'s bits. Gives the size that stat(2) would show. `file` may be null.
    io::Task<uint64_t> update_attributes(Thread& thread, const File* file, uint32_t wanted,
                                         bool must_ask = false);
    io::Task<void> change_attributes(fuse_attr attributes, io::TimePoint expiry, Versions asked);
    io::Task<void> set_size(Thread& thread, const File* file, uint64_t size);
    io::Task<void> empty_at_open();
    io::Task<void> empty_after_open();
    void invalidate_attributes(uint32_t which = STATX_BASIC_STATS) { invalid_ |= which; }
    // Makes the kernel discard the attributes of every request that has begun.
    void advance_version() { version_ = ++superblock.versions.attributes; }
    void note_write(uint64_t end, size_t written);

    // Data: pages.cpp.
    io::Task<Blob> read(Thread& thread, FileRef file, uint64_t offset, size_t size);
    io::Task<void> write(Thread& thread, FileRef file, std::optional<uint64_t> offset, Blob data);
    io::Task<Blob> load(Thread& thread, FileRef file, uint64_t offset, size_t size);
    io::Task<void> store(Thread& thread, FileRef file, uint64_t offset, Blob data);
    io::Task<void> invalidate_pages(uint64_t start = 0, uint64_t end = UINT64_MAX);
    io::Task<void> truncate_pages(uint64_t start, uint64_t end = UINT64_MAX);
    void drop_clean_pages();

    // Pages that were changed through a mapping: write_back.cpp.
    io::Task<void> write_dirty_pages();
    // The caller holds the lock.
    io::Task<void> await_page_writes();
    // For a close, as filemap_check_errors(), and for an fsync, as file_check_and_advance_wb_err().
    Result<void> take_error();
    Result<void> take_error(File& file);
    uint64_t sample_errors() const { return has_unseen_error_ ? 0 : errors_; }

    Superblock& superblock;
    const uint64_t node;
    const uint64_t number;
    const uint32_t type;
    uint64_t lookups = 0;

private:
    struct Page {
        Blob bytes = Blob(page_size);
        bool is_up_to_date = false;
        bool is_locked = false;
        bool is_dirty = false;
    };
    using PageRef = std::shared_ptr<Page>;
    struct PageWrite {
        uint64_t index;
        Blob bytes;
        FileRef file;
    };

    void take_attributes(const fuse_attr& attributes, io::TimePoint expiry);
    void note_short_read(uint64_t end, uint64_t version);

    PageRef find_page(uint64_t index) const;
    io::Task<PageRef> lock_page(uint64_t index, bool creates);
    void unlock(Page& page);
    static void fill(Page& page, io::ConstBytes data, size_t from);
    io::Task<void> read_ahead(Thread& thread, FileRef file, uint64_t first);
    io::Task<PageRef> read_page(Thread& thread, FileRef file, uint64_t index);
    io::Task<PageRef> fault(Thread& thread, FileRef file, uint64_t index);
    io::Task<size_t> send_write(Thread& thread, const File& file, uint64_t offset, io::ConstBytes data,
                                uint64_t owner = 0);
    io::Task<size_t> write_pages(Thread& thread, const File& file, uint64_t offset, io::ConstBytes data);
    io::Task<void> write_directly(Thread& thread, const File& file, uint64_t offset, io::ConstBytes data);

    io::Task<void> await_page_write(uint64_t index);
    void start_page_write(uint64_t index, Page& page);
    io::Task<void> block_page_writes();
    void resume_page_writes();
    void send_page_writes();

    io::Semaphore rwsem_, entries_mutex_;
    uint64_t size_;
    std::pair<uint64_t, uint32_t> modified_;
    uint64_t version_ = 0;
    uint32_t invalid_ = STATX_BASIC_STATS;
    io::TimePoint expiry_;
    bool is_size_unstable_ = false;

    std::map<uint64_t, PageRef> pages_;
    std::vector<std::weak_ptr<File>> mapped_for_writing_;
    std::deque<PageWrite> queued_writes_;
    std::multiset<uint64_t> being_written_; // those that are queued, too
    bool are_page_writes_blocked_ = false;
    uint64_t errors_ = 0;
    int last_error_ = 0;
    bool has_unseen_error_ = false;
    bool has_error_for_close_ = false;
};

} // namespace nfsrdma::simulation::cluster::kernel
