#include "lib/pnfs/statistics.hpp"

namespace nfsrdma::pnfs {

nfs4::WireTime to_wire(io::Duration time) {
    using namespace std::chrono_literals;
    return {time / 1s, static_cast<uint32_t>(time % 1s / 1ns)};
}

void Meter::begin(io::TimePoint now, size_t asked) {
    if (counts_.calls_made++ == counts_.calls_ended) busy_since_ = now;
    counts_.bytes_asked += asked;
}

void Meter::end(io::TimePoint began, io::TimePoint now, size_t asked, size_t moved) {
    ++counts_.calls_ended;
    counts_.bytes_moved += moved;
    counts_.bytes_not_moved += asked - moved;
    busy_ += now - std::exchange(busy_since_, now);
    latencies_ += now - began;
}

FlexLatency Meter::totals() const {
    FlexLatency totals = counts_;
    totals.busy = to_wire(busy_);
    totals.sum_of_latencies = to_wire(latencies_);
    return totals;
}

} // namespace nfsrdma::pnfs
