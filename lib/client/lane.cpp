#include "lib/client/lane.hpp"

#include <fmt/core.h>

namespace nfsrdma {

// Hangs from a region of home's as a device's registration would, and so learns of its end. The lane may
// unpin the memory a little after it is unmapped, which is safe since nothing finds a registration by its
// address.
class Lane::Loan final : public io::Registration, public io::ListHook<Lane> {
public:
    Loan(Lane& lane, io::Bytes bytes)
        : Registration(&lane), lane_(lane), twin_(std::make_unique<Twin>(bytes)) {}
    ~Loan() override { lane_.engine_->loop().post_from_any_thread(twin_.release()->end); }

    io::Region& region() const { return twin_->region; }

private:
    struct Twin {
        explicit Twin(io::Bytes bytes) : region(bytes) {}
        void destroy() { delete this; }

        io::Region region;
        io::Work end{io::Callback::to<&Twin::destroy>(this)};
    };

    Lane& lane_;
    std::unique_ptr<Twin> twin_;
};

Lane::Lane(rpc::Environment& home, size_t number, std::unique_ptr<Engine> engine)
    : home_(home),
      number_(number),
      engine_(std::move(engine)),
      environment_(engine_->loop(), home, number),
      cancellations_(engine_->loop(), io::Callback::to<&Lane::heed_cancellations>(this)),
      has_warnings_(home.loop, io::Callback::to<&Lane::tell_warnings>(this)) {
    environment_.warn = [this](const std::string& line) { queue_warning(line); };
}

Result<std::unique_ptr<Lane>> Lane::start(rpc::Environment& home, size_t number) {
    TRY_ASSIGN(auto engine, Engine::create());
    std::unique_ptr<Lane> lane(new Lane(home, number, std::move(engine)));
    TRY(lane->engine_->start_keeper("nfsrdma-data"));
    return lane;
}

Lane::~Lane() {
    engine_->stop_keeper();
    loans_.clear_and_dispose(std::default_delete<Loan>());
    engine_->loop().take_foreign_work();
    engine_->loop().settle();
    home_.loop.take_foreign_work();
}

Result<Lanes> start_lanes(rpc::Environment& home, size_t threads) {
    Lanes lanes;
    for (size_t number = 1; number < threads; ++number) {
        TRY_ASSIGN(lanes.emplace_back(), Lane::start(home, number));
    }
    return lanes;
}

io::Slice Lane::lend(const io::Slice& slice) {
    if (slice.region == nullptr) return slice;
    auto* loan = static_cast<Loan*>(slice.region->registration_in(this));
    if (loan == nullptr) {
        loan = new Loan(*this, slice.region->bytes());
        slice.region->adopt(*loan);
        loans_.push_back(*loan);
    }
    return {slice.data, slice.size, &loan->region()};
}

Lane::Visit::Visit(Lane& lane, io::Cancellation* callers)
    : lane_(lane), callers_(callers), own_(lane.engine_->loop(), io::never) {
    if (lane_.tasks_running_++ == 0) lane_.engine_->summon_keeper(true);
}

Lane::Visit::~Visit() {
    if (--lane_.tasks_running_ == 0) lane_.engine_->summon_keeper(false);
}

void Lane::send(Visit& visit) {
    if (visit.callers_ != nullptr) {
        visit.callers_->watch(visit.watcher_);
        if (visit.callers_->is_requested()) visit.pass_on_cancellation();
    }
    engine_->loop().post_from_any_thread(visit.arrival_);
}

void Lane::Visit::arrive() {
    lane_.visits_.push_back(*this);
    heed_cancellation();
    start(own_);
}

void Lane::Visit::go_home() {
    unlink();
    lane_.home_.loop.post_from_any_thread(homecoming);
}

// The visit may end at any moment, so nothing that is posted to the lane may point at it.
void Lane::Visit::pass_on_cancellation() {
    if (callers_->reason().code() == ECANCELED) is_cancelled_ = true;
    if (callers_->is_overdue()) is_overdue_ = true;
    lane_.cancellations_.raise();
}

void Lane::Visit::heed_cancellation() {
    const bool is_overdue = is_overdue_;
    if (is_cancelled_) own_.cancel();
    if (is_overdue && !own_.is_overdue()) own_.expire();
}

void Lane::heed_cancellations() {
    for (Visit& visit : visits_) visit.heed_cancellation();
}

void Lane::queue_warning(const std::string& line) {
    const std::lock_guard lock(warnings_mutex_);
    warnings_.push_back(fmt::format("thread {}: {}", number_, line));
    has_warnings_.raise();
}

void Lane::tell_warnings() {
    std::unique_lock lock(warnings_mutex_);
    const std::vector<std::string> lines = std::exchange(warnings_, {});
    lock.unlock();
    for (const std::string& line : lines) home_.warn(line);
}

} // namespace nfsrdma
