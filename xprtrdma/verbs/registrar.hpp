// A thread that registers and deregisters one connection's memory, in order.
#pragma once

#include <infiniband/verbs.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "rpc/io/loop.hpp"
#include "xprtrdma/provider.hpp"

namespace nfsrdma::rdma::verbs {

// Every job comes back from take_finished(), after stop() at the latest.
class Registrar : io::NonMovable {
public:
    struct Job {
        Key* key = nullptr; // never touched here
        io::Bytes memory;
        const io::DmaBuf* dma_buf = nullptr;
        size_t charge = 0; // against the limit on locked memory
        unsigned access = 0;
        bool is_deregistration = false;
        ibv_mr* region = nullptr; // set while the memory is registered
    };

    Registrar(io::Loop& loop, ibv_pd* pd) : loop_(loop), pd_(pd) {}
    ~Registrar() { stop(); }

    void submit(const Job& job);
    // As it is, done or not.
    void hand_back(const Job& job);
    // Hands the key's job back undone, or waits for it if it is in progress.
    void withdraw(const Key& key);
    std::optional<Job> take_finished();
    // Waits for the job in progress, and leaves the others undone.
    void stop();

private:
    void work();
    std::optional<Job> await_job();

    io::Loop& loop_;
    ibv_pd* pd_;
    std::mutex mutex_;
    std::condition_variable has_job_;
    std::condition_variable has_ended_job_;
    std::deque<Job> waiting_;
    const Key* in_progress_ = nullptr;
    std::deque<Job> finished_;
    std::atomic<bool> has_finished_ = false; // so that polling takes no lock
    bool must_stop_ = false;
    std::thread thread_;
};

} // namespace nfsrdma::rdma::verbs
