#include "lib/pnfs/segment.hpp"

namespace nfsrdma::pnfs {
namespace {

constexpr std::chrono::seconds usual_report_interval{60};
constexpr size_t largest_nfs3_handle = 64;

size_t limit_of(uint32_t told) {
    return told == 0 ? largest_transfer : std::min<size_t>(told, largest_transfer);
}

// RFC 8881, sections 13.4.2 and 13.4.3.
io::Task<void> fill_from_files_layout(Segment& segment, const nfs4::LayoutBody& body, const FileHandle& file,
                                      Devices& devices) {
    CO_ASSIGN(const auto layout, from_body<FilesLayout>(body));
    CO_ASSIGN(const DeviceRef device, co_await devices.find(LayoutType::files, layout.device));
    segment.unit = layout.unit_and_flags & FilesLayout::unit_mask;
    segment.pattern_offset = layout.pattern_offset;
    segment.is_dense = (layout.unit_and_flags & FilesLayout::dense) != 0;
    segment.commits_at_metadata_server =
        (layout.unit_and_flags & FilesLayout::commits_at_metadata_server) != 0;
    const std::vector<FileHandle>& handles = layout.handles.items;
    const size_t count = device->stripes.size();
    const bool has_its_handles = segment.is_dense
                                     ? handles.size() == count
                                     : handles.size() <= 1 || handles.size() == device->servers.size();
    if (!has_its_handles || segment.unit == 0 || layout.first_stripe >= count ||
        segment.pattern_offset > segment.offset)
        co_return absurd_reply("a files layout that does not fit its device");

    for (size_t stripe = 0; stripe < count; ++stripe) {
        const size_t position = (stripe + layout.first_stripe) % count;
        const size_t server = device->stripes[position];
        const FileHandle& handle = segment.is_dense      ? handles[position]
                                   : handles.empty()     ? file
                                   : handles.size() == 1 ? handles.front()
                                                         : handles[server];
        segment.stripes.push_back(
            {std::make_shared<DataFile>(DataFile{layout.device, device->servers[server], handle})});
    }
    co_return {};
}

io::Task<void> fill_data_file(DataFile& file, const FlexDataFile& told, Devices& devices,
                              nfs4::Idmap& idmap) {
    CO_ASSIGN(const DeviceRef device, co_await devices.find(LayoutType::flexible_files, told.device));
    CO_ASSIGN(file.server, device->servers.front());
    if (device->chosen_index >= told.handles.items.size())
        co_return absurd_reply("a layout without a handle for its data server's version");
    file.handle = told.handles.items[device->chosen_index];
    if ((*file.server)->version == Version::v3 && file.handle.bytes().size() > largest_nfs3_handle)
        co_return absurd_reply("a handle that is too long for its data server");
    file.stateid = told.stateid;
    file.max_read = limit_of(device->chosen.max_read);
    file.max_write = limit_of(device->chosen.max_write);
    if (device->chosen.is_tightly_coupled) co_return {};
    rpc::Identity synthetic;
    CO_ASSIGN(synthetic.uid, co_await idmap.id_of(nfs4::Idmap::Kind::user, told.user.value));
    CO_ASSIGN(synthetic.gid, co_await idmap.id_of(nfs4::Idmap::Kind::group, told.group.value));
    file.credential = std::make_shared<rpc::Credential>(rpc::AuthFlavor::sys, std::move(synthetic));
    co_return {};
}

// The other mirrors may do without one whose device cannot be used.
io::Task<void> fill_from_flexible_layout(Segment& segment, const nfs4::LayoutBody& body, Devices& devices,
                                         nfs4::Idmap& idmap) {
    CO_ASSIGN(const auto layout, from_body<FlexLayout>(body));
    const auto& mirrors = layout.mirrors.items;
    const size_t count = mirrors.empty() ? 0 : mirrors.front().items.size();
    if (count == 0 || (count > 1 && layout.unit == 0) ||
        std::ranges::any_of(mirrors, [count](const auto& mirror) { return mirror.items.size() != count; }))
        co_return absurd_reply("a flexible files layout whose stripes do not add up");
    segment.unit = layout.unit;
    segment.needs_layout_commit = (layout.flags & FlexLayout::no_layout_commit) == 0;
    segment.allows_metadata_server = (layout.flags & FlexLayout::no_io_at_metadata_server) == 0;
    segment.allows_reads = (layout.flags & FlexLayout::no_reads) == 0;
    segment.writes_one_mirror = (layout.flags & FlexLayout::one_mirror) != 0;
    segment.report_interval =
        layout.report_seconds != 0 ? std::chrono::seconds(layout.report_seconds) : usual_report_interval;

    segment.stripes.resize(count);
    for (const auto& mirror : mirrors) {
        for (size_t stripe = 0; stripe < count; ++stripe) {
            const FlexDataFile& told = mirror.items[stripe];
            DataFile& file = *segment.stripes[stripe].emplace_back(
                std::make_shared<DataFile>(DataFile{.device = told.device, .efficiency = told.efficiency}));
            const Result<void> filled = co_await fill_data_file(file, told, devices, idmap);
            if (!filled && filled.error().layer() != Layer::nfs) co_return filled;
            if (!filled) file.server = filled.error();
        }
    }
    co_return {};
}

} // namespace

Segment::Extent Segment::extent_at(uint64_t at) const {
    const uint64_t relative = at - pattern_offset;
    if (stripes.size() == 1) return {stripes.front(), is_dense ? relative : at, end - at};
    const uint64_t number = relative / unit;
    const uint64_t within = relative % unit;
    return {stripes[number % stripes.size()], is_dense ? number / stripes.size() * unit + within : at,
            std::min(unit - within, end - at)};
}

io::Task<SegmentRef> make_segment(const nfs4::GrantedSegment& granted, const FileHandle& file,
                                  Devices& devices, nfs4::Idmap& idmap) {
    if (granted.mode != IoMode::read && granted.mode != IoMode::read_write)
        co_return absurd_reply("a layout for neither reading nor writing");
    const uint64_t end = granted.offset + std::min(granted.length, UINT64_MAX - granted.offset);
    const auto segment =
        std::make_shared<Segment>(Segment{.mode = granted.mode, .offset = granted.offset, .end = end});
    auto filling = granted.type == LayoutType::files
                       ? fill_from_files_layout(*segment, granted.body, file, devices)
                       : fill_from_flexible_layout(*segment, granted.body, devices, idmap);
    CO_TRY(co_await filling);
    co_return segment;
}

} // namespace nfsrdma::pnfs
