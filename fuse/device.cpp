#include "fuse/device.hpp"

#include <fcntl.h>
#include <linux/fuse.h>

#include "fuse/inherited_mount.hpp"
#include "fuse/operations.hpp"
#include "fuse/pipe.hpp"
#include "fuse/polling.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

// Requests are read so that a WRITE's data, behind its headers, starts on a page.
constexpr size_t write_headers = 80;
constexpr size_t request_start = io::page_size - write_headers;
constexpr int requests_per_turn = 32;
// More than can wait to be read, at one for each calling thread beside those in the background.
constexpr uint64_t most_requests_unread = 4096;
constexpr std::chrono::microseconds look_for_requests_after{50};
constexpr size_t read_ahead_bytes = size_t{4} << 20;
// Only the servers whose stripes lie within it work at once.
constexpr size_t striped_read_ahead_bytes = size_t{16} << 20;

io::Bytes room_in(const io::Buffer& buffer) {
    return buffer.slice().bytes().subspan(request_start);
}

fuse_in_header header_in(const io::Buffer& buffer) {
    return header_of(room_in(buffer));
}

// Closes the device, which fails the mount and all its callers. Its number is kept for a broken pipe, since a
// worker may be writing a reply to it.
Result<void> hang_up(int device) {
    TRY_ASSIGN(const Pipe broken, Pipe::open());
    if (dup3(broken.writer.get(), device, O_CLOEXEC) < 0) return Error::from_errno("dup3");
    return {};
}

Error without_io_uring(const Error& cause) {
    return cause.prefixed("cannot use io_uring").with_remedy("leave that option out");
}

} // namespace

struct Device::Reading {
    const Device* device;
    size_t thread;
    io::Buffer buffer;
    ssize_t size = 0;

    void run() { size = device->read_request(buffer, thread); }
};

Device::Device(Mount& mount, const Workers& workers, Placement& placement)
    : environment_(mount.superblock().environment),
      placement_(placement),
      procfs_(environment_.loop),
      notifier_(environment_.loop),
      connection_(mount.superblock(), mount.options(), mount.credential(), notifier_, procfs_),
      watch_(environment_.loop, io::Callback::to<&Device::on_readable>(this)),
      reading_(environment_.loop) {
    connection_.read_what_was_sent = std::bind_front(&Device::read_what_was_sent, this);
    // With io_uring, only this thread can reply.
    if (!mount.options().mount.io_uring) connection_.workers = workers;
    // The kernel numbers callers as the pid namespace of whoever mounted does.
    if (placement.is_inherited) procfs_.knows_threads = false;
}

io::Task<void> Device::mount(const Warn& warn) {
    CO_TRY(connection_.create_session());
    if (connection_.options.mount.io_uring) {
        if (const Result<void> opened = open_uring(); !opened) co_return without_io_uring(opened.error());
    }
    if (!placement_.is_inherited)
        CO_TRY(mount_fuse(placement_, connection_.options.mount, is_shared(), warn));
    CO_TRY(give_to_libfuse());
    CO_TRY(notifier_.start(connection_));
    CO_TRY(watch_.start(descriptor(), EPOLLIN));
    CO_TRY(answer_init());
    if (placement_.is_inherited) CO_TRY(co_await begin_inherited(warn));
    procfs_.device = placement_.id.device;
    if (uring_ && !connection_.handshake.uses_io_uring) {
        co_return without_io_uring(
            {Layer::system, EOPNOTSUPP,
             "that takes Linux 6.14, with Y in /sys/module/fuse/parameters/enable_uring"});
    }
    set_read_ahead(placement_.id.device, connection_.superblock.limits().has_data_servers
                                             ? striped_read_ahead_bytes
                                             : read_ahead_bytes);
    co_return {};
}

Result<void> Device::take_over(Takeover& takeover) {
    TRY(connection_.create_session());
    TRY(give_to_libfuse());
    TRY(notifier_.start(connection_));
    procfs_.device = placement_.id.device;
    if (placement_.is_inherited) abort_switch_ = AbortSwitch(placement_.point, placement_.id);
    return connection_.take_over(takeover);
}

Result<void> Device::begin_serving() {
    connection_.serve_backlog();
    return watch_.start(descriptor(), EPOLLIN);
}

ssize_t Device::read_request(const io::Buffer& buffer, size_t thread) const {
    const io::Bytes room = room_in(buffer);
    if (environment_.ledger == nullptr || connection_.handshake.can_resend)
        return read(descriptor(), room.data(), room.size());
    return read_recorded(descriptor(), room, *environment_.ledger, thread);
}

Result<void> Device::open_uring() {
    if (placement_.is_inherited) return Error(Layer::usage, EINVAL, "the daemon must make the mount itself");
    return uring_.emplace(environment_, placement_.point, std::bind_front(&Device::dispatch_pieces, this))
        .open();
}

// It takes /dev/fd/N for a device that is mounted already, and closes it with the session.
Result<void> Device::give_to_libfuse() {
    const io::Descriptor device = std::move(placement_.device);
    const int copy = fcntl(device.get(), F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return Error::from_errno("dup");
    if (uring_) {
        TRY(connection_.send_through(copy, [this, copy](std::span<const iovec> parts) {
            return uring_->reply(parts) ? 0 : writev(copy, parts.data(), static_cast<int>(parts.size()));
        }));
    } else if (fuse_session_mount(connection_.session(), ("/dev/fd/" + std::to_string(copy)).c_str()) != 0) {
        return Error(Layer::system, EINVAL, libfuse_complaint());
    }
    is_mounted_ = is_connected_ = true;
    return io::make_nonblocking(descriptor());
}

io::Task<void> Device::begin_inherited(const Warn& warn) {
    Result<void> settled;
    if (placement_.id.device == 0) {
        search_.emplace(environment_.loop, environment_.random.next());
        CO_ASSIGN(const std::optional<base::MountInfo> found, co_await search_->run());
        search_.reset();
        settled = settle_on(placement_, found, warn);
    }
    abort_switch_ = AbortSwitch(placement_.point, placement_.id);
    co_return settled;
}

// An inherited mount may have no path by which to probe it.
io::Task<void> Device::await_answer() {
    if (placement_.is_inherited) co_return {};
    auto probing = io::offload(environment_.loop, [this] { return probe(placement_.point); });
    co_return co_await probing;
}

// The kernel queues it as it mounts.
Result<void> Device::answer_init() {
    TRY_ASSIGN(incoming_, new_request_buffer());
    const ssize_t size = read_request(incoming_, 0);
    if (size < 0 && errno != EAGAIN) return Error::from_errno("cannot read from " + placement_.point);
    if (size < 0 || header_in(incoming_).opcode != FUSE_INIT) return served_before();
    dispatch(incoming_, static_cast<size_t>(size));
    return {};
}

bool Device::has_writers() const {
    return std::ranges::any_of(connection_.open_files,
                               [](const auto& item) { return item.second->file->mode().write; });
}

Result<io::Buffer> Device::new_request_buffer() {
    return environment_.buffers.acquire(largest_transfer + 2 * io::page_size);
}

bool Device::has_request_buffer() {
    if (!incoming_) incoming_ = new_request_buffer().value_or(io::Buffer());
    return static_cast<bool>(incoming_);
}

void Device::on_readable() {
    int large_writes = 0;
    for (int count = 0; count < requests_per_turn; ++count) {
        if (!has_request_buffer()) return; // requests in progress will give memory back
        const ssize_t size = read_request(incoming_, 0);
        if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT)) return;
        if (size <= 0) {
            watch_.stop();
            is_connected_ = false;
            on_unmounted();
            return;
        }
        large_writes = dispatch(incoming_, static_cast<size_t>(size)) ? large_writes + 1 : 0;
        if (large_writes == 2 && !connection_.workers.empty()) return reading_.spawn(read_side_by_side());
    }
}

// What comes over io_uring does not show on the device, and is served in the loop's next turn.
io::Task<void> Device::read_what_was_sent() {
    if (uring_) co_await io::Sleep(environment_.loop, look_for_requests_after);
    const uint64_t enough = requests_read_ + most_requests_unread;
    while (is_connected_ && !is_closing_ && requests_read_ < enough &&
           (is_reading_side_by_side() || is_ready(descriptor(), POLLIN)))
        co_await io::Sleep(environment_.loop, look_for_requests_after);
    co_return {};
}

bool Device::dispatch(io::Buffer& buffer, size_t size) {
    ++requests_read_;
    const bool is_large_write = header_in(buffer).opcode == FUSE_WRITE && size >= least_bulk;
    if (search_) search_->observe(room_in(buffer).first(size));
    const bool is_init = header_in(buffer).opcode == FUSE_INIT;
    connection_.dispatch(buffer, room_in(buffer).first(size));
    if (is_init && connection_.handshake.uses_io_uring) uring_->start(descriptor());
    return is_large_write;
}

// A WRITE's data is copied too, since it outlasts its reply and so its entry.
bool Device::dispatch_pieces(std::span<const io::ConstBytes> pieces, io::Slice reply_room) {
    if (!has_request_buffer()) return false;
    size_t size = 0;
    for (const io::ConstBytes piece : pieces) {
        io::copy_bytes(piece, room_in(incoming_).subspan(size).data());
        size += piece.size();
    }
    connection_.reply_room = reply_room;
    dispatch(incoming_, size);
    connection_.reply_room = {};
    return true;
}

// A WRITE's payload is copied by whoever reads the request. So while large ones queue up, every thread reads.
io::Task<void> Device::read_side_by_side() {
    watch_.change(0);
    Result<bool> goes_on = true;
    while (goes_on.value_or(false) && !is_closing_) goes_on = co_await read_one_each();
    watch_.change(EPOLLIN);
    co_return {};
}

// Appends and locks rely on the kernel's order, which its numbers for the requests restore. True if several
// were large WRITEs.
io::Task<bool> Device::read_one_each() {
    const auto workers = connection_.workers;
    std::vector<Reading> readings;
    while (readings.size() <= workers.size()) {
        CO_ASSIGN(io::Buffer buffer, new_request_buffer());
        readings.push_back({this, readings.size(), std::move(buffer)});
    }
    io::TaskGroup elsewhere(environment_.loop);
    Reading* next = readings.data();
    for (const auto& worker : workers) elsewhere.spawn(worker->call([reading = next++] { reading->run(); }));
    next->run();
    (void)co_await elsewhere.join();

    std::erase_if(readings, [](const Reading& reading) { return reading.size <= 0; });
    std::ranges::sort(readings, {}, [](const Reading& reading) { return header_in(reading.buffer).unique; });
    size_t large_writes = 0;
    for (Reading& reading : readings) {
        if (dispatch(reading.buffer, static_cast<size_t>(reading.size))) ++large_writes;
    }
    co_return large_writes > 1;
}

io::Task<void> Device::leave_mount_point() {
    if (!placement_.is_inherited) {
        auto unmounting = io::offload(environment_.loop,
                                      [this] { return unmount_if_idle(placement_.point, placement_.id); });
        const Result<void> unmounted = co_await unmounting;
        if (!unmounted && is_connected_ && !connection_.options.mount.auto_unmount)
            environment_.warn("not unmounted, so it will fail until it is: " + unmounted.error().message());
    }

    // Dropping pages hands over those that were changed through a mapping.
    std::vector<InodeRef> mappable;
    for (const auto& [key, handle] : connection_.open_files) {
        if (may_be_mapped_to_write(handle->file->inode())) mappable.push_back(handle->file->inode().ref());
    }
    is_collecting_pages_ = true;
    for (const InodeRef& inode : mappable) (void)co_await notifier_.collect_pages(*inode);
    is_collecting_pages_ = false;
    co_return {};
}

io::Task<void> Device::close() {
    if (is_connected_) CO_TRY(co_await leave_mount_point());
    const Result<void> stopped = co_await notifier_.stop();
    watch_.stop();
    is_closing_ = true;
    (void)co_await reading_.join();
    if (is_mounted_) {
        // Marked as ended, it does not complain of the replies that can no longer be delivered.
        fuse_session_exit(connection_.session());
        abort_switch_.pull();
        if (uring_) uring_->stop();
        (void)hang_up(descriptor());
    }
    if (uring_) (void)co_await uring_->await_helper();
    const Result<void> closed = co_await connection_.close();
    if (is_mounted_ && connection_.options.mount.auto_unmount) {
        auto detaching = io::offload(environment_.loop, [this] {
            detach_if_dead(placement_.point, placement_.id);
            return Result<void>();
        });
        (void)co_await detaching;
    }
    co_return stopped ? closed : stopped;
}

} // namespace nfsrdma::fuse
