// Attributes on the wire: a bitmap, then the values that it names (RFC 8881, section 5).
#pragma once

#include <bit>

#include "lib/nfs4/wire.hpp"
#include "rpc/xdr/bound.hpp"

namespace nfsrdma::nfs4 {

// The protocol sets no limit. This holds a long user name, the @ and the longest domain name.
inline constexpr size_t max_owner = 384;
// Linux's limit on an extended attribute, which is also how an ACL reaches a program.
inline constexpr size_t max_value = size_t{64} << 10;

enum class Attribute : uint32_t {
    supported = 0,
    type = 1,
    change = 3,
    size = 4,
    fsid = 8,
    lease_time = 10,
    read_error = 11,
    acl = 12,
    handle = 19,
    fileid = 20,
    files_available = 21,
    files_free = 22,
    files_total = 23,
    locations = 24,
    max_name = 29,
    max_read = 30,
    max_write = 31,
    mode = 33,
    links = 35,
    owner = 36,
    group = 37,
    device = 41,
    space_available = 42,
    space_free = 43,
    space_total = 44,
    space_used = 45,
    accessed = 47,
    set_accessed = 48,
    changed = 52,
    modified = 53,
    set_modified = 54,
    mounted_on_fileid = 55,
    layout_types = 62,
    mode_umask = 81, // RFC 8275
};

class Bitmap {
public:
    static constexpr uint32_t bits = 96;

    constexpr Bitmap() = default;
    constexpr Bitmap(std::initializer_list<Attribute> attributes) {
        for (const Attribute attribute : attributes) add(attribute);
    }

    constexpr void add(Attribute attribute) { words_.at(word_of(attribute)) |= mask_of(attribute); }
    constexpr bool has(Attribute attribute) const {
        return (words_.at(word_of(attribute)) & mask_of(attribute)) != 0;
    }
    constexpr Bitmap operator|(Bitmap other) const {
        for (size_t i = 0; i < words_.size(); ++i) other.words_[i] |= words_[i];
        return other;
    }

    // In the order of their numbers.
    void for_each(auto visit) const {
        for (uint32_t index = 0; index < words_.size(); ++index) {
            for (uint32_t word = words_[index]; word != 0; word &= word - 1)
                visit(Attribute{index * 32 + static_cast<uint32_t>(std::countr_zero(word))});
        }
    }

    static void xdr_fields(const Bitmap& self, xdr::Encoder& encoder);
    // Bits beyond ours are dropped.
    static void xdr_fields(Bitmap& self, xdr::Decoder& decoder);
    static void xdr_fields(const Bitmap& self, xdr::Bound& bound);

private:
    static constexpr size_t word_of(Attribute attribute) { return static_cast<uint32_t>(attribute) / 32; }
    static constexpr uint32_t mask_of(Attribute attribute) {
        return 1U << static_cast<uint32_t>(attribute) % 32;
    }

    std::array<uint32_t, bits / 32> words_{};
};

// What fills an Attributes.
inline constexpr Bitmap file_attributes{
    Attribute::type,       Attribute::change,   Attribute::size,    Attribute::fsid,    Attribute::fileid,
    Attribute::mode,       Attribute::links,    Attribute::owner,   Attribute::group,   Attribute::device,
    Attribute::space_used, Attribute::accessed, Attribute::changed, Attribute::modified};

// Whatever the server sent. `file` lacks its uid and gid, which are still names.
struct ReceivedAttributes {
    Bitmap present;
    Attributes file;
    xdr::String<max_owner> owner, group;
    FileHandle handle;
    Status read_error = Status::ok;
    uint64_t mounted_on_fileid = 0;
    SpaceUsage space;
    Bitmap supported;
    uint32_t lease_seconds = 0, max_name = 0;
    uint64_t max_read = 0, max_write = 0;
    xdr::Array<LayoutType, 8> layout_types;
    uint64_t file_system = 0; // its fsid, with no mark of a referral
    std::string acl;          // as XDR

    // Also keeps the file system apart from another server's that has the same id.
    void set_server(ReferredServer server) {
        handle.server = server;
        file.fsid ^= uint64_t{static_cast<uint8_t>(server)} << 48;
    }

    // The first of the server's that the client can use.
    LayoutType layout_type() const;

    // The most that the values of these attributes can take.
    static size_t bound_of(const Bitmap& wanted);

    static void xdr_fields(ReceivedAttributes& self, xdr::Decoder& decoder);
    // Without the values.
    static void xdr_fields(const ReceivedAttributes& self, xdr::Bound& bound);
};

struct SentAttributes {
    Bitmap present;
    xdr::String<max_value + opaque_limit> values;
    XDR_FIELDS { codec(self.present, self.values); }

    // In the order of their numbers.
    template <class... Fields>
    void add(Attribute attribute, const Fields&... fields) {
        const std::vector<std::byte> bytes = xdr::to_bytes(fields...);
        present.add(attribute);
        values.value.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }

    // A umask needs a server that has mode_umask.
    static SentAttributes of_new_file(NewMode mode, std::optional<Time> accessed = {});
    // The two names stand for the changes' uid and gid.
    static SentAttributes of(const AttributeChanges& changes, const std::string& owner,
                             const std::string& group);
};

uint64_t folded_fsid(uint64_t major_number, uint64_t minor_number);

} // namespace nfsrdma::nfs4
