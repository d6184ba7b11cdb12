// What every layer of one client shares, on one thread.
#pragma once

#include <functional>
#include <string>

#include "rpc/io/buffer.hpp"
#include "rpc/io/loop.hpp"
#include "rpc/io/random.hpp"
#include "trace/tracer.hpp"

namespace nfsrdma::rpc {

class Ledger;

// It outlives everything that is given a reference to it.
struct Environment {
    explicit Environment(io::Loop& owner, size_t threads = 1)
        : loop(owner), tracer(threads), buffers(owner) {}
    // For the client's further threads, from 1.
    Environment(io::Loop& owner, const Environment& first, size_t thread)
        : loop(owner), tracer(first.tracer, thread), buffers(owner) {}

    io::Loop& loop;
    trace::Tracer tracer;
    io::BufferPool buffers;
    io::Random random;
    // Only on a mount's first thread, and only if another daemon can take the mount over.
    Ledger* ledger = nullptr;
    // From a successor's start until it has taken on the former daemon's state.
    bool awaits_takeover = false;
    // Signs of life from the server.
    uint64_t replies = 0;
    size_t connected_paths = 0;
    // What an administrator should hear of, such as an outage. By default nobody does.
    std::function<void(const std::string&)> warn = [](const std::string&) {};
};

} // namespace nfsrdma::rpc
