// The operations on layouts and devices, whatever their type (RFC 8881, sections 18.40 to 18.44, 20.3 and
// 20.12, and RFC 7862, sections 15.6 and 15.7).
#pragma once

#include "lib/nfs4/attributes.hpp"

namespace nfsrdma::nfs4 {

// With the reply's headers, it fits a Reply chunk of 256 KiB.
inline constexpr uint32_t max_layout_body = 252 << 10;
inline constexpr uint64_t to_the_end = UINT64_MAX;

using DeviceId = std::array<std::byte, 16>;
using LayoutBody = xdr::String<max_layout_body>;

enum class IoMode : uint32_t { read = 1, read_write = 2, any = 3 };
enum class LayoutScope : uint32_t { file = 1, file_system = 2, all = 3 };

struct GrantedSegment {
    uint64_t offset = 0, length = 0;
    IoMode mode = IoMode::read;
    LayoutType type = LayoutType::none;
    LayoutBody body;
    XDR_FIELDS { codec(self.offset, self.length, self.mode, self.type, self.body); }
};
struct LayoutGetResult {
    bool returns_on_close = false;
    StateId stateid;
    xdr::Array<GrantedSegment, 256> segments;
    XDR_FIELDS { codec(self.returns_on_close, self.stateid, self.segments); }
    // The call limits all of it.
    static void xdr_fields(const LayoutGetResult& /*self*/, xdr::Bound& /*bound*/) {}
};
// It asks for all from the offset on, and for no signal. A repeat only grants the same again.
struct LayoutGet : Operation<50, LayoutGetResult> {
    LayoutType type = LayoutType::none;
    IoMode mode = IoMode::read;
    uint64_t offset = 0, least_length = 0;
    StateId stateid;
    uint32_t max_result = 0;
    XDR_FIELDS {
        codec(false, self.type, self.mode, self.offset, to_the_end, self.least_length, self.stateid,
              self.max_result);
    }
    size_t allowed_in_reply() const { return max_result; }
};

// The bits of a bitmap of notifications.
inline constexpr Attribute device_changed{1}, device_deleted{2};

struct GetDeviceInfoResult {
    LayoutType type = LayoutType::none;
    LayoutBody body;
    Bitmap notifications;
    XDR_FIELDS { codec(self.type, self.body, self.notifications); }
    static void xdr_fields(const GetDeviceInfoResult& self, xdr::Bound& bound) { bound(self.notifications); }
};
struct GetDeviceInfo : Operation<47, GetDeviceInfoResult> {
    DeviceId device{};
    LayoutType type = LayoutType::none;
    uint32_t max_result = 0;
    XDR_FIELDS { codec(self.device, self.type, self.max_result, Bitmap{device_changed, device_deleted}); }
    size_t allowed_in_reply() const { return max_result; }
};

// The server sets the time. Neither type of layout has anything to add.
struct LayoutCommit : Modifying<49, std::optional<uint64_t>> {
    LayoutType type = LayoutType::none;
    uint64_t offset = 0, length = 0;
    StateId stateid;
    XDR_FIELDS {
        codec(self.offset, self.length, false, self.stateid, true, self.offset + self.length - 1, false,
              self.type, xdr::Ignored<0>{});
    }
};

// For both modes, and a whole file.
struct LayoutReturn : Modifying<51, std::optional<StateId>> {
    LayoutType type = LayoutType::none;
    LayoutScope scope = LayoutScope::file;
    StateId stateid;
    LayoutBody body;
    XDR_FIELDS {
        codec(false, self.type, IoMode::any, self.scope);
        codec.when(self.scope == LayoutScope::file, uint64_t{0}, to_the_end, self.stateid, self.body);
    }
};

// Also the flexible files layout's ff_ioerr4.
struct IoError {
    uint64_t offset = 0, length = 0;
    StateId stateid;
    DeviceId device{};
    Status status = Status::ok;
    uint32_t opcode = 0;
    XDR_FIELDS {
        codec(self.offset, self.length, self.stateid, uint32_t{1}, self.device, self.status, self.opcode);
    }
};
struct LayoutError : Operation<64> {
    IoError error;
    XDR_FIELDS { codec(self.error); }
};

// For a whole file. It also begins the flexible files layout's ff_iostats4.
struct IoTotals {
    StateId stateid;
    uint64_t reads = 0, bytes_read = 0, writes = 0, bytes_written = 0;
    DeviceId device{};
    XDR_FIELDS {
        codec(uint64_t{0}, to_the_end, self.stateid, self.reads, self.bytes_read, self.writes,
              self.bytes_written, self.device);
    }
};
struct LayoutStats : Operation<65> {
    IoTotals totals;
    LayoutType type = LayoutType::none;
    LayoutBody body;
    XDR_FIELDS { codec(self.totals, self.type, self.body); }
};

struct LayoutRecall {
    LayoutType type = LayoutType::none;
    IoMode mode = IoMode::any;
    bool has_changed = false;
    LayoutScope scope = LayoutScope::all;
    FileHandle handle;
    uint64_t offset = 0, length = 0;
    StateId stateid;
    std::array<uint64_t, 2> file_system{};
    XDR_FIELDS {
        codec(self.type, self.mode, self.has_changed, self.scope);
        codec.require(self.scope >= LayoutScope::file && self.scope <= LayoutScope::all);
        codec.when(self.scope == LayoutScope::file, self.handle, self.offset, self.length, self.stateid);
        codec.when(self.scope == LayoutScope::file_system, self.file_system);
    }
};

} // namespace nfsrdma::nfs4
