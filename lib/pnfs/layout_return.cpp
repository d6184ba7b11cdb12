// Giving layouts back, at a recall, at the last close, or after a failure. It is always all of a file's.
#include "lib/pnfs/layouts.hpp"

namespace nfsrdma::pnfs {
namespace {

// As pnfs_recall numbers it, before the scopes of a layout's.
constexpr uint32_t recall_of_device = 0;

bool is_later(const StateId& one, const StateId& other) {
    return static_cast<int32_t>(one.sequence - other.sequence) > 0;
}

bool is_held(const FileLayout& layout) {
    return layout.stateid.has_value();
}

bool uses_device(const Segment& segment, const DeviceId& device) {
    return std::ranges::any_of(segment.stripes, [&device](const std::vector<DataFileRef>& mirrors) {
        return std::ranges::count(mirrors, device, &DataFile::device) > 0;
    });
}

} // namespace

void Layouts::start_return(FileLayout& layout) {
    ++layout.recalls;
    if (!layout.stateid || std::exchange(layout.is_returning, true)) return;
    tasks_.spawn(run_return(layout.file.shared_from_this()));
}

// Invariant 2.
io::Task<void> Layouts::run_return(FileRef file) {
    // The caller may be a transport in the middle of a callback, which must not be re-entered.
    co_await io::Yield(environment_.loop);
    FileLayout& layout = layout_of(*file);
    while (layout.users > 0) co_await layout.changed.wait();
    (void)co_await commit_in_turn(file);
    // Only a file's own return has room for its errors. If that is refused, they go with the next.
    if (!layout.goes_with_others || !layout.errors.empty()) (void)co_await send_return(layout);
    drop_segments(layout);
    layout.is_returning = false;
    layout.changed.notify_all();
    returned_.notify_all();
    co_return {};
}

// If it fails, the client has merely forgotten the layout, and says so at a recall.
io::Task<void> Layouts::send_return(FileLayout& layout) {
    if (!layout.stateid) co_return {};
    nfs4::Op<nfs4::PutFh> put(layout.file.handle);
    nfs4::Op<nfs4::LayoutReturn> give(layout.file.layout_type);
    nfs4::Compound compound("LAYOUTRETURN", {layout.credential.get()}, put, give);
    compound.gives_up_state = true;
    compound.prepare = [&]() -> Result<void> {
        if (!layout.stateid) return nfs4::state_is_gone();
        give.arguments.stateid = *layout.stateid;
        if (give.arguments.type == LayoutType::flexible_files)
            give.arguments.body = to_body(report_of(layout));
        return {};
    };
    environment_.tracer.emit<trace::Event::pnfs_layoutreturn>({}, layout.trace_id(), layout.errors.size());
    Result<void> outcome = co_await session_.run(compound);
    // A recall or a grant that is still on its way has moved it on.
    for (int fault = 0; nfs4::status_of(outcome) == Status::old_stateid && fault < nfs4::max_state_faults;
         ++fault) {
        if (layout.stateid && !is_later(*layout.stateid, give.arguments.stateid)) layout.stateid->advance();
        outcome = co_await session_.run(compound);
    }
    if (outcome) layout.errors.clear();
    if (nfs4::is_revoked(nfs4::status_of(outcome)))
        (void)co_await metadata_.state().free_stateid(give.arguments.stateid, false);
    co_return outcome;
}

void Layouts::drop_segments(FileLayout& layout) {
    for (const SegmentRef& segment : layout.segments) segment->is_void = true;
    layout.segments.clear();
    layout.stateid.reset();
    layout.of_reads.was_struck = layout.of_writes.was_struck = layout.goes_with_others = false;
    ++layout.recalls;
}

io::Task<void> Layouts::give_back(nfs4::FileState& file) {
    FileLayout& layout = layout_of(file);
    start_return(layout);
    while (layout.is_returning) co_await layout.changed.wait();
    co_return {};
}

void Layouts::forget(nfs4::FileState& file) {
    FileLayout& layout = layout_of(file);
    if (!layout.uncommitted.is_empty() || layout.committing.used() > 0) lose_uncommitted(layout);
    drop_segments(layout);
    layout.told_outage.clear();
}

bool Layouts::holds_layouts() const {
    return std::ranges::any_of(files_, is_held);
}

void Layouts::start_returning_all() {
    for (FileLayout& layout : files_) start_return(layout);
}

void Layouts::start_return_of_many(const nfs4::FileState& any, nfs4::LayoutScope scope) {
    ++returns_of_many_;
    tasks_.spawn(return_many(any.layout_type, scope, any.handle));
}

// Linux wants the handle of a file that may have layouts, even for a return of all.
io::Task<void> Layouts::return_many(LayoutType type, nfs4::LayoutScope scope, FileHandle any) {
    co_await io::Yield(environment_.loop);
    while (std::ranges::any_of(files_, &FileLayout::is_returning)) co_await returned_.wait();
    nfs4::Op<nfs4::LayoutReturn> give(type, scope);
    nfs4::Op<nfs4::PutFh> put(any);
    nfs4::Compound compound("LAYOUTRETURN", session_.machine(), put, give);
    (void)co_await session_.run(compound);
    --returns_of_many_;
    returned_.notify_all();
    co_return {};
}

// It ends only with one return that is just as wide (RFC 8881, section 12.5.5.2.1.5).
Status Layouts::on_recall_of_many(const nfs4::LayoutRecall& recall) {
    // The server may be about to delete devices, with no further word (section 12.2.10).
    devices_.forget_all();
    const uint64_t named = nfs4::folded_fsid(recall.file_system[0], recall.file_system[1]);
    const FileLayout* held = nullptr;
    for (FileLayout& layout : files_) {
        const bool is_named =
            recall.scope == nfs4::LayoutScope::all || layout.file.file_system.value_or(named) == named;
        if (!is_named || layout.file.layout_type != recall.type) continue;
        layout.goes_with_others = is_held(layout);
        if (is_held(layout) && (held == nullptr || layout.file.file_system)) held = &layout;
        start_return(layout);
    }
    if (held == nullptr) return Status::no_matching_layout;
    start_return_of_many(held->file, recall.scope);
    return Status::ok;
}

Status Layouts::on_recall(const nfs4::LayoutRecall& recall) {
    const bool is_of_file = recall.scope == nfs4::LayoutScope::file;
    environment_.tracer.emit<trace::Event::pnfs_recall>({}, recall.scope,
                                                        is_of_file ? FileHandleHash()(recall.handle) : 0);
    if (!is_of_file) return on_recall_of_many(recall);
    const FileRef file = metadata_.state().find(recall.handle);
    if (!file || !file->layout) return Status::no_matching_layout;
    FileLayout& layout = layout_of(*file);
    const bool matches = layout.stateid && layout.stateid->other == recall.stateid.other;
    if (matches && is_later(recall.stateid, *layout.stateid)) layout.stateid = recall.stateid;
    start_return(layout);
    return matches ? Status::ok : Status::no_matching_layout;
}

void Layouts::on_device_changed(LayoutType type, const DeviceId& device) {
    environment_.tracer.emit<trace::Event::pnfs_recall>({}, recall_of_device, 0);
    devices_.forget(type, device);
    const auto uses_it = [&device](const SegmentRef& segment) { return uses_device(*segment, device); };
    for (FileLayout& layout : files_) {
        if (layout.getting.used() > 0 || std::ranges::any_of(layout.segments, uses_it)) start_return(layout);
    }
}

io::Task<void> Layouts::stop() {
    start_returning_all();
    (void)co_await tasks_.join();
    co_return co_await servers_.stop();
}

} // namespace nfsrdma::pnfs
