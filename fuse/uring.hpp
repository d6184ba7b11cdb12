// FUSE over io_uring, from Linux 6.14. The kernel has a queue for each core, and puts each request into an
// entry that the daemon has registered there. The entry is taken until the reply, which goes back through it.
// FORGET, INTERRUPT and notifications still use /dev/fuse.
#pragma once

#include <liburing.h>

#include <deque>
#include <unordered_map>

#include "rpc/environment.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::fuse {

// All queues feed the one loop, in the order in which the kernel fills their entries.
class Uring final : io::Poller {
public:
    // A request as /dev/fuse would give it, in pieces, and the room for its reply. False for want of memory.
    using Dispatch = std::function<bool(std::span<const io::ConstBytes>, io::Slice)>;

    Uring(rpc::Environment& environment, std::string mount_point, Dispatch dispatch);
    ~Uring() override;

    // All that can fail comes before INIT. After that, the kernel holds every request back until start().
    Result<void> open();
    void start(int device);
    // False if its request did not come this way. Any thread may ask about a notification.
    bool reply(std::span<const iovec> parts);
    // Lets go of the device. Replies are dropped from here on.
    void stop();
    // After the connection has ended.
    io::TaskGroup::Join await_helper() { return nudging_.join(); }

private:
    // The kernel's fuse_uring_req_header.
    struct Headers {
        std::array<std::byte, 128> common; // fuse_in_header, and then fuse_out_header
        std::array<std::byte, 128> of_operation;
        uint64_t flags;
        uint64_t commit_id;
        uint32_t payload_size;
        std::array<uint32_t, 3> reserved;
    };
    struct Entry {
        uint16_t queue = 0;
        std::unique_ptr<io::Pages> payload;
        std::optional<io::Region> region; // of the payload, for as long as that may be resident
        Headers headers{};
        std::array<iovec, 2> vectors{};
        bool is_taken = false;
        bool was_used = false; // since the last trim
    };
    struct Queue {
        size_t entries = 0;
        size_t taken = 0;
        bool has_replied = false; // since the last tick
    };

    bool poll() override;
    void arm() override;
    void on_wakeup();
    Result<Entry*> add_entry(uint16_t queue);
    void issue(Entry& entry, uint32_t command);
    void submit();
    void deliver(Entry& entry);
    void note_failure(int code);
    void nudge_full_queues();
    void trim();

    rpc::Environment& environment_;
    const std::string mount_point_;
    const Dispatch dispatch_;
    io_uring ring_{};
    bool is_open_ = false;
    bool has_failed_ = false;
    int device_ = -1;
    std::vector<Queue> queues_;
    std::deque<Entry> entries_;
    std::unordered_map<uint64_t, Entry*> taken_; // by the request's number
    io::Descriptor wakeup_;
    io::Watch watch_;
    io::Work submission_{io::Callback::to<&Uring::submit>(this)};
    io::Timer nudge_timer_;
    io::Timer trim_timer_;
    io::TaskGroup nudging_;
};

} // namespace nfsrdma::fuse
