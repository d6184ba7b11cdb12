#include "rpc/trunking_detector.hpp"

#include <fmt/core.h>

namespace nfsrdma::rpc {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration first_verdicts_patience = 3s;
constexpr io::Duration first_check_patience = 10s;
constexpr io::Duration longest_check_patience = 10min;
constexpr io::Duration first_pause = 20ms;
constexpr io::Duration longest_pause = 1s;
constexpr io::Duration quarantine_time = 30s;

bool awaits_verdict(const Path& path) {
    return path.is_connected() && !path.is_trusted;
}

} // namespace

io::Task<void> TrunkingDetector::start() {
    if (!client_.has_several_paths()) co_return {};
    for (Path& path : client_.paths()) {
        if (path.is_trusted || &path.transport() == &client_.transport()) proven_.insert(&path);
        tasks_.spawn(watch(path));
    }
    const io::Loop& loop = tasks_.loop();
    const io::TimePoint until = loop.now() + first_verdicts_patience;
    while (!refusal_ && std::ranges::any_of(client_.paths(), awaits_verdict) && loop.now() < until)
        CO_TRY(co_await client_.paths_changed.wait_unless_cancelled(until));
    has_started_ = true;
    co_return refusal_ ? Result<void>(*refusal_) : Result<void>();
}

io::Task<void> TrunkingDetector::stop() {
    must_stop_ = true;
    for (io::Cancellation* limit : check_limits_) limit->cancel();
    for (Path& path : client_.paths()) {
        if (awaits_verdict(path)) path.disconnect(Error(Layer::transport, ESHUTDOWN));
    }
    client_.paths_changed.notify_all();
    co_return co_await tasks_.join();
}

io::Task<void> TrunkingDetector::watch(Path& path) {
    io::Duration pause = first_pause;
    io::Duration patience = first_check_patience;
    while (!must_stop_ && client_.check_open()) {
        if (!awaits_verdict(path)) {
            co_await client_.paths_changed.wait();
            pause = first_pause;
            continue;
        }
        const uint64_t connection = path.connections();
        io::Cancellation limit(tasks_.loop(), tasks_.loop().now() + patience);
        check_limits_.push_back(&limit);
        auto checking = check_(path).under(&limit);
        const Result<Verdict> checked = co_await checking;
        std::erase(check_limits_, &limit);
        if (must_stop_ || !path.is_connected() || path.connections() != connection) continue;
        const Verdict verdict = conclude(path, checked);
        if (verdict == Verdict::same_server) {
            refused_.erase(&path);
            proven_.insert(&path);
            client_.trust(path);
        } else if (verdict == Verdict::another_server) {
            refuse(path);
        } else if (limit.is_overdue()) {
            patience = std::min(patience * 2, longest_check_patience);
            path.disconnect(Error(Layer::transport, ETIMEDOUT, "it did not say which server it reaches"));
        } else {
            co_await client_.paths_changed.wait_at_most(pause);
            pause = std::min(pause * 2, longest_pause);
        }
    }
    co_return {};
}

// If the server itself has changed, or now refuses us, no path could ever pass again. So while none is
// usable, one that has passed before is taken as a lone path would be, and its calls find out the rest.
TrunkingDetector::Verdict TrunkingDetector::conclude(const Path& path, const Result<Verdict>& checked) const {
    const bool is_refusal = !checked &&
                            (checked.error().status() != 0 || checked.error().code() == EPROTONOSUPPORT) &&
                            checked.error().layer() != Layer::nfs;
    const Verdict verdict = checked.value_or(is_refusal ? Verdict::another_server : Verdict::not_yet_known);
    const bool is_last_resort = !client_.has_usable_path() && proven_.contains(&path);
    const bool has_answered =
        verdict == Verdict::another_server || (!checked && checked.error().layer() == Layer::nfs);
    return is_last_resort && has_answered ? Verdict::same_server : verdict;
}

void TrunkingDetector::refuse(Path& path) {
    const Error error(Layer::mount, EXDEV,
                      fmt::format("{} is not the same server as {}; take it out of remoteports", path.peer(),
                                  client_.transport().peer().to_string()));
    if (!has_started_) {
        refusal_ = error;
    } else if (refused_.insert(&path).second) {
        path.is_reported_down = true;
        client_.environment().warn(error.message());
    }
    path.quarantine(error, quarantine_time);
}

} // namespace nfsrdma::rpc
