// One range of a file's layout, in a form that is the same for both types: mirrors of stripes of data files.
#pragma once

#include "lib/nfs4/idmap.hpp"
#include "lib/pnfs/devices.hpp"
#include "lib/pnfs/statistics.hpp"

namespace nfsrdma::pnfs {

// A file on a data server.
struct DataFile {
    DeviceId device{};
    Result<DataServerRef> server; // or why it cannot be used
    FileHandle handle;
    // Unset, these two are the open's.
    std::optional<StateId> stateid;
    rpc::SharedCredential credential;
    size_t max_read = largest_transfer, max_write = largest_transfer;
    uint32_t efficiency = 0;
    bool has_failed_read = false;
    Statistics statistics;
};
using DataFileRef = std::shared_ptr<DataFile>;

struct Segment {
    // Where the bytes from some offset on lie.
    struct Extent {
        std::span<const DataFileRef> mirrors;
        uint64_t offset = 0; // in those
        uint64_t length = 0;
    };

    bool covers(uint64_t at) const { return at >= offset && at < end; }
    bool serves(IoMode wanted) const { return mode == wanted || (wanted == IoMode::read && allows_reads); }
    Extent extent_at(uint64_t at) const;

    IoMode mode = IoMode::read;
    uint64_t offset = 0, end = 0;
    uint64_t unit = 0; // unless there is one stripe
    uint64_t pattern_offset = 0;
    std::vector<std::vector<DataFileRef>> stripes; // each has every mirror's file
    bool is_dense = false;
    bool allows_reads = true;
    bool allows_metadata_server = true;
    bool writes_one_mirror = false;
    bool commits_at_metadata_server = false;
    bool needs_layout_commit = true;
    std::optional<io::Duration> report_interval; // unset if it takes no statistics
    io::TimePoint granted;
    // The metadata server has lost or revoked it, so what was written through it counts for nothing.
    bool is_void = false;
};
using SegmentRef = std::shared_ptr<Segment>;

// `file` is the handle at the metadata server.
io::Task<SegmentRef> make_segment(const nfs4::GrantedSegment& granted, const FileHandle& file,
                                  Devices& devices, nfs4::Idmap& idmap);

} // namespace nfsrdma::pnfs
