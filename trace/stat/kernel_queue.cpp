#include "trace/stat/kernel_queue.hpp"

#include <utility>

#include "lib/base/mount_record.hpp"
#include "trace/stat/target.hpp"

namespace nfsrdma::trace {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds shortest_interval = 1ms;
// One sample must not stand for all the time that this process was kept waiting.
constexpr std::chrono::nanoseconds longest_interval = 20ms;
// fusectl names a connection by the kernel's own form of its device number.
constexpr unsigned minor_bits = 20;

} // namespace

KernelQueue::KernelQueue(const Reader& client)
    : in_daemon_(client.rings().front().counters.requests_in_progress) {
    for (const base::MountInfo& mount : base::read_mountinfo()) {
        if (!base::may_be_own(mount) || !serves(client, mount)) continue;
        const std::string file = fmt::format("/sys/fs/fuse/connections/{}/waiting",
                                             major(mount.device) << minor_bits | minor(mount.device));
        if (access(file.c_str(), R_OK) == 0) file_ = file;
    }
}

void KernelQueue::sample() {
    const Time now = std::chrono::steady_clock::now();
    if (!is_visible() || now - sampled_ < shortest_interval) return;
    const auto interval =
        std::min<std::chrono::nanoseconds>(now - std::exchange(sampled_, now), longest_interval);
    std::ifstream file(file_);
    const uint64_t before = in_daemon_.get();
    uint64_t unfinished = 0;
    file >> unfinished;
    length_ = unfinished - std::min(unfinished, std::max(before, in_daemon_.get()));
    nanoseconds_ += length_ * static_cast<uint64_t>(interval.count());
}

} // namespace nfsrdma::trace
