// Finding the segment for an offset, and asking the metadata server for it.
#include "lib/pnfs/layouts.hpp"

namespace nfsrdma::pnfs {
namespace {

using namespace std::chrono_literals;

// A server that says "not now" for this long has its data sent through it for a while.
constexpr io::Duration patience_with_refusals = 5s;
constexpr size_t most_segments = 1024;

} // namespace

Layouts::Layouts(rpc::Client& client, const Options& options, nfs4::MetadataServer& metadata, Dialer& dialer)
    : client_(client),
      environment_(client.environment()),
      metadata_(metadata),
      session_(metadata.session()),
      patience_with_delays_(options.retry.timeout / 2),
      servers_(environment_, options, dialer, session_),
      devices_(environment_.loop, session_, servers_, client.uses_kerberos()),
      returned_(environment_.loop),
      tasks_(environment_.loop) {
    metadata.state().layouts = this;
}

// The newest takes the place of any that it overlaps.
SegmentRef FileLayout::find(IoMode mode, uint64_t offset) const {
    const auto found = std::find_if(segments.rbegin(), segments.rend(), [&](const SegmentRef& segment) {
        return segment->covers(offset) && segment->serves(mode);
    });
    return found != segments.rend() ? *found : nullptr;
}

FileLayout& Layouts::find_or_add(nfs4::FileState& file) {
    if (!file.layout) {
        file.layout = std::make_unique<FileLayout>(environment_.loop, file, ++last_epoch_);
        files_.push_back(layout_of(file));
    }
    return layout_of(file);
}

io::Task<SegmentRef> Layouts::acquire(OpenContext& file, IoMode mode, uint64_t offset) {
    FileLayout& layout = find_or_add(nfs4::state_of(file));
    const io::Cancellation* cancellation = co_await io::CurrentCancellation();
    const Caller caller = file.caller();
    io::Loop& loop = environment_.loop;
    io::Semaphore::Permit turn;
    bool has_turn = false;
    io::TimePoint first_refusal = io::never;
    for (unsigned refusals = 0;;) {
        if (file.broken) co_return *file.broken;
        if (session_.may_have_lost_state()) {
            const Caller machine = session_.machine(caller.deadline);
            CO_TRY(co_await session_.await_lease(machine));
        } else if (std::exchange(session_.may_have_former_layouts, false)) {
            // So the server knows to fence off whatever that daemon still had on its way.
            start_return_of_many(layout.file, nfs4::LayoutScope::all);
        } else if (returns_of_many_ > 0) {
            CO_TRY(co_await returned_.wait_unless_cancelled());
        } else if (layout.is_returning) {
            CO_TRY(co_await layout.changed.wait_unless_cancelled());
        } else if (SegmentRef segment = layout.find(mode, offset)) {
            co_return segment;
        } else if (loop.now() < layout.standing(mode).rests_until || !session_.has_backchannel()) {
            co_return SegmentRef();
        } else if (layout.segments.size() >= most_segments) {
            start_return(layout);
        } else if (!std::exchange(has_turn, true)) {
            CO_ASSIGN(turn, co_await layout.getting.acquire_unless_cancelled());
        } else {
            const Result<void> got = co_await get(file, mode, offset);
            if (got) continue;
            if (got.error().layer() != Layer::nfs || is_callers_own(got.error(), cancellation))
                co_return got.error();
            first_refusal = std::min(first_refusal, loop.now());
            if (!is_passing(nfs4::status_of(got)) || loop.now() > first_refusal + patience_with_refusals) {
                rest(layout, mode, got.error());
            } else if (refusals++ > 0 || nfs4::status_of(got) == Status::layout_try_later) {
                CO_TRY(co_await client_.pause(caller, refusals));
            }
        }
    }
}

// The first names an open. Later ones name the layout (RFC 8881, section 12.5.3).
io::Task<void> Layouts::send_get(OpenContext& file, nfs4::Op<nfs4::LayoutGet>& asked) {
    FileLayout& layout = layout_of(nfs4::state_of(file));
    nfs4::Op<nfs4::PutFh> put(file.handle);
    nfs4::Compound compound("LAYOUTGET", file.caller(), put, asked);
    if (!layout.stateid) {
        const std::array uses{nfs4::StateUse{file, asked.arguments.stateid}};
        co_return co_await metadata_.state().run_io(compound, uses);
    }
    const Error conflict = nfs4::error_of(Status::recall_conflict);
    compound.prepare = [&]() -> Result<void> {
        if (!layout.stateid || layout.is_returning) return conflict;
        asked.arguments.stateid = *layout.stateid;
        return {};
    };
    const Result<void> outcome = co_await session_.run(compound);
    const Status status = nfs4::status_of(outcome);
    if (!nfs4::is_lost_state(status) && status != Status::old_stateid) co_return outcome;
    start_return(layout);
    co_return conflict;
}

// A grant that a recall has overtaken is never used, which the server must allow for (section 12.5.5.1).
io::Task<void> Layouts::get(OpenContext& file, IoMode mode, uint64_t offset) {
    FileLayout& layout = layout_of(nfs4::state_of(file));
    const LayoutType type = layout.file.layout_type;
    const uint64_t recalls = layout.recalls;
    const Error conflict = nfs4::error_of(Status::recall_conflict);
    nfs4::Op<nfs4::LayoutGet> asked(type, mode, offset - offset % io::page_size, uint64_t{io::page_size});
    auto asking = run_with_room(asked, [&] { return send_get(file, asked); });
    CO_TRY(co_await asking);
    if (layout.recalls != recalls) co_return conflict;
    // The server has started afresh, and so has forgotten what the client still holds.
    if (layout.stateid && layout.stateid->other != asked.result.stateid.other) forget(layout.file);
    const uint64_t recalls_at_grant = layout.recalls;
    layout.stateid = asked.result.stateid;
    layout.credential = file.credential;

    std::vector<SegmentRef> segments;
    for (const nfs4::GrantedSegment& granted : asked.result.segments.items) {
        if (granted.type != type) co_return absurd_reply("a layout of another type");
        CO_ASSIGN(const SegmentRef segment,
                  co_await make_segment(granted, file.handle, devices_, metadata_.idmap()));
        segment->granted = environment_.loop.now();
        segments.push_back(segment);
        environment_.tracer.emit<trace::Event::pnfs_layoutget>(
            {}, layout.trace_id(), granted.mode, granted.offset, granted.length,
            segment->stripes.front().size(), segment->stripes.size(), segment->unit);
    }
    if (layout.recalls != recalls_at_grant) co_return conflict;
    std::ranges::move(segments, std::back_inserter(layout.segments));
    if (!layout.find(mode, offset)) co_return absurd_reply("a layout that is not the one asked for");
    co_return {};
}

} // namespace nfsrdma::pnfs
