// READ and WRITE by a layout, or else through the metadata server.
#include <bit>

#include "lib/pnfs/layouts.hpp"

namespace nfsrdma::pnfs {
namespace {

constexpr unsigned most_layouts_tried = 4; // invariant 5

bool is_preferred(const DataFileRef& one, const DataFileRef& other) {
    const auto rank = [](const DataFile& file) {
        const size_t calls = file.server ? (*file.server)->calls : SIZE_MAX;
        return std::tuple(file.has_failed_read, -int64_t{file.efficiency}, calls);
    };
    return rank(*one) < rank(*other);
}

void fill_with_zeros(io::Payload hole) {
    hole.for_each([](const io::Slice& slice) { std::ranges::fill(slice.bytes(), std::byte()); });
}

} // namespace

uint64_t Layouts::stripe_left(const OpenContext& file, uint64_t offset) const {
    const nfs4::FileState& state = nfs4::state_of(file);
    if (!state.layout) return UINT64_MAX;
    SegmentRef segment = layout_of(state).find(IoMode::read_write, offset);
    if (!segment) segment = layout_of(state).find(IoMode::read, offset);
    if (!segment) return UINT64_MAX;
    const Segment::Extent extent = segment->extent_at(offset);
    const DataFile& first = *extent.mirrors.front();
    return std::min<uint64_t>(extent.length, std::max(first.max_read, first.max_write));
}

// Nothing if the metadata server must do it.
template <class Reply, class Try>
io::Task<std::optional<Reply>> Layouts::by_layout(OpenContext& file, IoMode mode, uint64_t offset,
                                                  io::Payload data, Try attempt_once) {
    const Caller caller = file.caller();
    for (unsigned tried = 0, pauses = 0; tried < most_layouts_tried;) {
        CO_ASSIGN(const SegmentRef segment, co_await acquire(file, mode, offset));
        if (!segment) break;
        FileLayout& layout = layout_of(nfs4::state_of(file));
        const size_t size = std::min<uint64_t>(data.size(), segment->extent_at(offset).length);
        Attempt attempt{
            file, layout, segment, mode, offset, data.sub(0, size), patience_for(layout, segment.get())};
        {
            const Use use(layout);
            auto trying = attempt_once(attempt);
            CO_ASSIGN(const std::optional<Reply> reply, co_await trying);
            if (reply) co_return reply;
        }
        if (attempt.callers_error) co_return *attempt.callers_error;
        CO_TRY(session_.check_open());
        if (attempt.is_for_metadata_server) break;
        if (attempt.has_met_outage && !segment->allows_metadata_server) {
            CO_TRY(co_await client_.pause(caller, pauses++));
            // The next layout may do without that server.
            const bool is_old = environment_.loop.now() > segment->granted + std::chrono::seconds(1);
            if (is_old && !segment->is_void) start_return(layout);
        } else if (layout.is_returning || segment->is_void) {
            ++tried;
        } else {
            break;
        }
    }
    co_return std::optional<Reply>();
}

// Nothing if this attempt cannot go to that mirror.
std::optional<Target> Layouts::target_in(Attempt& attempt, const DataFileRef& mirror) {
    if (!is_usable(attempt, mirror)) return std::nullopt;
    Target target{mirror->credential ? Caller{mirror->credential.get()} : attempt.open.caller(),
                  &mirror->handle, mirror->stateid.value_or(StateId()),
                  attempt.segment->extent_at(attempt.offset).offset};
    target.caller.may_retry = &attempt.may_retry;
    target.is_void = &attempt.segment->is_void;
    if (!mirror->stateid) {
        const StateId* own = nfs4::State::stateid_for(static_cast<nfs4::Description&>(attempt.open), false);
        // The call to the metadata server opens the file again.
        attempt.is_for_metadata_server = attempt.is_for_metadata_server || own == nullptr;
        if (own == nullptr) return std::nullopt;
        target.stateid = own->latest();
    }
    return target;
}

void Layouts::note_fallback(const OpenContext& file, rpc::DataFlow direction, uint64_t offset) {
    environment_.tracer.emit<trace::Event::pnfs_fallback>({}, FileHandleHash()(file.handle), direction,
                                                          offset);
}

// The layout stays while some mirror can serve it.
io::Task<std::optional<Layouts::StripeRead>> Layouts::read_mirrors(Attempt& attempt) {
    const io::Cancellation* cancellation = co_await io::CurrentCancellation();
    const std::span<const DataFileRef> all = attempt.segment->extent_at(attempt.offset).mirrors;
    std::vector<DataFileRef> mirrors(all.begin(), all.end());
    std::ranges::sort(mirrors, is_preferred);
    std::optional<Error> refusal;
    for (const DataFileRef& mirror : mirrors) {
        const std::optional<Target> target = target_in(attempt, mirror);
        if (!target) continue;
        const io::Payload room = attempt.data.sub(0, std::min(attempt.data.size(), mirror->max_read));
        const io::TimePoint began = environment_.loop.now();
        mirror->statistics.reads.begin(began, room.size());
        Result<ReadReply> reply = co_await servers_.read(*mirror->server, *target, room);
        if (reply && (reply->count > room.size() || (reply->count == 0 && !reply->at_end)))
            reply = absurd_reply("an impossible count for a READ");
        mirror->statistics.reads.end(began, environment_.loop.now(), room.size(), reply ? reply->count : 0);
        if (reply && attempt.segment->is_void) break;
        if (reply) {
            attempt.layout.of_reads.strikes = 0;
            report_statistics(attempt, *mirror);
            co_return std::optional(StripeRead{room.size(), *reply});
        }
        note_failure(attempt, *mirror, reply.error(), cancellation);
        if (attempt.callers_error) co_return std::optional<StripeRead>();
        if (reply.error().layer() == Layer::nfs) refusal = reply.error();
    }
    if (attempt.segment->is_void) co_return std::optional<StripeRead>();
    if (refusal) strike(attempt.layout, attempt.mode, *refusal);
    if (!attempt.layout.errors.empty()) start_return(attempt.layout);
    co_return std::optional<StripeRead>();
}

io::Task<std::optional<Layouts::StripeRead>> Layouts::read_stripe(OpenContext& file, uint64_t offset,
                                                                  io::Payload destination) {
    return by_layout<StripeRead>(file, IoMode::read, offset, destination,
                                 [this](Attempt& attempt) { return read_mirrors(attempt); });
}

io::Task<uint64_t> Layouts::ask_size(OpenContext& file) {
    nfs4::Op<nfs4::PutFh> put(file.handle);
    nfs4::Op<nfs4::GetAttr> attributes(nfs4::Bitmap{nfs4::Attribute::size});
    nfs4::Compound compound("GETATTR", file.caller(), put, attributes);
    CO_TRY(co_await session_.run(compound));
    if (!attributes.result.present.has(nfs4::Attribute::size)) co_return absurd_reply("no size for a file");
    co_return attributes.result.file.size;
}

// A data file may end before its file does, and what lies between is a hole (RFC 8881, section 13.10). Only a
// size from before the READ proves that: a later one may count data that was written in between.
io::Task<ReadReply> Layouts::read(OpenContext& file, uint64_t offset, io::Payload destination) {
    for (uint64_t size_before = 0;;) {
        CO_ASSIGN(const std::optional<StripeRead> read, co_await read_stripe(file, offset, destination));
        if (!read) break;
        const size_t found = read->reply.count;
        if (!read->reply.at_end || found == read->asked) co_return ReadReply{found, false};
        CO_ASSIGN(const uint64_t size, co_await ask_size(file));
        if (found > 0 || size <= offset) co_return ReadReply{found, size <= offset + found};
        if (destination.is_on_device()) break;
        if (size_before > 0) {
            const size_t count = std::min<uint64_t>(read->asked, std::min(size, size_before) - offset);
            fill_with_zeros(destination.sub(0, count));
            co_return ReadReply{count, offset + count == size};
        }
        size_before = size;
    }
    note_fallback(file, rpc::DataFlow::read, offset);
    const size_t size = std::min<uint64_t>(destination.size(), stripe_left(file, offset));
    co_return co_await metadata_.read_here(file, offset, destination.sub(0, size));
}

io::Task<void> Layouts::write_mirror(Attempt& attempt, DataFileRef mirror, Target target, Stability stability,
                                     Result<WriteReply>& reply) {
    const size_t size = attempt.data.size();
    const io::TimePoint began = environment_.loop.now();
    mirror->statistics.writes.begin(began, size);
    reply = co_await servers_.write(*mirror->server, target, attempt.data, stability);
    if (reply && (reply->count == 0 || reply->count > size))
        reply = absurd_reply("an impossible count for a WRITE");
    mirror->statistics.writes.end(began, environment_.loop.now(), size, reply ? reply->count : 0);
    co_return {};
}

// It has succeeded only as far as every mirror has the data.
io::Task<std::optional<WriteReply>> Layouts::write_mirrors(Attempt& attempt, Stability stability) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    const std::optional<WriteReply> failed;
    FileLayout& layout = attempt.layout;
    const Segment& segment = *attempt.segment;
    std::vector<DataFileRef> mirrors;
    std::vector<Target> targets;
    bool has_all = true;
    for (const DataFileRef& mirror : segment.extent_at(attempt.offset).mirrors) {
        const std::optional<Target> target = target_in(attempt, mirror);
        has_all = target ? has_all || segment.writes_one_mirror : false;
        if (!target) continue;
        mirrors.push_back(mirror);
        targets.push_back(*target);
        attempt.data = attempt.data.sub(0, std::min(attempt.data.size(), mirror->max_write));
        if (segment.writes_one_mirror) break;
    }
    if (!has_all) {
        if (!layout.errors.empty()) start_return(layout);
        co_return failed;
    }

    std::vector<Result<WriteReply>> replies(mirrors.size(), Error(Layer::system, ENOMEM));
    io::TaskGroup writes(environment_.loop);
    for (size_t i = 0; i < mirrors.size(); ++i)
        writes.spawn(
            write_mirror(attempt, mirrors[i], targets[i], stability, replies[i]).under(cancellation));
    (void)co_await writes.join();
    if (segment.is_void) co_return failed;

    WriteReply whole{
        .count = attempt.data.size(), .stability = Stability::file_sync, .server = ServerId::by_layout};
    for (size_t i = 0; i < mirrors.size(); ++i) {
        if (!replies[i]) {
            note_failure(attempt, *mirrors[i], replies[i].error(), cancellation);
            has_all = false;
            continue;
        }
        note_written(attempt, mirrors[i], *replies[i]);
        whole.count = std::min(whole.count, replies[i]->count);
        if (replies[i]->stability != Stability::file_sync) whole.stability = Stability::unstable;
        report_statistics(attempt, *mirrors[i]);
    }
    if (!has_all) co_return failed;
    if (segment.needs_layout_commit) {
        layout.uncommitted.start = std::min(layout.uncommitted.start, attempt.offset);
        layout.uncommitted.end = std::max(layout.uncommitted.end, attempt.offset + whole.count);
        layout.uncommitted.credential = attempt.open.credential;
        whole.stability = Stability::unstable;
    }
    if (whole.stability == Stability::file_sync) layout.of_writes.strikes = 0;
    whole.verifier = std::bit_cast<Verifier>(layout.epoch);
    co_return std::optional(whole);
}

// What the metadata server has only in its memory could reach a data server after newer data has. So it is
// committed before a layout is used, and beside a layout it is written stable.
io::Task<WriteReply> Layouts::write(OpenContext& file, uint64_t offset, io::Payload source,
                                    Stability stability) {
    FileLayout& layout = find_or_add(nfs4::state_of(file));
    const bool is_resting =
        environment_.loop.now() < layout.of_writes.rests_until || !session_.has_backchannel();
    if (!is_resting || layout.find(IoMode::read_write, offset)) {
        const Caller caller = file.caller();
        if (const uint64_t unstable = layout.unstable_at_metadata_server; unstable > 0) {
            CO_TRY(co_await commit_at_metadata_server(layout, caller));
            if (layout.unstable_at_metadata_server == unstable) layout.unstable_at_metadata_server = 0;
        }
        auto writing =
            by_layout<WriteReply>(file, IoMode::read_write, offset, source,
                                  [=, this](Attempt& attempt) { return write_mirrors(attempt, stability); });
        metadata_.state().note_change(file.handle);
        const Result<std::optional<WriteReply>> written = co_await writing;
        metadata_.state().note_change(file.handle);
        CO_TRY(written);
        if (*written) co_return **written;
    }
    note_fallback(file, rpc::DataFlow::write, offset);
    if (layout.find(IoMode::read_write, offset)) stability = Stability::file_sync;
    const size_t size = std::min<uint64_t>(source.size(), stripe_left(file, offset));
    CO_ASSIGN(const WriteReply reply,
              co_await metadata_.write_here(file, offset, source.sub(0, size), stability));
    if (reply.stability == Stability::unstable) layout.unstable_at_metadata_server = ++last_epoch_;
    co_return reply;
}

} // namespace nfsrdma::pnfs
