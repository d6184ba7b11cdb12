#include "lib/io/worker.hpp"

#include <fmt/core.h>

namespace nfsrdma {

// Hangs from a region of home's as a device's registration would, and so learns of its end. The worker may
// unpin the memory a little after it is unmapped, which is safe since nothing finds a registration by its
// address.
class Worker::RegionLoan final : public io::Registration, public io::ListHook<Worker> {
public:
    RegionLoan(Worker& worker, const io::Region& original)
        : Registration(&worker), worker_(worker), lent_(std::make_unique<WorkersRegion>(original)) {}
    ~RegionLoan() override { worker_.shared_loop_->loop().post_from_any_thread(lent_.release()->end); }

    io::Region& region() const { return lent_->region; }

private:
    struct WorkersRegion {
        explicit WorkersRegion(const io::Region& original)
            : region(original.bytes(), original.provenance()) {}
        void destroy() { delete this; }

        io::Region region;
        io::Work end{io::Callback::to<&WorkersRegion::destroy>(this)};
    };

    Worker& worker_;
    std::unique_ptr<WorkersRegion> lent_;
};

Worker::Worker(rpc::Environment& home, size_t number, std::unique_ptr<SharedLoop> shared_loop)
    : home_(home),
      number_(number),
      shared_loop_(std::move(shared_loop)),
      environment_(shared_loop_->loop(), home, number),
      cancellations_(shared_loop_->loop(), io::Callback::to<&Worker::heed_cancellations>(this)),
      has_warnings_(home.loop, io::Callback::to<&Worker::tell_warnings>(this)) {
    environment_.warn = [this](const std::string& line) { queue_warning(line); };
}

Result<std::unique_ptr<Worker>> Worker::start(rpc::Environment& home, size_t number) {
    TRY_ASSIGN(auto shared_loop, SharedLoop::create());
    std::unique_ptr<Worker> worker(new Worker(home, number, std::move(shared_loop)));
    TRY(worker->shared_loop_->start_progress_thread("nfsrdma-data"));
    return worker;
}

Worker::~Worker() {
    shared_loop_->stop_progress_thread();
    loans_.clear_and_dispose(std::default_delete<RegionLoan>());
    shared_loop_->loop().take_foreign_work();
    shared_loop_->loop().settle();
    home_.loop.take_foreign_work();
}

Result<Workers> start_workers(rpc::Environment& home, size_t threads) {
    Workers workers;
    for (size_t number = 1; number < threads; ++number) {
        TRY_ASSIGN(workers.emplace_back(), Worker::start(home, number));
    }
    return workers;
}

io::Slice Worker::lend(const io::Slice& slice) {
    if (slice.region == nullptr) return slice;
    auto* loan = static_cast<RegionLoan*>(slice.region->registration_in(this));
    if (loan == nullptr) {
        loan = new RegionLoan(*this, *slice.region);
        slice.region->adopt(*loan);
        loans_.push_back(*loan);
    }
    return {slice.data, slice.size, &loan->region()};
}

io::Payload Worker::lend(const io::Payload& memory, std::vector<io::Slice>& slices) {
    memory.for_each([&](const io::Slice& slice) { slices.push_back(lend(slice)); });
    return slices.size() == 1 ? io::Payload(slices.front()) : io::Payload(slices);
}

Worker::Visit::Visit(Worker& worker, io::Cancellation* callers)
    : worker_(worker), callers_(callers), own_(worker.shared_loop_->loop(), io::never) {
    if (worker_.tasks_running_++ == 0) worker_.shared_loop_->summon_progress_thread(true);
}

Worker::Visit::~Visit() {
    if (--worker_.tasks_running_ == 0) worker_.shared_loop_->summon_progress_thread(false);
}

io::Task<void> Worker::as_task(std::function<void()> function) {
    function();
    co_return {};
}

void Worker::send(Visit& visit) {
    if (visit.callers_ != nullptr) {
        visit.callers_->watch(visit.watcher_);
        if (visit.callers_->is_requested()) visit.pass_on_cancellation();
    }
    shared_loop_->loop().post_from_any_thread(visit.arrival_);
}

void Worker::Visit::arrive() {
    worker_.visits_.push_back(*this);
    heed_cancellation();
    start(own_);
}

void Worker::Visit::go_home() {
    unlink();
    worker_.home_.loop.post_from_any_thread(homecoming);
}

// The visit may end at any moment, so nothing that is posted to the worker may point at it.
void Worker::Visit::pass_on_cancellation() {
    if (callers_->reason().code() == ECANCELED) is_cancelled_ = true;
    if (callers_->is_overdue()) is_overdue_ = true;
    worker_.cancellations_.raise();
}

void Worker::Visit::heed_cancellation() {
    const bool is_overdue = is_overdue_;
    if (is_cancelled_) own_.cancel();
    if (is_overdue && !own_.is_overdue()) own_.expire();
}

void Worker::heed_cancellations() {
    for (Visit& visit : visits_) visit.heed_cancellation();
}

void Worker::queue_warning(const std::string& line) {
    const std::lock_guard lock(warnings_mutex_);
    warnings_.push_back(fmt::format("thread {}: {}", number_, line));
    has_warnings_.raise();
}

void Worker::tell_warnings() {
    std::unique_lock lock(warnings_mutex_);
    const std::vector<std::string> lines = std::exchange(warnings_, {});
    lock.unlock();
    for (const std::string& line : lines) home_.warn(line);
}

} // namespace nfsrdma
