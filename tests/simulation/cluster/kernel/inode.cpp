// The life of an inode, and which attributes the kernel believes.
#include "tests/simulation/cluster/kernel/inode.hpp"

namespace nfsrdma::simulation::cluster::kernel {
namespace {

constexpr uint32_t changed_by_write = STATX_MTIME | STATX_CTIME | STATX_BLOCKS | STATX_SIZE;

} // namespace

InodeRef Superblock::find(uint64_t number) const {
    const auto found = inodes.find(number);
    return found != inodes.end() ? found->second.lock() : nullptr;
}

io::Task<InodeRef> Superblock::get(fuse_entry_out entry, Versions asked) {
    InodeRef inode = find(entry.attr.ino);
    if (!inode) inodes[entry.attr.ino] = inode = std::make_shared<Inode>(*this, entry.nodeid, entry.attr);
    require(inode->node == entry.nodeid, "the kernel was given two ids for one file");
    ++inode->lookups;
    CO_TRY(co_await inode->change_attributes(entry.attr,
                                             expiry_after(entry.attr_valid, entry.attr_valid_nsec), asked));
    co_return inode;
}

io::TimePoint Superblock::expiry_after(uint64_t seconds, uint32_t nanoseconds) const {
    return world.now() + std::chrono::seconds(seconds) + io::Duration(nanoseconds);
}

File::File(InodeRef opened, int open_flags, const fuse_open_out& reply)
    : inode(std::move(opened)),
      flags(open_flags),
      handle(reply.fh),
      given_flags(reply.open_flags),
      flock_owner(++inode->superblock.last_lock_owner),
      errors_seen(inode->sample_errors()) {}

// As fuse_file_release(), which holds the inode until the reply.
File::~File() {
    if (inode->type == S_IFIFO) return;
    const fuse_release_in release{handle, static_cast<uint32_t>(flags),
                                  has_flocked ? FUSE_RELEASE_FLOCK_UNLOCK : 0U,
                                  has_flocked ? flock_owner : 0};
    inode->superblock.device.send(nullptr, inode->type == S_IFDIR ? FUSE_RELEASEDIR : FUSE_RELEASE,
                                  inode->node, pack(release), [held = inode](const Result<Blob>&) {});
}

Inode::Inode(Superblock& owner, uint64_t id, const fuse_attr& attributes)
    : superblock(owner),
      node(id),
      number(attributes.ino),
      type(attributes.mode & S_IFMT),
      rwsem_(owner.world.environment.loop, io::Semaphore::everything),
      entries_mutex_(owner.world.environment.loop, io::Semaphore::everything),
      size_(attributes.size),
      modified_(attributes.mtime, attributes.mtimensec) {}

// As fuse_evict_inode().
Inode::~Inode() {
    if (lookups == 0) return;
    superblock.world.note("kernel: inodes forgotten", number, lookups);
    superblock.device.forget(node, lookups);
    ++superblock.versions.evictions;
}

// As fuse_update_get_attr(). The caller sees the reply's size even if the inode does not take it.
io::Task<uint64_t> Inode::update_attributes(Thread& thread, const File* file, uint32_t wanted,
                                            bool must_ask) {
    if (!must_ask && (invalid_ & wanted) == 0 && superblock.world.now() < expiry_) co_return size_;
    fuse_getattr_in request{};
    if (file != nullptr) request = {FUSE_GETATTR_FH, 0, file->handle};
    const Versions asked{superblock.versions.attributes};
    CO_ASSIGN(const Blob reply, co_await superblock.device.call(thread, FUSE_GETATTR, node, pack(request)));
    const auto told = unpack<fuse_attr_out>(reply);
    CO_TRY(co_await change_attributes(told.attr,
                                      superblock.expiry_after(told.attr_valid, told.attr_valid_nsec), asked));
    co_return told.attr.size;
}

// As fuse_change_attributes_i(). The reply to a create has no versions, and is taken however late.
io::Task<void> Inode::change_attributes(fuse_attr attributes, io::TimePoint expiry, Versions asked) {
    if ((asked.attributes != 0 && version_ > asked.attributes) || is_size_unstable_) {
        superblock.world.note("kernel: attributes discarded", number, attributes.size);
        co_return {};
    }
    const bool may_predate_eviction =
        version_ == 0 && asked.evictions != 0 && asked.evictions != superblock.versions.evictions;
    const uint64_t old_size = size_;
    const auto old_modified = modified_;
    take_attributes(attributes, expiry);
    if (may_predate_eviction) invalidate_attributes();
    if (type != S_IFREG) co_return {};
    if (old_size != attributes.size) {
        CO_TRY(co_await truncate_pages(attributes.size));
    } else if ((superblock.flags & FUSE_AUTO_INVAL_DATA) == 0 || old_modified == modified_) {
        co_return {};
    }
    co_return co_await invalidate_pages();
}

// As fuse_change_attributes_common(), and the size.
void Inode::take_attributes(const fuse_attr& attributes, io::TimePoint expiry) {
    if (size_ != attributes.size) superblock.world.note("kernel: new sizes taken", number, attributes.size);
    advance_version();
    invalid_ = 0;
    expiry_ = expiry;
    size_ = attributes.size;
    modified_ = {attributes.mtime, attributes.mtimensec};
}

// As do_truncate() and fuse_do_setattr(), whose reply is never discarded.
io::Task<void> Inode::set_size(Thread& thread, const File* file, uint64_t size) {
    const auto held = co_await lock();
    CO_TRY(co_await block_page_writes());
    is_size_unstable_ = true;
    fuse_setattr_in request{.valid = FATTR_SIZE | FATTR_LOCKOWNER, .size = size};
    if (file != nullptr) {
        request.valid |= FATTR_FH | FATTR_MTIME | FATTR_MTIME_NOW;
        request.fh = file->handle;
    }
    const uint64_t asked = superblock.versions.attributes;
    const Result<Blob> reply = co_await superblock.device.call(thread, FUSE_SETATTR, node, pack(request));
    const uint64_t old_size = size_;
    if (reply) {
        const auto told = unpack<fuse_attr_out>(*reply);
        take_attributes(told.attr, version_ > asked
                                       ? io::TimePoint()
                                       : superblock.expiry_after(told.attr_valid, told.attr_valid_nsec));
    } else if (reply.error().code() == EINTR) {
        invalidate_attributes();
    }
    resume_page_writes();
    if (old_size != size_) {
        CO_TRY(co_await truncate_pages(std::min(old_size, size_)));
        CO_TRY(co_await invalidate_pages());
    }
    is_size_unstable_ = false;
    co_return reply ? Result<void>() : reply.error();
}

// As fuse_truncate_update_attr(), which holds no lock.
io::Task<void> Inode::empty_at_open() {
    advance_version();
    size_ = 0;
    invalidate_attributes(changed_by_write);
    return truncate_pages(0);
}

// As handle_truncate(), for which fuse_do_setattr() sends nothing.
io::Task<void> Inode::empty_after_open() {
    const auto held = co_await lock();
    size_ = 0;
    co_return co_await truncate_pages(0);
}

// As fuse_write_update_attr().
void Inode::note_write(uint64_t end, size_t written) {
    advance_version();
    if (written > 0) size_ = std::max(size_, end);
    invalidate_attributes(changed_by_write);
}

// As fuse_read_update_size().
void Inode::note_short_read(uint64_t end, uint64_t version) {
    if (version < version_ || end >= size_ || is_size_unstable_) return;
    superblock.world.note("kernel: sizes cut by a short read", number, end);
    advance_version();
    size_ = end;
}

} // namespace nfsrdma::simulation::cluster::kernel
