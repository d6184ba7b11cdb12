// The bodies of the files layout (RFC 8881, section 13.3) and of the flexible files layout (RFC 8435).
#pragma once

#include "lib/nfs4/layout_wire.hpp"

namespace nfsrdma::pnfs {

using nfs4::DeviceId;
using nfs4::IoMode;
using nfs4::LayoutType;
using nfs4::StateId;
using nfs4::Status;

inline constexpr size_t max_stripes = 4096;
inline constexpr size_t max_mirrors = 16;
inline constexpr size_t max_versions = 8;

// RFC 5665, section 5.2.3.
struct NetAddress {
    xdr::String<32> netid;
    xdr::String<64> universal;
    XDR_FIELDS { codec(self.netid, self.universal); }
};
using Multipath = xdr::Array<NetAddress, 256>;

struct FilesDevice {
    xdr::Array<uint32_t, max_stripes> stripes; // each is an index of the servers
    xdr::Array<Multipath, max_stripes> servers;
    XDR_FIELDS { codec(self.stripes, self.servers); }
};

struct FilesLayout {
    static constexpr uint32_t dense = 1, commits_at_metadata_server = 2, unit_mask = ~0x3fU;
    DeviceId device{};
    uint32_t unit_and_flags = 0, first_stripe = 0;
    uint64_t pattern_offset = 0;
    xdr::Array<FileHandle, max_stripes> handles;
    XDR_FIELDS {
        codec(self.device, self.unit_and_flags, self.first_stripe, self.pattern_offset, self.handles);
    }
};

struct FlexVersion {
    uint32_t version = 0, minor_version = 0, max_read = 0, max_write = 0;
    bool is_tightly_coupled = false;
    XDR_FIELDS {
        codec(self.version, self.minor_version, self.max_read, self.max_write, self.is_tightly_coupled);
    }
};
struct FlexDevice {
    Multipath addresses;
    xdr::Array<FlexVersion, max_versions> versions;
    XDR_FIELDS { codec(self.addresses, self.versions); }
};

struct FlexDataFile {
    DeviceId device{};
    uint32_t efficiency = 0;
    StateId stateid;
    xdr::Array<FileHandle, max_versions> handles; // one for each of the device's versions
    xdr::String<nfs4::max_owner> user, group;
    XDR_FIELDS { codec(self.device, self.efficiency, self.stateid, self.handles, self.user, self.group); }
};
struct FlexLayout {
    static constexpr uint32_t no_layout_commit = 1, no_io_at_metadata_server = 2, no_reads = 4,
                              one_mirror = 8;
    uint64_t unit = 0;
    xdr::Array<xdr::Array<FlexDataFile, max_stripes>, max_mirrors> mirrors;
    uint32_t flags = 0, report_seconds = 0;
    XDR_FIELDS { codec(self.unit, self.mirrors, self.flags, self.report_seconds); }
};

struct FlexLatency {
    uint64_t calls_made = 0, bytes_asked = 0, calls_ended = 0, bytes_moved = 0, bytes_not_moved = 0;
    nfs4::WireTime busy, sum_of_latencies;
    XDR_FIELDS {
        codec(self.calls_made, self.bytes_asked, self.calls_ended, self.bytes_moved, self.bytes_not_moved,
              self.busy, self.sum_of_latencies);
    }
};
// None of it was served from a cache.
struct FlexUpdate {
    NetAddress address;
    FileHandle handle;
    FlexLatency reads, writes;
    nfs4::WireTime duration;
    XDR_FIELDS { codec(self.address, self.handle, self.reads, self.writes, self.duration, false); }
};
struct FlexStatistics {
    nfs4::IoTotals totals;
    FlexUpdate update;
    XDR_FIELDS { codec(self.totals, self.update); }
};
struct FlexReturn {
    static constexpr size_t most_errors = 64, most_statistics = 64;
    xdr::Array<nfs4::IoError, most_errors> errors;
    xdr::Array<FlexStatistics, most_statistics> statistics;
    XDR_FIELDS { codec(self.errors, self.statistics); }
};

template <class Body>
Result<Body> from_body(const nfs4::LayoutBody& body) {
    xdr::Decoder decoder(std::as_bytes(std::span(body.value)));
    auto decoded = decoder.read<Body>();
    if (!decoder.ok()) return absurd_reply("a layout or a device that cannot be decoded");
    return decoded;
}

template <class Body>
nfs4::LayoutBody to_body(const Body& value) {
    const std::vector<std::byte> bytes = xdr::to_bytes(value);
    return {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

} // namespace nfsrdma::pnfs
