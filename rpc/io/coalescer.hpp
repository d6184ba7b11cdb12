// Has a busy socket read on a timer and not at each arrival, so that several replies share a wake-up, a read
// and the write of the calls that follow them. Adapters moderate their interrupts in the same way.
#pragma once

#include "rpc/io/stream.hpp"

namespace nfsrdma::io {

// It acts only while many calls are unanswered, and adapts so that a read takes at most a third of them.
// The server so keeps most of its queue.
class Coalescer : NonMovable {
public:
    // What one reading of the socket found.
    struct Yield {
        size_t unanswered; // before it
        size_t answered;
        uint64_t bytes;
    };

    // A reply waits for at most `longest`, and with 0 never. `read` must lead to note().
    Coalescer(Loop& loop, Stream& stream, Duration longest, Callback read)
        : stream_(stream),
          longest_(longest),
          read_(read),
          watch_(loop, Callback::to<&Coalescer::on_tick>(this)) {}

    void note(const Yield& yield);
    void stop();

private:
    bool is_active() const { return interval_ > Duration(); }
    void start();
    void set_interval(Duration interval);
    void on_tick();

    Stream& stream_;
    const Duration longest_;
    Callback read_;
    Descriptor timer_;
    Watch watch_;
    Duration interval_{};
    unsigned streak_ = 0; // of readings that speak for starting, or for stopping
};

} // namespace nfsrdma::io
