#include "tests/relay/statistics.hpp"

#include <fmt/core.h>

namespace nfsrdma::relay {
namespace {

std::string json_of(const Tally& tally) {
    std::string members;
    for (const auto& [name, count] : tally)
        members += fmt::format(R"({}"{}":{})", members.empty() ? "" : ",", name, count);
    return "{" + members + "}";
}

} // namespace

void Statistics::reset() {
    connections.remove_if([](const ConnectionRecord& record) { return !record.is_open; });
    for (ConnectionRecord& record : connections) {
        record.most_outstanding = 0;
        record.calls.clear();
    }
    executed.clear();
    faults.clear();
    events.clear();
}

std::string Statistics::to_json() const {
    std::string records;
    for (const ConnectionRecord& record : connections) {
        records +=
            fmt::format(R"({}{{"address":"{}","source":"{}","is_open":{},"most_outstanding":{},"calls":{}}})",
                        records.empty() ? "" : ",", record.address, record.source, record.is_open,
                        record.most_outstanding, json_of(record.calls));
    }
    return fmt::format(R"({{"connections":[{}],"executed":{},"faults":{},"events":{},"held":{}}})", records,
                       json_of(executed), json_of(faults), json_of(events), held);
}

} // namespace nfsrdma::relay
