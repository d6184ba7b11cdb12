#include "tests/simulation/cluster/kernel/device.hpp"

#include <ranges>

#include "fuse/lost_requests.hpp"

namespace nfsrdma::simulation::cluster::kernel {

// As request_wait_answer(): a signal sends INTERRUPT, and only a fatal one withdraws a request, if the daemon
// has not read it. FLUSH is never withdrawn.
io::Task<Blob> Device::call(Thread& thread, fuse_opcode opcode, uint64_t node, Blob arguments) {
    std::optional<Result<Blob>> reply;
    send(&thread, opcode, node, arguments, [&](const Result<Blob>& given) {
        reply = given;
        thread.error_heard = given || thread.is_killed ? 0 : given.error().code();
    });
    const uint64_t unique = last_unique_;
    while (!reply && !thread.is_interrupted()) co_await changed_.wait();
    if (!reply && is_pending(unique)) {
        interrupted_.insert(unique);
    } else if (!reply) {
        interrupt(unique);
    }
    while (!reply && (opcode == FUSE_FLUSH || !thread.is_dying() || !is_pending(unique)))
        co_await changed_.wait();
    if (!reply) {
        world_.note("kernel: requests withdrawn", opcode);
        std::erase_if(pending_, [unique](const Pending& each) { return each.unique == unique; });
        unanswered_.erase(unique);
        reply = failure(EINTR);
    }
    co_await Pause(world_);
    co_return std::move(*reply);
}

void Device::send(const Thread* thread, fuse_opcode opcode, uint64_t node, const Blob& arguments,
                  Completion done) {
    const uint64_t unique = next_unique();
    world_.note("kernel: requests", opcode, thread != nullptr ? static_cast<uint64_t>(thread->id) : 0);
    unanswered_[unique] = [this, opcode, then = std::move(done)](const Result<Blob>& reply) {
        world_.note("kernel: replies", opcode, reply ? 0 : static_cast<uint64_t>(reply.error().code()));
        then(reply);
    };
    queue(thread, opcode, unique, node, arguments);
}

void Device::forget(uint64_t node, uint64_t lookups) {
    if (daemon) queue(nullptr, FUSE_FORGET, next_unique(), node, pack(lookups));
}

// The daemon may answer an INTERRUPT, whose number is odd, if it does not know the request.
void Device::take_reply(io::ConstBytes reply) {
    const auto header = unpack<fuse_out_header>(reply);
    if (header.unique % 2 == 1) return;
    const auto waiting = unanswered_.extract(header.unique & ~fuse::resent_bit);
    const auto read = processing_.extract(header.unique & ~fuse::resent_bit);
    require(!waiting.empty() && !read.empty() && header.len == reply.size() &&
                unpack<fuse_in_header>(read.mapped().bytes).unique == header.unique,
            "the daemon sent a reply that the kernel refuses");
    if (header.error != 0) {
        waiting.mapped()(failure(-header.error));
    } else {
        waiting.mapped()(Blob(reply.begin() + sizeof header, reply.end()));
    }
    changed_.notify_all();
}

void Device::queue(const Thread* thread, fuse_opcode opcode, uint64_t unique, uint64_t node,
                   const Blob& arguments) {
    fuse_in_header header{static_cast<uint32_t>(sizeof header + arguments.size()), opcode, unique, node};
    if (thread != nullptr) {
        header.uid = thread->user.uid;
        header.gid = thread->user.gid;
        header.pid = static_cast<uint32_t>(thread->id);
    }
    if (opcode == FUSE_INTERRUPT) world_.note("kernel: interrupts");
    pending_.insert(opcode == FUSE_INTERRUPT ? pending_.begin() : pending_.end(),
                    {unique, pack(header, arguments)});
    wake_daemon();
}

void Device::interrupt(uint64_t unique) {
    Read& read = processing_.at(unique);
    read.is_interrupted = true;
    const uint64_t as_sent = unpack<fuse_in_header>(read.bytes).unique;
    queue(nullptr, FUSE_INTERRUPT, as_sent | 1, 0, pack(as_sent));
}

void Device::wake_daemon() {
    if (!std::exchange(is_daemon_waking_, true))
        world_.after(world_.latency(), [this] { let_daemon_read(); });
}

void Device::lose_daemon() {
    has_daemon_ = false;
    std::erase_if(pending_, [](const Pending& each) { return each.unique % 2 == 1; });
    for (auto& [unique, request] : std::views::reverse(processing_)) {
        auto header = unpack<fuse_in_header>(request.bytes);
        world_.note("kernel: requests sent again", header.opcode);
        header.unique |= fuse::resent_bit;
        std::memcpy(request.bytes.data(), &header, sizeof header);
        pending_.push_front({unique, std::move(request.bytes)});
        if (request.is_interrupted) interrupted_.insert(unique);
    }
    processing_.clear();
}

void Device::resume() {
    has_daemon_ = true;
    wake_daemon();
}

bool Device::awaits_change() const {
    constexpr std::array changes{FUSE_WRITE, FUSE_SETATTR, FUSE_CREATE, FUSE_UNLINK, FUSE_RENAME, FUSE_LINK};
    return std::ranges::any_of(processing_, [&changes](const auto& item) {
        const Blob& request = item.second.bytes;
        const auto header = unpack<fuse_in_header>(request);
        return std::ranges::count(changes, static_cast<fuse_opcode>(header.opcode)) > 0 ||
               (header.opcode == FUSE_OPEN &&
                (unpack<fuse_open_in>(request, sizeof header).flags & O_TRUNC) != 0);
    });
}

bool Device::is_pending(uint64_t unique) const {
    return std::ranges::count(pending_, unique, &Pending::unique) > 0;
}

void Device::let_daemon_read() {
    while (has_daemon_ && !pending_.empty()) {
        const Pending request = std::move(pending_.front());
        pending_.pop_front();
        if (unanswered_.contains(request.unique)) processing_[request.unique] = {request.bytes};
        daemon(request.bytes);
        if (interrupted_.erase(request.unique) > 0 && unanswered_.contains(request.unique))
            interrupt(request.unique);
    }
    is_daemon_waking_ = false;
}

} // namespace nfsrdma::simulation::cluster::kernel
