#include "fuse/stale_retries.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::chrono::seconds lifetime_for_open{10};
// Nothing shows when the retry of any other call is over.
constexpr std::chrono::seconds lifetime_for_others{1};
constexpr std::chrono::milliseconds expiry_interval{250};

} // namespace

StaleRetries::StaleRetries(io::Loop& loop, SillyRenames& renames)
    : loop_(loop), renames_(renames), timer_(loop, io::Callback::to<&StaleRetries::expire>(this)) {}

void StaleRetries::begin(pid_t thread, const NodeRef& node, bool may_be_open) {
    retries_[thread] = {loop_.now() + (may_be_open ? lifetime_for_open : lifetime_for_others), node, nullptr};
    if (!timer_.running()) timer_.start_after(expiry_interval);
}

void StaleRetries::note_found(pid_t thread, const NodeRef& node) {
    const auto found = retries_.find(thread);
    if (found == retries_.end()) return;
    found->second.node = node;
    found->second.hold = node->is_directory() ? nullptr : renames_.hold(node->handle);
}

// All callers from outside the daemon's pid namespace are thread 0, so their walks cannot be told apart.
std::optional<StaleRetries::Retry> StaleRetries::arrive(pid_t thread, const Node& node) {
    auto ended = retries_.extract(thread);
    if (!ended || (thread != 0 && ended.mapped().node.lock().get() != &node)) return std::nullopt;
    return std::move(ended.mapped());
}

void StaleRetries::let_go_of_files() {
    for (auto& [thread, retry] : retries_) retry.hold.reset();
}

void StaleRetries::expire() {
    std::erase_if(retries_, [now = loop_.now()](const auto& item) { return item.second.expiry <= now; });
    if (!retries_.empty()) timer_.start_after(expiry_interval);
}

} // namespace nfsrdma::fuse
