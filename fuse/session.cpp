#include "fuse/session.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fuse.h>

#include <cstring>

#include "fuse/mount_point.hpp"
#include "fuse/operations.hpp"
#include "fuse/pipe.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

// Requests are read so that a WRITE's data, behind its headers, starts on a page.
constexpr size_t write_headers = 80;
constexpr size_t request_start = io::page_size - write_headers;
constexpr int above_every_socket = 512;
constexpr int requests_per_turn = 32;
constexpr unsigned background_requests = 128;
constexpr size_t transfers_read_ahead = 4;

// libfuse reports through one global function, with no argument of ours.
std::string& libfuse_complaint() {
    static std::string complaint;
    return complaint;
}

void keep_complaint(fuse_log_level /*level*/, const char* format, va_list arguments) {
    std::array<char, 512> text{};
    (void)vsnprintf(text.data(), text.size(), format, arguments);
    libfuse_complaint().assign(text.data(), strcspn(text.data(), "\n"));
}

// A source is data: no comma in it may start an option.
std::string escaped(const std::string& value) {
    std::string result;
    for (const char c : value) result += c == ',' || c == '\\' ? std::string{'\\', c} : std::string{c};
    return result;
}

std::string kernel_options(const Volume& volume, const std::string& source) {
    const MountOptions& options = volume.options;
    return fmt::format("-osubtype=nfsrdma-fuse,fsname={},{},{},{},{}{}{}", escaped(source),
                       volume.mount.options().read_only ? "ro" : "rw", options.suid ? "suid" : "nosuid",
                       options.devices ? "dev" : "nodev", options.exec ? "exec" : "noexec",
                       volume.is_shared ? ",allow_other" : "", options.auto_unmount ? ",auto_unmount" : "");
}

io::Bytes room_in(const io::Buffer& buffer) {
    return buffer.slice().bytes().subspan(request_start);
}

fuse_in_header header_in(const io::Buffer& buffer) {
    fuse_in_header header{};
    std::memcpy(&header, room_in(buffer).data(), sizeof header);
    return header;
}

ssize_t read_request(int device, const io::Buffer& buffer) {
    return read(device, room_in(buffer).data(), room_in(buffer).size());
}

struct Reading {
    int device;
    io::Buffer buffer;
    ssize_t size = 0;

    void run() { size = read_request(device, buffer); }
};

// Closes the device, which fails the mount and all its callers. Its number is kept for a broken pipe: replies
// then fail, and libfuse takes the mount to be gone, where it would otherwise detach it.
Result<void> hang_up(int device) {
    TRY_ASSIGN(const Pipe broken, Pipe::open());
    if (dup3(broken.writer.get(), device, O_CLOEXEC) < 0) return Error::from_errno("dup3");
    return {};
}

} // namespace

Session::Session(Volume& served)
    : Requests(served),
      watch_(served.environment.loop, io::Callback::to<&Session::on_readable>(this)),
      reading_(served.environment.loop) {}

Session::~Session() {
    if (session_ != nullptr) fuse_session_destroy(session_);
}

Result<void> Session::create(const std::string& source) {
    fuse_lowlevel_ops operations{};
    operations.init = [](void* self, fuse_conn_info* connection) {
        static_cast<Session*>(static_cast<Requests*>(self))->negotiate(*connection);
    };
    add_attribute_operations(operations);
    add_lookup_operations(operations);
    add_name_operations(operations);
    add_directory_operations(operations);
    add_opening_operations(operations);
    add_file_operations(operations);
    add_lock_operations(operations);
    // Left out, they are refused by the kernel, which then stops asking before each write.
    if (volume.backend().has_xattrs()) add_xattr_operations(operations);

    std::string program = "nfsrdma-fuse";
    std::string options = kernel_options(volume, source);
    std::array<char*, 3> words{program.data(), options.data(), nullptr};
    fuse_args arguments = FUSE_ARGS_INIT(2, words.data());
    fuse_set_log_func(keep_complaint);
    session_ = fuse_session_new(&arguments, &operations, sizeof operations, static_cast<Requests*>(this));
    fuse_opt_free_args(&arguments);
    if (session_ == nullptr) return Error(Layer::system, EINVAL, libfuse_complaint());
    return {};
}

// Never the write-back cache: with it the kernel ignores the server's sizes and times.
void Session::negotiate(fuse_conn_info& connection) {
    const MountOptions& options = volume.options;
    unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_ATOMIC_O_TRUNC |
                      FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_HANDLE_KILLPRIV;
    // The kernel would show a link's target to anyone who names it.
    if (!volume.is_shared) wanted |= FUSE_CAP_CACHE_SYMLINKS;
    // Not READDIRPLUS_AUTO, which takes details for one page of entries and leaves the rest to be looked up.
    if (options.readdirplus) wanted |= FUSE_CAP_READDIRPLUS;

    if (!options.local_range_locks) wanted |= FUSE_CAP_POSIX_LOCKS;
    if (!options.local_flocks) wanted |= FUSE_CAP_FLOCK_LOCKS;
    connection.want = wanted & connection.capable;
    connection.max_write = largest_transfer;
    connection.max_background = connection.congestion_threshold = background_requests;
    if ((connection.capable & FUSE_CAP_EXPIRE_ONLY) != 0) volume.notifier.note_can_expire_names();
}

io::Task<void> Session::mount(const std::string& source, const std::string& mountpoint, Sentinel& sentinel) {
    CO_TRY(create(source));
    if (fuse_session_mount(session_, mountpoint.c_str()) != 0) {
        const std::string cause = libfuse_complaint().empty() ? "fusermount3 refused" : libfuse_complaint();
        co_return Error(Layer::system, EPERM, "cannot mount on " + mountpoint + ": " + cause)
            .with_remedy("check that you may use /dev/fuse and write to that folder");
    }
    mountpoint_ = mountpoint;
    is_connected_ = true;
    const int fd = fuse_session_fd(session_);
    // A killed process lets go of its highest descriptors first. fusermount3 unmounts only if the device has
    // gone by the time that its own socket does, so the device gets a descriptor above that one.
    if (volume.options.auto_unmount)
        device_above_socket_ = io::Descriptor(fcntl(fd, F_DUPFD_CLOEXEC, above_every_socket));
    CO_TRY(io::make_nonblocking(fd));
    CO_TRY(watch_.start(fd, EPOLLIN));
    CO_TRY(volume.notifier.start(session_));
    const size_t read_ahead = transfers_read_ahead * volume.backend().limits().max_read;
    Result<dev_t> device;
    auto probing = io::offload(volume.environment.loop, [&]() -> Result<void> {
        device = device_at(mountpoint);
        TRY(device);
        sentinel.watch(*device);
        return probe(mountpoint, read_ahead);
    });
    const Result<void> probed = co_await probing;
    volume.device = device.value_or(0);
    co_return probed;
}

Result<io::Buffer> Session::new_request_buffer() {
    return volume.environment.buffers.acquire(largest_transfer + 2 * io::page_size);
}

void Session::on_readable() {
    int large_writes = 0;
    for (int count = 0; count < requests_per_turn; ++count) {
        if (!incoming) {
            auto fresh = new_request_buffer();
            if (!fresh) return; // requests in progress will give memory back
            incoming = std::move(*fresh);
        }
        const ssize_t size = read_request(fuse_session_fd(session_), incoming);
        if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT)) return;
        if (size <= 0) {
            watch_.stop();
            is_connected_ = false;
            on_unmounted();
            return;
        }
        large_writes = dispatch(static_cast<size_t>(size)) ? large_writes + 1 : 0;
        if (large_writes == 2 && !volume.copiers.lanes.empty()) return reading_.spawn(read_side_by_side());
    }
}

bool Session::dispatch(size_t size) {
    const fuse_in_header header = header_in(incoming);
    heading = {header.opcode, header.nodeid};
    const fuse_buf request{.size = size, .mem = room_in(incoming).data()};
    fuse_session_process_buf(session_, &request);
    return header.opcode == FUSE_WRITE && size >= least_bulk;
}

// A WRITE's payload is copied by whoever reads the request. So while large ones queue up, every thread reads.
io::Task<void> Session::read_side_by_side() {
    watch_.change(0);
    Result<bool> goes_on = true;
    while (goes_on.value_or(false) && !is_closing_) goes_on = co_await read_one_each();
    watch_.change(EPOLLIN);
    co_return {};
}

// Appends and locks rely on the kernel's order, which its numbers for the requests restore. True if several
// were large WRITEs.
io::Task<bool> Session::read_one_each() {
    const Lanes& lanes = volume.copiers.lanes;
    std::vector<Reading> readings;
    while (readings.size() <= lanes.size()) {
        CO_ASSIGN(io::Buffer buffer, new_request_buffer());
        readings.push_back({fuse_session_fd(session_), std::move(buffer)});
    }
    io::TaskGroup elsewhere(volume.environment.loop);
    Reading* next = readings.data();
    for (const auto& lane : lanes)
        elsewhere.spawn(volume.copiers.run(*lane, [reading = next++] { reading->run(); }));
    next->run();
    (void)co_await elsewhere.join();

    std::erase_if(readings, [](const Reading& reading) { return reading.size <= 0; });
    std::ranges::sort(readings, {}, [](const Reading& reading) { return header_in(reading.buffer).unique; });
    size_t large_writes = 0;
    for (Reading& reading : readings) {
        incoming = std::move(reading.buffer);
        if (dispatch(static_cast<size_t>(reading.size))) ++large_writes;
    }
    co_return large_writes > 1;
}

io::Task<void> Session::leave_mount_point() {
    auto unmounting = io::offload(volume.environment.loop, [this, device = volume.device] {
        return unmount_if_idle(mountpoint_, device);
    });
    const Result<void> unmounted = co_await unmounting;
    if (!unmounted && is_connected_)
        volume.environment.warn("not unmounted, so it will fail until it is: " + unmounted.error().message());

    // Dropping pages hands over those that were changed through a mapping.
    std::vector<NodeRef> mappable;
    for (const OpenHandle& handle : volume.open_files) {
        const OpenMode mode = handle.file->state().mode;
        if (mode.read && mode.write) mappable.push_back(handle.node);
    }
    is_collecting_pages_ = true;
    for (const NodeRef& node : mappable) (void)co_await volume.notifier.drop_pages(volume.nodes.id_of(*node));
    is_collecting_pages_ = false;
    co_return {};
}

io::Task<void> Session::close() {
    if (is_connected_) CO_TRY(co_await leave_mount_point());
    Result<void> outcome = co_await volume.notifier.stop();
    watch_.stop();
    is_closing_ = true;
    (void)co_await reading_.join();
    CO_TRY(co_await volume.copiers.stop());
    device_above_socket_ = {};
    if (!mountpoint_.empty()) {
        // Marked as ended, it does not complain of the replies that can no longer be delivered.
        fuse_session_exit(session_);
        if (hang_up(fuse_session_fd(session_))) fuse_session_unmount(session_);
    }
    CO_TRY(co_await drain());
    while (!volume.listings.empty()) io::take_front(volume.listings).held_for_kernel.reset();
    while (!volume.open_files.empty()) {
        const Result<void> closed = co_await close_file(volume, volume.open_files.front().held_for_kernel);
        if (outcome) outcome = closed;
    }
    volume.retries.let_go_of_files();
    (void)co_await volume.files().drain();
    co_return outcome;
}

} // namespace nfsrdma::fuse
