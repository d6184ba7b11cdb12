#include "compat/libnfs/open_file.hpp"

#include "compat/libnfs/call.hpp"

void nfsfh::end_transfer(uint64_t serial) {
    --transfers_;
    for (nfsrdma::libnfs::Turn* turn : turns_) {
        if (serial < turn->serial_) --turn->transfers_ahead_;
    }
    advance();
}

// A loop, where each turn that ends at once would otherwise resume the next a level deeper.
void nfsfh::advance() {
    if (turns_.empty() || std::exchange(is_advancing_, true)) return;
    while (!turns_.empty() && !turns_.front()->call_.blocks() && !turns_.front()->has_begun_ &&
           turns_.front()->try_to_begin())
        turns_.front()->call_.resume();
    is_advancing_ = false;
}

void nfsfh::cancel_lock_waits() const {
    for (const nfsrdma::libnfs::Call* call : lock_waits) nfsrdma_cancel(context.client, call);
}

namespace nfsrdma::libnfs {

Turn::Turn(Call& call, nfsfh& file, Effect effect) : call_(call), file_(file), effect_(effect) {
    // From inside a callback a blocking call cannot wait for others, since that very one may be among them.
    const bool has_earlier = file.transfers_ > 0 || !file.turns_.empty();
    if (!call.blocks() || (has_earlier && !call.context.is_in_callback())) join_queue();
}

void Turn::join_queue() {
    serial_ = file_.next_serial_;
    transfers_ahead_ = file_.transfers_;
    file_.turns_.push_back(this);
    is_queued_ = true;
    if (effect_ == Effect::changes_data) ++file_.changes_queued_;
}

bool Turn::is_due() const {
    return file_.turns_.front() == this && transfers_ahead_ == 0;
}

bool Turn::try_to_begin() {
    if (!call_.blocks()) return has_begun_ = is_due();
    // The callbacks run here: a program may free what they need as soon as its close returns.
    while (is_queued_ && !is_due()) {
        if (nfsrdma_service(call_.client(), -1) <= 0) break;
    }
    lock_ = std::unique_lock(file_.blocking_turn_);
    return true;
}

void Turn::Wait::await_suspend(std::coroutine_handle<> /*coroutine*/) const {
    turn->call_.detach();
}

void Turn::end() {
    if (lock_) lock_.unlock();
    if (!std::exchange(is_queued_, false)) return;
    if (effect_ == Effect::changes_data) --file_.changes_queued_;
    file_.turns_.remove(this);
    file_.advance();
}

} // namespace nfsrdma::libnfs
