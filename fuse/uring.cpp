#include "fuse/uring.hpp"

#include <linux/fuse.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/xattr.h>

#include <cstring>

#include "lib/config/options.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

// FUSE_IO_URING_CMD_REGISTER and _COMMIT_AND_FETCH, and fuse_uring_cmd_req, which older headers lack.
constexpr uint32_t register_entry = 1;
constexpr uint32_t commit_and_fetch = 2;
struct CommandArguments {
    uint64_t flags = 0;
    uint64_t commit_id = 0;
    uint16_t queue = 0;
    std::array<uint16_t, 3> padding{};
};

// A request that waits for a lock keeps its entry, so each queue grows to have this many free.
constexpr size_t spare_entries = 16;
constexpr unsigned submission_slots = 64;
constexpr unsigned completion_slots = 512;
constexpr int completions_per_turn = 32;
constexpr std::chrono::milliseconds nudge_interval{100};
constexpr std::chrono::seconds trim_interval{5};

// The daemon answers this query at once.
void send_request_on(size_t core, const std::string& mount_point) {
    std::vector<cpu_set_t> cores(core / CPU_SETSIZE + 1);
    const size_t size = std::span(cores).size_bytes();
    CPU_SET_S(core, size, cores.data());
    if (sched_setaffinity(0, size, cores.data()) == 0)
        getxattr(mount_point.c_str(), "security.none", nullptr, 0);
}

// A control group could keep the daemon from a core that its callers use.
Result<void> check_may_run_anywhere(size_t possible_cores) {
    std::vector<cpu_set_t> own(possible_cores / CPU_SETSIZE + 1);
    std::vector<cpu_set_t> all(own.size());
    const size_t size = std::span(own).size_bytes();
    std::memset(all.data(), UINT8_MAX, size);
    if (sched_getaffinity(0, size, own.data()) != 0 || sched_setaffinity(0, size, all.data()) != 0 ||
        sched_getaffinity(0, size, all.data()) != 0 || sched_setaffinity(0, size, own.data()) != 0)
        return Error::from_errno("sched_setaffinity");
    if (CPU_COUNT_S(size, all.data()) < get_nprocs())
        return Error(Layer::usage, EPERM, "its daemon must be allowed to run on every core");
    return {};
}

} // namespace

Uring::Uring(rpc::Environment& environment, std::string mount_point, Dispatch dispatch)
    : environment_(environment),
      mount_point_(std::move(mount_point)),
      dispatch_(std::move(dispatch)),
      queues_(static_cast<size_t>(get_nprocs_conf())),
      watch_(environment.loop, io::Callback::to<&Uring::on_wakeup>(this)),
      nudge_timer_(environment.loop, io::Callback::to<&Uring::nudge_full_queues>(this)),
      trim_timer_(environment.loop, io::Callback::to<&Uring::trim>(this)),
      nudging_(environment.loop) {}

Uring::~Uring() {
    stop();
}

// With DEFER_TASKRUN the kernel touches an entry only within this thread's calls of io_uring_enter(2).
Result<void> Uring::open() {
    TRY(check_may_run_anywhere(queues_.size()));
    io_uring_params settings{.cq_entries = completion_slots,
                             .flags = IORING_SETUP_SQE128 | IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL |
                                      IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                      IORING_SETUP_TASKRUN_FLAG};
    if (const int code = -io_uring_queue_init_params(submission_slots, &ring_, &settings); code != 0)
        return Error::from_errno("io_uring_setup", code);
    is_open_ = true;
    TRY_ASSIGN(wakeup_, io::Descriptor::adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
    if (const int code = -io_uring_register_eventfd(&ring_, wakeup_.get()); code != 0)
        return Error::from_errno("io_uring_register", code);
    for (size_t index = 0; index < queues_.size() * spare_entries; ++index)
        TRY(add_entry(static_cast<uint16_t>(index / spare_entries)));
    return watch_.start(wakeup_.get(), EPOLLIN);
}

void Uring::start(int device) {
    device_ = device;
    for (Entry& entry : entries_) issue(entry, register_entry);
    environment_.loop.add(*this);
}

void Uring::stop() {
    if (!std::exchange(is_open_, false)) return;
    unlink();
    watch_.stop();
    nudge_timer_.stop();
    trim_timer_.stop();
    io_uring_submit(&ring_);
    io_uring_queue_exit(&ring_);
}

Result<Uring::Entry*> Uring::add_entry(uint16_t queue) {
    TRY_ASSIGN(std::unique_ptr<io::Pages> payload, io::Pages::allocate(largest_transfer));
    Entry& entry = entries_.emplace_back();
    entry.queue = queue;
    entry.payload = std::move(payload);
    entry.vectors = {
        {{&entry.headers, sizeof entry.headers}, {entry.payload->slice().data, largest_transfer}}};
    ++queues_[queue].entries;
    return &entry;
}

// A turn's commands leave together.
void Uring::issue(Entry& entry, uint32_t command) {
    if (io_uring_sq_space_left(&ring_) == 0) submit();
    io_uring_sqe* slot = io_uring_get_sqe(&ring_);
    if (slot == nullptr) return note_failure(EBUSY);
    io_uring_sqe head{};
    io_uring_prep_rw(IORING_OP_URING_CMD, &head, device_, entry.vectors.data(), 2, 0);
    head.cmd_op = command;
    io_uring_sqe_set_data(&head, &entry);
    const CommandArguments arguments{.commit_id = entry.headers.commit_id, .queue = entry.queue};
    // The ring's slots are twice the size of their struct, and the arguments reach past its end.
    std::array<std::byte, 2 * sizeof head> whole{};
    std::memcpy(whole.data(), &head, sizeof head);
    std::memcpy(&whole[offsetof(io_uring_sqe, cmd)], &arguments, sizeof arguments);
    std::memcpy(static_cast<void*>(slot), whole.data(), whole.size());
    environment_.loop.post_flush(submission_);
}

// What the kernel does not take now stays in the ring, for the next turn.
void Uring::submit() {
    if (!is_open_ || io_uring_sq_ready(&ring_) == 0) return;
    io_uring_submit_and_get_events(&ring_);
    if (io_uring_sq_ready(&ring_) > 0) environment_.loop.post_flush(submission_);
}

void Uring::arm() {
    io_uring_cq_eventfd_toggle(&ring_, true);
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Uring::on_wakeup() {
    eventfd_t count = 0;
    eventfd_read(wakeup_.get(), &count);
}

bool Uring::poll() {
    int count = 0;
    for (io_uring_cqe* event = nullptr;
         count < completions_per_turn && io_uring_peek_cqe(&ring_, &event) == 0; ++count) {
        io_uring_cq_eventfd_toggle(&ring_, false);
        Entry& entry = *static_cast<Entry*>(io_uring_cqe_get_data(event));
        const int code = -event->res;
        io_uring_cqe_seen(&ring_, event);
        if (code == 0) {
            deliver(entry);
        } else if (code != ENOTCONN && code != ECONNABORTED) {
            note_failure(code);
        }
    }
    return count > 0;
}

void Uring::deliver(Entry& entry) {
    Queue& queue = queues_[entry.queue];
    entry.is_taken = entry.was_used = true;
    if (++queue.taken >= spare_entries && !nudge_timer_.running()) nudge_timer_.start_after(nudge_interval);
    if (queue.entries < queue.taken + spare_entries) {
        if (const Result<Entry*> added = add_entry(entry.queue)) issue(**added, register_entry);
    }
    if (!entry.region) entry.region.emplace(entry.payload->slice().bytes());
    if (!trim_timer_.running()) trim_timer_.start_after(trim_interval);

    const Headers& headers = entry.headers;
    fuse_in_header header{};
    std::memcpy(&header, headers.common.data(), sizeof header);
    taken_[header.unique] = &entry;
    const std::array<io::ConstBytes, 3> pieces{
        std::span(headers.common).first(sizeof header),
        std::span(headers.of_operation).first(header.len - sizeof header - headers.payload_size),
        entry.region->bytes().first(headers.payload_size)};
    if (dispatch_(pieces, entry.region->slice())) return;
    fuse_out_header refusal{sizeof refusal, -ENOMEM, header.unique};
    const iovec whole{&refusal, sizeof refusal};
    reply({&whole, 1});
}

bool Uring::reply(std::span<const iovec> parts) {
    fuse_out_header header{};
    std::memcpy(&header, parts.front().iov_base, sizeof header);
    if (header.unique == 0) return false;
    const auto taken = taken_.extract(header.unique);
    if (!taken || !is_open_) return false;

    Entry& entry = *taken.mapped();
    std::memcpy(entry.headers.common.data(), &header, sizeof header);
    std::byte* next = entry.region->bytes().data();
    for (const iovec& part : parts.subspan(1)) {
        if (part.iov_base != next)
            io::copy_bytes({static_cast<std::byte*>(part.iov_base), part.iov_len}, next);
        next += part.iov_len;
    }
    entry.headers.payload_size = static_cast<uint32_t>(header.len - sizeof header);
    entry.is_taken = false;
    --queues_[entry.queue].taken;
    queues_[entry.queue].has_replied = true;
    issue(entry, commit_and_fetch);
    return true;
}

void Uring::note_failure(int code) {
    if (!std::exchange(has_failed_, true))
        environment_.warn(Error::from_errno("the kernel refuses a command on io_uring", code).message());
}

// A request that found no free entry is delivered only after a reply on its queue, and never to a new entry.
// Those that fill the queue may all be waiting for it, as for an unlock. So the daemon gives itself something
// to reply to.
void Uring::nudge_full_queues() {
    std::vector<size_t> cores;
    for (size_t core = 0; core < queues_.size(); ++core) {
        Queue& queue = queues_[core];
        if (queue.taken < spare_entries) continue;
        nudge_timer_.start_after(nudge_interval);
        if (!std::exchange(queue.has_replied, false)) cores.push_back(core);
    }
    if (cores.empty() || nudging_.running() > 0) return;
    nudging_.spawn(io::offload(environment_.loop, [this, cores] {
        for (const size_t core : cores) send_request_on(core, mount_point_);
        return Result<void>();
    }));
}

// The kernel takes no entry back, so idle ones give up their pages.
void Uring::trim() {
    submit();
    io_uring_cqe* event = nullptr;
    const bool is_quiet = io_uring_sq_ready(&ring_) == 0 && io_uring_peek_cqe(&ring_, &event) != 0;
    for (Entry& entry : entries_) {
        if (!entry.region) continue;
        if (!is_quiet || entry.is_taken || std::exchange(entry.was_used, false)) {
            trim_timer_.start_after(trim_interval);
            continue;
        }
        entry.region.reset();
        madvise(entry.payload->slice().data, largest_transfer, MADV_DONTNEED);
    }
}

} // namespace nfsrdma::fuse
