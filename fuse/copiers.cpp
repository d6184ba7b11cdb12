#include "fuse/copiers.hpp"

namespace nfsrdma::fuse {
namespace {

io::Task<void> call(const std::function<void()>& function) {
    function();
    co_return {};
}

} // namespace

Lane* Copiers::next() {
    turn_ = (turn_ + 1) % (lanes.size() + 1);
    return turn_ < lanes.size() ? lanes[turn_].get() : nullptr;
}

io::Task<void> Copiers::run(Lane& lane, std::function<void()> copy) {
    if (device_.would_wait(1)) co_return co_await call(copy);
    const auto share = co_await device_.acquire();
    auto copying = lane.run(call(copy));
    co_return co_await copying;
}

io::Task<void> Copiers::stop() {
    stopped_ = co_await device_.acquire(io::Semaphore::everything);
    co_return {};
}

} // namespace nfsrdma::fuse
