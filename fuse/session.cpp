#include "fuse/session.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fuse.h>
#include <sys/sysmacros.h>

#include <cstring>
#include <fstream>

#include "fuse/operations.hpp"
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

// Blocks until the loop has answered. INIT can only lower read-ahead; root can raise it here.
Result<void> probe(const std::string& mountpoint, size_t read_ahead) {
    struct stat status{};
    if (stat(mountpoint.c_str(), &status) != 0) return Error::from_errno("the new mount does not answer");
    std::ofstream(
        fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", major(status.st_dev), minor(status.st_dev)))
        << read_ahead / 1024;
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
                      FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_HANDLE_KILLPRIV |
                      FUSE_CAP_CACHE_SYMLINKS;
    // Not READDIRPLUS_AUTO, which takes details for one page of entries and leaves the rest to be looked up.
    if (options.readdirplus) wanted |= FUSE_CAP_READDIRPLUS;

    if (!options.local_range_locks) wanted |= FUSE_CAP_POSIX_LOCKS;
    if (!options.local_flocks) wanted |= FUSE_CAP_FLOCK_LOCKS;
    connection.want = wanted & connection.capable;
    connection.max_write = largest_transfer;
    connection.max_background = connection.congestion_threshold = background_requests;
    if ((connection.capable & FUSE_CAP_EXPIRE_ONLY) != 0) volume.notifier.note_can_expire_names();
}

io::Task<void> Session::mount(const std::string& source, const std::string& mountpoint) {
    CO_TRY(create(source));
    if (fuse_session_mount(session_, mountpoint.c_str()) != 0) {
        const std::string cause = libfuse_complaint().empty() ? "fusermount3 refused" : libfuse_complaint();
        co_return Error(Layer::system, EPERM, "cannot mount on " + mountpoint + ": " + cause)
            .with_remedy("check that you may use /dev/fuse and write to that folder");
    }
    is_mounted_ = true;
    const int fd = fuse_session_fd(session_);
    // A killed process lets go of its highest descriptors first. fusermount3 unmounts only if the device has
    // gone by the time that its own socket does, so the device gets a descriptor above that one.
    if (volume.options.auto_unmount)
        device_above_socket_ = io::Descriptor(fcntl(fd, F_DUPFD_CLOEXEC, above_every_socket));
    CO_TRY(io::make_nonblocking(fd));
    CO_TRY(watch_.start(fd, EPOLLIN));
    CO_TRY(volume.notifier.start(session_));
    const size_t read_ahead = transfers_read_ahead * volume.backend().limits().max_read;
    auto probing = io::offload(volume.environment.loop, [&] { return probe(mountpoint, read_ahead); });
    co_return co_await probing;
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

io::Task<void> Session::close() {
    Result<void> outcome = co_await volume.notifier.stop();
    watch_.stop();
    is_closing_ = true;
    (void)co_await reading_.join();
    CO_TRY(co_await volume.copiers.stop());
    device_above_socket_ = {};
    // Marked as ended, it does not complain of the replies that can no longer be delivered.
    if (is_mounted_) fuse_session_exit(session_);
    if (std::exchange(is_mounted_, false)) fuse_session_unmount(session_);
    CO_TRY(co_await drain());
    while (!volume.listings.empty()) io::take_front(volume.listings).held_for_kernel.reset();
    while (!volume.open_files.empty()) {
        const Result<void> closed = co_await close_file(volume, volume.open_files.front().held_for_kernel);
        if (outcome) outcome = closed;
    }
    co_return outcome;
}

} // namespace nfsrdma::fuse
