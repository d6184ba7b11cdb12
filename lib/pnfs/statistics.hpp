// What the client has seen of one data file, for the metadata server to balance its data servers by (RFC
// 8435, section 9.2).
#pragma once

#include "lib/pnfs/wire.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma::pnfs {

class Meter {
public:
    void begin(io::TimePoint now, size_t asked);
    void end(io::TimePoint began, io::TimePoint now, size_t asked, size_t moved);
    FlexLatency totals() const;

private:
    FlexLatency counts_;
    io::Duration busy_{}, latencies_{};
    io::TimePoint busy_since_;
};

struct Statistics {
    bool is_empty() const { return reads.totals().calls_made + writes.totals().calls_made == 0; }

    Meter reads, writes;
    io::TimePoint reported;
};

nfs4::WireTime to_wire(io::Duration time);

} // namespace nfsrdma::pnfs
