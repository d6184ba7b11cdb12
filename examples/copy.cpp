// copy URL FROM TO: copies a file of an export to a new one, with a coroutine for each block in flight.
#include <fcntl.h>
#include <nfsrdma/nfsrdma.hpp>

#include <cstdio>

namespace {

constexpr size_t depth = 4;
constexpr size_t block_size = 1 << 20;

// The least that a coroutine type can be: it starts at once, and frees itself at its end. Any other will do.
struct Detached {
    struct promise_type {
        Detached get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
    };
};

struct Job {
    // The first failure is the one to report, and it stops the other coroutines.
    void fail(const nfsrdma::Error& error) {
        if (outcome) outcome = error;
        stop.request_stop();
    }

    nfsrdma::File from;
    nfsrdma::File to;
    uint64_t next_offset = 0;
    size_t running = 0;
    std::stop_source stop;
    nfsrdma::Result<> outcome;
};

// A write from registered memory is stable once it completes.
Detached copy_blocks(Job& job, nfsrdma::Bytes block) {
    ++job.running;
    const std::stop_token stop = job.stop.get_token();
    for (size_t count = block.size(); count == block.size();) {
        const uint64_t offset = std::exchange(job.next_offset, job.next_offset + block.size());
        auto moved = co_await job.from.pread(block, offset).cancel_on(stop);
        if (moved && *moved > 0) moved = co_await job.to.pwrite(block.first(*moved), offset).cancel_on(stop);
        if (!moved) job.fail(moved.error());
        count = moved ? *moved : 0;
    }
    --job.running;
}

nfsrdma::Result<> copy(const nfsrdma::Client& client, const char* from_path, const char* to_path) {
    auto memory = client.alloc(depth * block_size);
    if (!memory) return memory.error();
    auto from = client.open(from_path, O_RDONLY).wait();
    if (!from) return from.error();
    auto to = client.open(to_path, O_WRONLY | O_CREAT | O_EXCL, 0644).wait();
    if (!to) return to.error();

    Job job{.from = std::move(*from), .to = std::move(*to)};
    for (size_t i = 0; i < depth; ++i) copy_blocks(job, {memory->data() + i * block_size, block_size});
    while (job.running > 0) (void)client.service();

    if (auto closed = job.to.close().wait(); !closed) job.fail(closed.error());
    if (!job.outcome) (void)client.unlink(to_path).wait();
    return job.outcome;
}

int complain(const nfsrdma::Error& error) {
    (void)std::fprintf(stderr, "copy: %s\n", error.message.c_str());
    return 1;
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 4) {
        (void)std::fputs("usage: copy nfs://SERVER/EXPORT FROM TO\n", stderr);
        return 2;
    }
    auto client = nfsrdma::Client::connect(argv[1]);
    if (!client) return complain(client.error());
    if (auto copied = copy(*client, argv[2], argv[3]); !copied) return complain(copied.error());
    if (auto ended = client->disconnect(); !ended) return complain(ended.error());
}
