#include "lib/nfs4/attributes.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr uint32_t max_bitmap_words = 8;

struct FileSystemId {
    uint64_t major_number = 0, minor_number = 0;
    XDR_FIELDS { codec(self.major_number, self.minor_number); }
};

// The values that need converting once they are decoded.
struct Unconverted {
    FileSystemId fsid;
    WireTime accessed, changed, modified;
};

// False for an attribute that is never asked for.
template <class Codec>
bool visit(Attribute attribute, ReceivedAttributes& into, Unconverted& raw, Codec& codec) {
    switch (attribute) {
    case Attribute::supported: codec(into.supported); break;
    case Attribute::type: codec(into.file.type); break;
    case Attribute::change: codec(into.file.change); break;
    case Attribute::size: codec(into.file.size); break;
    case Attribute::fsid: codec(raw.fsid); break;
    case Attribute::lease_time: codec(into.lease_seconds); break;
    case Attribute::read_error: codec(into.read_error); break;
    case Attribute::handle: codec(into.handle); break;
    case Attribute::fileid: codec(into.file.fileid); break;
    case Attribute::files_available: codec(into.space.available_files); break;
    case Attribute::files_free: codec(into.space.free_files); break;
    case Attribute::files_total: codec(into.space.total_files); break;
    case Attribute::max_name: codec(into.max_name); break;
    case Attribute::max_read: codec(into.max_read); break;
    case Attribute::max_write: codec(into.max_write); break;
    case Attribute::mode: codec(into.file.permissions); break;
    case Attribute::links: codec(into.file.links); break;
    case Attribute::owner: codec(into.owner); break;
    case Attribute::group: codec(into.group); break;
    case Attribute::device: codec(into.file.device); break;
    case Attribute::space_available: codec(into.space.available_bytes); break;
    case Attribute::space_free: codec(into.space.free_bytes); break;
    case Attribute::space_total: codec(into.space.total_bytes); break;
    case Attribute::space_used: codec(into.file.space_used); break;
    case Attribute::accessed: codec(raw.accessed); break;
    case Attribute::changed: codec(raw.changed); break;
    case Attribute::modified: codec(raw.modified); break;
    case Attribute::mounted_on_fileid: codec(into.mounted_on_fileid); break;
    case Attribute::layout_types: codec(into.layout_types); break;
    default: return false;
    }
    return true;
}

Time from_wire(const WireTime& time) {
    return {time.seconds, std::min<uint32_t>(time.nanoseconds, std::nano::den - 1)};
}

void add_time(SentAttributes& sent, Attribute attribute, const TimeChange& change) {
    if (change.to == TimeChange::To::server_time) sent.add(attribute, false);
    if (change.to == TimeChange::To::given_time)
        sent.add(attribute, true, WireTime{change.time.seconds, change.time.nanoseconds});
}

} // namespace

void Bitmap::xdr_fields(const Bitmap& self, xdr::Encoder& encoder) {
    std::span<const uint32_t> words = self.words_;
    while (!words.empty() && words.back() == 0) words = words.first(words.size() - 1);
    encoder(static_cast<uint32_t>(words.size()));
    for (const uint32_t word : words) encoder(word);
}

void Bitmap::xdr_fields(Bitmap& self, xdr::Decoder& decoder) {
    self = {};
    const auto count = decoder.read<uint32_t>();
    decoder.require(count <= max_bitmap_words);
    for (uint32_t index = 0; index < count && decoder.ok(); ++index) {
        const auto word = decoder.read<uint32_t>();
        if (index < self.words_.size()) self.words_[index] = word;
    }
}

void Bitmap::xdr_fields(const Bitmap& /*self*/, xdr::Bound& bound) {
    bound(xdr::Array<uint32_t, max_bitmap_words>{});
}

uint64_t folded_fsid(uint64_t major_number, uint64_t minor_number) {
    return major_number ^ std::rotl(minor_number, 32);
}

LayoutType ReceivedAttributes::layout_type() const {
    constexpr std::array usable{LayoutType::files, LayoutType::flexible_files};
    const auto found = std::ranges::find_first_of(layout_types.items, usable);
    return found != layout_types.items.end() ? *found : LayoutType::none;
}

size_t ReceivedAttributes::bound_of(const Bitmap& wanted) {
    static const auto sizes = [] {
        std::array<size_t, Bitmap::bits> table{};
        ReceivedAttributes values;
        Unconverted raw;
        for (uint32_t bit = 0; bit < Bitmap::bits; ++bit) {
            const auto measure = [&](const auto& field) { table.at(bit) = xdr::Bound::of(field); };
            visit(Attribute{bit}, values, raw, measure);
        }
        table[static_cast<size_t>(Attribute::acl)] = max_value;
        return table;
    }();
    size_t total = 0;
    wanted.for_each([&](Attribute attribute) { total += sizes.at(static_cast<size_t>(attribute)); });
    return total;
}

void ReceivedAttributes::xdr_fields(ReceivedAttributes& self, xdr::Decoder& decoder) {
    self = {};
    self.file.links = 1;
    decoder(self.present);
    const io::ConstBytes bytes = decoder.opaque(max_value);
    // An ACL is asked for alone, and is passed on as it came.
    if (self.present.has(Attribute::acl)) {
        self.acl.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        return;
    }
    xdr::Decoder values(bytes);
    Unconverted raw;
    self.present.for_each([&](Attribute attribute) { values.require(visit(attribute, self, raw, values)); });
    decoder.require(values.ok() && values.rest().empty() && mode_bits_of(self.file.type) != 0);

    self.file.permissions &= 07777;
    self.file.size = std::min<uint64_t>(self.file.size, INT64_MAX);
    self.file.fsid = self.file_system = folded_fsid(raw.fsid.major_number, raw.fsid.minor_number);
    self.file.accessed = from_wire(raw.accessed);
    self.file.changed = from_wire(raw.changed);
    self.file.modified = from_wire(raw.modified);
}

void ReceivedAttributes::xdr_fields(const ReceivedAttributes& self, xdr::Bound& bound) {
    bound(self.present, uint32_t{});
}

SentAttributes SentAttributes::of_new_file(NewMode mode, std::optional<Time> accessed) {
    SentAttributes sent;
    if (!mode.umask) sent.add(Attribute::mode, mode.permissions);
    if (accessed) add_time(sent, Attribute::set_accessed, {TimeChange::To::given_time, *accessed});
    if (mode.umask) sent.add(Attribute::mode_umask, mode.permissions, *mode.umask);
    return sent;
}

SentAttributes SentAttributes::of(const AttributeChanges& changes, const std::string& owner,
                                  const std::string& group) {
    SentAttributes sent;
    if (changes.size) sent.add(Attribute::size, *changes.size);
    if (changes.permissions) sent.add(Attribute::mode, *changes.permissions);
    if (changes.uid) sent.add(Attribute::owner, Name{owner});
    if (changes.gid) sent.add(Attribute::group, Name{group});
    add_time(sent, Attribute::set_accessed, changes.accessed);
    add_time(sent, Attribute::set_modified, changes.modified);
    return sent;
}

} // namespace nfsrdma::nfs4
