#include "fuse/connection.hpp"

#include <linux/fuse.h>
#include <malloc.h>
#include <sys/uio.h>

#include <cstring>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr size_t read_buffer_bytes = size_t{64} << 20;
constexpr size_t forgets_per_trim = 10'000;
// FUSE_TMPFILE, from Linux 6.1. It is laid out as a CREATE.
constexpr uint32_t unnamed_create = 51;

bool has_one_identity(const Options& options) {
    return options.uid || options.gid;
}

void keep_complaint(fuse_log_level /*level*/, const char* format, va_list arguments) {
    std::array<char, 512> text{};
    (void)vsnprintf(text.data(), text.size(), format, arguments);
    libfuse_complaint().assign(text.data(), strcspn(text.data(), "\n"));
}

} // namespace

bool serves_all_users(const Options& options) {
    return options.mount.allow_other.value_or(geteuid() == 0 && !has_one_identity(options));
}

std::string& libfuse_complaint() {
    static std::string complaint;
    return complaint;
}

Connection::Connection(vfs::Superblock& served, const Options& asked, rpc::SharedCredential own,
                       vfs::KernelCache& kernel, Processes& callers)
    : superblock(served),
      options(asked),
      processes(callers),
      nodes(served),
      credentials(served.loop(), callers, std::move(own), has_one_identity(asked) || asked.is_anonymous()),
      retries(served),
      read_budget(served.loop(), read_buffer_bytes),
      closed_a_file(served.loop()),
      send_([this](std::span<const iovec> parts) {
          return writev(fuse_session_fd(session_), parts.data(), static_cast<int>(parts.size()));
      }),
      request_ended_(served.loop()),
      watch_timer_(served.loop(), io::Callback::to<&Connection::release_killed_callers>(this)),
      trim_timer_(served.loop(), io::Callback::to<&Connection::return_memory>(this)) {
    const MountOptions& mount = options.mount;
    superblock.attach_kernel(kernel, {.files = mount.file_attributes,
                                      .directories = mount.directory_attributes,
                                      .names = mount.lookup_cache,
                                      .close_to_open = mount.close_to_open,
                                      .lists_details = mount.readdirplus,
                                      .is_shared = serves_all_users(options)});
    checks_ways = superblock.policy().is_shared;
}

Connection::~Connection() {
    superblock.detach_kernel();
    if (session_ != nullptr) fuse_session_destroy(session_);
}

Result<void> Connection::create_session() {
    fuse_lowlevel_ops operations{};
    add_attribute_operations(operations);
    add_lookup_operations(operations);
    add_name_operations(operations);
    add_directory_operations(operations);
    add_opening_operations(operations);
    add_file_operations(operations);
    add_lock_operations(operations);
    add_xattr_operations(operations);

    std::string program = "nfsrdma-fuse";
    std::array<char*, 2> words{program.data(), nullptr};
    fuse_args arguments = FUSE_ARGS_INIT(1, words.data());
    fuse_set_log_func(keep_complaint);
    session_ = fuse_session_new(&arguments, &operations, sizeof operations, this);
    fuse_opt_free_args(&arguments);
    if (session_ == nullptr) return Error(Layer::system, EINVAL, libfuse_complaint());
    return {};
}

Result<void> Connection::send_through([[maybe_unused]] int descriptor, Send send) {
    send_ = std::move(send);
#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 14)
    return Error(Layer::usage, EOPNOTSUPP, "io_uring takes libfuse 3.14; leave that option out");
#else
    const auto write = [](int /*descriptor*/, iovec* parts, int count, void* self) {
        return static_cast<Connection*>(self)->send_({parts, static_cast<size_t>(count)});
    };
    // libfuse insists on a way to read, though it is handed each request.
    const fuse_custom_io io{.writev = write, .read = [](int, void*, size_t, void*) { return ssize_t{0}; }};
    if (fuse_session_custom_io(session_, &io, descriptor) != 0)
        return Error(Layer::system, EINVAL, libfuse_complaint());
    return {};
#endif
}

// libfuse takes no other request until it has seen this one. Its own answer goes to a number that the kernel
// does not know, and is dropped.
void Connection::shake_hands(io::Bytes request) {
    fuse_in_header header = header_of(request);
    accept_offer(request.subspan(sizeof header));
    struct {
        fuse_out_header header;
        fuse_init_out body;
    } reply{{sizeof reply, 0, header.unique}, handshake.answer};
    const iovec whole{&reply, sizeof reply};
    send_({&whole, 1});
    header.unique = UINT64_MAX;
    std::memcpy(request.data(), &header, sizeof header);
}

void Connection::accept_offer(io::ConstBytes offer) {
    handshake = Handshake(offer, options.mount);
    offer_.assign(reinterpret_cast<const char*>(offer.data()), offer.size());
    update_ledger();
}

void Connection::set_synchronous(bool is_synchronous) {
    superblock.is_synchronous = is_synchronous;
    update_ledger();
}

void Connection::update_ledger() {
    if (rpc::Ledger* ledger = superblock.environment.ledger)
        record_.store(*ledger,
                      stored::Connection{{offer_}, {superblock.root().handle}, superblock.is_synchronous});
}

stored::Record Connection::record_unanswered(io::ConstBytes request) const {
    stored::Record record;
    if (superblock.environment.ledger == nullptr || handshake.can_resend) return record;
    stored::Unanswered kept;
    io::copy_bytes(request.first(std::min(request.size(), kept.start.size())), kept.start.data());
    record.store(*superblock.environment.ledger, kept);
    return record;
}

void Connection::dispatch(io::Buffer& buffer, io::Bytes request) {
    const fuse_in_header header = header_of(request);
    if (backlog_.takes(header.opcode)) {
        backlog_.add(request, record_unanswered(request));
        if (header.opcode != FUSE_INTERRUPT) return;
    }
    serve(buffer, request);
}

void Connection::serve_copy(io::ConstBytes request) {
    if (Result<io::Buffer> buffer = superblock.environment.buffers.acquire(request.size())) {
        const io::Bytes room = buffer->first(request.size()).bytes();
        io::copy_bytes(request, room.data());
        return serve(*buffer, room);
    }
    fuse_out_header refusal{sizeof refusal, -ENOMEM, header_of(request).unique};
    const iovec whole{&refusal, sizeof refusal};
    send_({&whole, 1});
}

void Connection::serve(io::Buffer& buffer, io::Bytes request) {
    fuse_in_header header = header_of(request);
    // libfuse may answer it with ENOSYS, after which the kernel would not let us check another caller's path.
    if (header.opcode == unnamed_create) {
        header.opcode = FUSE_CREATE;
        std::memcpy(request.data(), &header, sizeof header);
    }
    // A former daemon may have opened something for this very request, and died before it could say so.
    if ((header.unique & resent_bit) != 0) superblock.background.spawn(release(header.unique & ~resent_bit));
    heading = {header.opcode, header.nodeid, header.unique};
    whole_request = request;
    incoming = &buffer;
    if (header.opcode == FUSE_INIT) shake_hands(request);
    const fuse_buf whole{.size = request.size(), .mem = request.data()};
    fuse_session_process_buf(session_, &whole);
}

io::Task<void> Connection::close() {
    superblock.prefetching.cancel();
    for (Request& request : active_) request.abandon();
    while (!active_.empty()) co_await request_ended_.wait();
    listings.clear();
    Result<void> outcome;
    while (!open_files.empty()) {
        const Result<void> closed = co_await close_file(*this, open_files.begin()->second);
        if (outcome) outcome = closed;
    }
    retries.let_go_of_files();
    (void)co_await superblock.drain();
    co_return outcome;
}

// Its caller would otherwise wait in the kernel, uninterruptibly, for as long as the server is away.
void Connection::release_killed_callers() {
    for (Request& request : active_) request.check_caller();
}

Worker* Connection::next_worker() {
    worker_turn_ = (worker_turn_ + 1) % (workers.size() + 1);
    return worker_turn_ < workers.size() ? workers[worker_turn_].get() : nullptr;
}

void Connection::forget(fuse_ino_t id, uint64_t lookups) {
    nodes.forget(id, lookups);
    if (++forgotten_ == forgets_per_trim) trim_timer_.start_after(std::chrono::seconds(1));
}

// The allocator would keep a million forgotten inodes' memory for good.
void Connection::return_memory() {
    forgotten_ = 0;
    malloc_trim(0);
    if (superblock.environment.ledger != nullptr) superblock.environment.ledger->trim();
}

} // namespace nfsrdma::fuse
