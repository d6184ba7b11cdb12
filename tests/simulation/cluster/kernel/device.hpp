// The kernel's end of /dev/fuse: its queues, and how a caller waits for a reply (Linux's fs/fuse/dev.c).
#pragma once

#include <linux/fuse.h>

#include <cstring>
#include <deque>
#include <set>

#include "tests/simulation/cluster/thread.hpp"

namespace nfsrdma::simulation::cluster::kernel {

// Lays out a request's arguments: structures, names and data.
template <class... Parts>
Blob pack(const Parts&... parts) {
    Blob bytes;
    const auto add = [&bytes]<class Part>(const Part& part) {
        io::ConstBytes more;
        if constexpr (std::is_same_v<Part, std::string>) {
            more = std::as_bytes(std::span(part.c_str(), part.size() + 1));
        } else if constexpr (std::is_convertible_v<Part, io::ConstBytes>) {
            more = part;
        } else {
            more = std::as_bytes(std::span(&part, 1));
        }
        bytes.resize(bytes.size() + more.size());
        io::copy_bytes(more, bytes.data() + bytes.size() - more.size());
    };
    (add(parts), ...);
    return bytes;
}

template <class Part>
Part unpack(io::ConstBytes bytes, size_t offset = 0) {
    require(offset + sizeof(Part) <= bytes.size(), "a reply to the kernel is too short");
    Part part;
    std::memcpy(&part, bytes.data() + offset, sizeof part);
    return part;
}

class Device : io::NonMovable {
public:
    using Completion = std::function<void(const Result<Blob>&)>;

    Device(World& world, io::Condition& changed) : world_(world), changed_(changed) {}

    // As fuse_simple_request(). The caller wakes some time after the reply.
    io::Task<Blob> call(Thread& thread, fuse_opcode opcode, uint64_t node, Blob arguments);
    // As fuse_simple_background(): `done` runs within the daemon's reply. Without a thread it comes from
    // root.
    void send(const Thread* thread, fuse_opcode opcode, uint64_t node, const Blob& arguments,
              Completion done);
    void forget(uint64_t node, uint64_t lookups);

    void take_reply(io::ConstBytes reply);
    // The daemon has died. As NOTIFY_RESEND, this queues again what it had read, for one that resumes.
    void lose_daemon();
    void resume();
    // Whether the daemon has read a request that changes something, and has yet to answer.
    bool awaits_change() const;
    bool is_idle() const { return pending_.empty() && unanswered_.empty(); }

    std::function<void(io::ConstBytes request)> daemon;

private:
    struct Pending {
        uint64_t unique;
        Blob bytes;
    };

    uint64_t next_unique() { return last_unique_ += 2; }
    void queue(const Thread* thread, fuse_opcode opcode, uint64_t unique, uint64_t node,
               const Blob& arguments);
    bool is_pending(uint64_t unique) const;
    void interrupt(uint64_t unique);
    void wake_daemon();
    void let_daemon_read();

    World& world_;
    io::Condition& changed_;
    uint64_t last_unique_ = 0;
    std::deque<Pending> pending_;
    std::map<uint64_t, Completion> unanswered_;
    std::set<uint64_t> interrupted_; // while they were pending
    struct Read {
        Blob bytes;
        bool is_interrupted = false;
    };
    std::map<uint64_t, Read> processing_;
    bool is_daemon_waking_ = false;
    bool has_daemon_ = true;
};

} // namespace nfsrdma::simulation::cluster::kernel
