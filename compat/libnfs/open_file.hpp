// An open file, and the order of its operations.
//
// libnfs sends everything down one connection, so its programs start a sync or a close with writes still in
// flight. Here pread and pwrite run side by side, and every other operation on a file takes a turn: it waits
// for the turns and the transfers that were started before it. Behind a turn that changes the data, so do
// they.
#pragma once

#include <nfsrdma/nfsrdma.h>

#include <coroutine>
#include <list>
#include <memory>
#include <mutex>

#include "compat/libnfs/types.hpp"

namespace nfsrdma::libnfs {

class Call;

// Held from its wait until it ends or is destroyed.
class Turn {
public:
    struct Wait {
        bool await_ready() const { return turn->try_to_begin(); }
        void await_suspend(std::coroutine_handle<>) const;
        void await_resume() const {}

        Turn* turn;
    };

    enum class Effect : uint8_t { none, changes_data };

    Turn(Call& call, nfsfh& file, Effect effect = Effect::none);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { end(); }

    Wait wait() { return {this}; }
    void end();

private:
    friend nfsfh;

    void join_queue();
    bool is_due() const;
    bool try_to_begin();

    Call& call_;
    nfsfh& file_;
    Effect effect_;
    std::unique_lock<std::mutex> lock_; // of a blocking call
    uint64_t serial_ = 0;               // transfers with a lower one come first
    size_t transfers_ahead_ = 0;
    bool is_queued_ = false;
    bool has_begun_ = false;
};

} // namespace nfsrdma::libnfs

// NOLINTNEXTLINE(readability-identifier-naming): libnfs names it.
struct nfsfh : std::enable_shared_from_this<nfsfh> {
    nfsfh(nfs_context& owner, bool is_appending) : context(owner), appends(is_appending) {}

    // Of an asynchronous pread or pwrite, which ends after its callback.
    uint64_t begin_transfer() {
        ++transfers_;
        return next_serial_++;
    }
    void end_transfer(uint64_t serial);
    void cancel_lock_waits() const;
    bool has_change_queued() const { return changes_queued_ > 0; }

    nfs_context& context;
    const bool appends;
    nfsrdma_file* handle = nullptr;                     // null again once it is closed
    uint64_t position = 0;                              // belongs to whoever has the turn
    std::list<const nfsrdma::libnfs::Call*> lock_waits; // the asynchronous ones

private:
    friend nfsrdma::libnfs::Turn;

    void advance();

    std::mutex blocking_turn_;
    std::list<nfsrdma::libnfs::Turn*> turns_;
    size_t transfers_ = 0;
    size_t changes_queued_ = 0;
    uint64_t next_serial_ = 0;
    bool is_advancing_ = false;
};
