// Writes events to standard output as the trace-event JSON that Perfetto opens.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "trace/schema.hpp"

namespace nfsrdma::trace {

// Each call is a span on the first track that is free for all of it, with its keys' lifetimes beneath.
class PerfettoWriter {
public:
    explicit PerfettoWriter(uint32_t pid) : pid_(pid) {}

    void take(const DecodedEvent& event);
    void finish();

private:
    struct KeyLife {
        DecodedEvent mapped;
        uint64_t end_ns = 0;
    };

    void write_call(const DecodedEvent& done);
    // With no end, it is an instant.
    void write(const std::string& name, const DecodedEvent& event, size_t track, uint64_t start_ns,
               std::optional<uint64_t> end_ns);

    uint32_t pid_;
    std::map<std::pair<uint32_t, uint32_t>, std::vector<KeyLife>> keys_; // by task and XID
    std::vector<uint64_t> busy_until_;                                   // by track
    bool has_begun_ = false;
};

} // namespace nfsrdma::trace
