// What follows a data server's failure, and what the metadata server is told of data servers.
#include "lib/pnfs/layouts.hpp"

namespace nfsrdma::pnfs {
namespace {

using namespace std::chrono_literals;

// One refusal is how a server fences a layout. A second in a row shows that new layouts are no better.
constexpr unsigned most_strikes = 2;
constexpr io::Duration short_rest = 2s;
constexpr io::Duration long_rest = 30s;
constexpr size_t most_told = 64;

uint32_t opcode_for(IoMode mode) {
    return mode == IoMode::read ? nfs4::Read::opcode : nfs4::Write::opcode;
}

// NFSv3's numbers are also NFSv4's. Linux, too, says NXIO of a server that it cannot reach.
Status status_for(const Error& error) {
    if (error.layer() != Layer::nfs) return Status::no_device;
    return error.status() != 0 ? static_cast<Status>(error.status()) : Status::io_error;
}

bool is_lack_of_room(const Error& error) {
    return error.code() == ENOSPC || error.code() == EDQUOT || error.code() == EFBIG;
}

} // namespace

// Whether a call that a data server has put off may be sent again (invariant 3). A COMMIT needs no segment.
std::function<bool()> Layouts::patience_for(const FileLayout& layout, const Segment* segment) const {
    return [this, &layout, segment, until = environment_.loop.recently() + patience_with_delays_] {
        const bool holds = segment == nullptr ||
                           (!segment->is_void && !layout.is_returning && !session_.may_have_lost_state());
        return holds && environment_.loop.now() < until;
    };
}

// The metadata server hears of each outage once, and may then leave that server out of the next layout. One
// that the client has never reached may have an address that is none for it, and so is not waited for.
bool Layouts::is_usable(Attempt& attempt, const DataFileRef& mirror) {
    const DataServer* server = mirror->server ? mirror->server->get() : nullptr;
    if (server != nullptr && attempt.data.is_on_device() && server->latest.protocol != Protocol::rdma) {
        attempt.is_for_metadata_server = true;
        return false;
    }
    if (server != nullptr && !servers_.is_down(*mirror->server)) return true;
    const Error& error = server != nullptr ? *server->failure : mirror->server.error();
    if (server == nullptr) tell_once(error);
    attempt.has_met_outage = attempt.has_met_outage || (server != nullptr && server->was_ever_reached);
    const auto told = attempt.layout.told_outage.find({mirror->device, server});
    if (told == attempt.layout.told_outage.end() || (server != nullptr && told->second != server->outages))
        record_error(attempt.layout, *mirror, error, opcode_for(attempt.mode), attempt.offset,
                     attempt.data.size());
    return false;
}

void Layouts::note_failure(Attempt& attempt, DataFile& mirror, const Error& error,
                           const io::Cancellation* cancellation) {
    FileLayout& layout = attempt.layout;
    const bool is_write = attempt.mode == IoMode::read_write;
    const bool is_own = is_callers_own(error, cancellation);
    if (is_own) attempt.callers_error = rpc::lacks_ticket(error) ? error : cancellation->reason();
    // A WRITE that was given up may yet run, or have reached only some mirrors.
    if (attempt.segment->is_void || (is_own && !is_write)) return;

    const Error told = is_own ? nfs4::error_of(Status::io_error) : error;
    const bool is_news = !is_write && !std::exchange(mirror.has_failed_read, true);
    const nfs4::IoError report =
        record_error(layout, mirror, told, opcode_for(attempt.mode), attempt.offset, attempt.data.size());
    if (!is_own && error.layer() != Layer::nfs && (*mirror.server)->was_ever_reached)
        attempt.has_met_outage = true;
    if (is_news && attempt.segment->stripes.front().size() > 1)
        tasks_.spawn(tell(layout.file.shared_from_this(), "LAYOUTERROR", nfs4::LayoutError{{}, report}));
    if (!is_write) return;
    // Only the metadata server knows whether there is room elsewhere.
    if (is_lack_of_room(error)) attempt.is_for_metadata_server = true;
    if (!is_own && error.layer() == Layer::nfs) strike(layout, attempt.mode, error);
    start_return(layout); // invariant 4
}

// The device may have moved.
nfs4::IoError Layouts::record_error(FileLayout& layout, const DataFile& mirror, const Error& error,
                                    uint32_t opcode, uint64_t offset, uint64_t length) {
    const DataServer* server = mirror.server ? mirror.server->get() : nullptr;
    const nfs4::IoError report{
        offset, length, layout.stateid.value_or(StateId()), mirror.device, status_for(error), opcode};
    if (server == nullptr || server->failure) {
        layout.told_outage[{mirror.device, server}] = server != nullptr ? server->outages : 0;
        devices_.forget(layout.file.layout_type, mirror.device);
    }
    const auto same = std::ranges::find_if(layout.errors, [&](const nfs4::IoError& each) {
        return each.device == report.device && each.status == report.status && each.opcode == opcode;
    });
    if (same != layout.errors.end()) {
        const bool is_endless = same->length == nfs4::to_the_end || length == nfs4::to_the_end;
        const uint64_t end = std::max(same->offset + same->length, offset + length);
        same->offset = std::min(same->offset, offset);
        same->length = is_endless ? nfs4::to_the_end : end - same->offset;
        return report;
    }
    if (layout.errors.size() < FlexReturn::most_errors) layout.errors.push_back(report);
    environment_.tracer.emit<trace::Event::pnfs_error>({}, layout.trace_id(), report.status, opcode,
                                                       server != nullptr ? server->name() : "");
    return report;
}

// Each layout counts once, however many of its calls fail.
void Layouts::strike(FileLayout& layout, IoMode mode, const Error& error) {
    if (std::exchange(layout.standing(mode).was_struck, true)) return;
    if (++layout.standing(mode).strikes >= most_strikes)
        rest(layout, mode, error.prefixed("its layouts are refused"));
}

void Layouts::rest(FileLayout& layout, IoMode mode, const Error& error) {
    const Status status = nfs4::status_of(error);
    layout.standing(mode).rests_until =
        environment_.loop.now() + (is_passing(status) ? short_rest : long_rest);
    // It is the server's own wish.
    if (!is_passing(status) && status != Status::layout_unavailable) tell_once(error);
}

void Layouts::tell_once(const Error& error) {
    if (told_.size() < most_told && told_.insert(error.message()).second)
        environment_.warn("a file's data goes through the metadata server: " + error.message());
}

// NFSv4.1 has neither operation, and hears of both at the return.
template <class Arguments>
io::Task<void> Layouts::tell(FileRef file, std::string_view name, Arguments arguments) {
    if (session_.minor_version() < 2 || unsupported_.contains(Arguments::opcode)) co_return {};
    const rpc::SharedCredential credential = layout_of(*file).credential;
    nfs4::Op<nfs4::PutFh> put(file->handle);
    nfs4::Op<Arguments> report;
    report.arguments = std::move(arguments);
    nfs4::Compound compound(name, {credential.get()}, put, report);
    const Result<void> outcome = co_await session_.run(compound);
    if (!outcome && outcome.error().code() == EOPNOTSUPP) unsupported_.insert(Arguments::opcode);
    co_return {};
}

FlexStatistics Layouts::statistics_of(const FileLayout& layout, const Segment& segment,
                                      const DataFile& mirror) const {
    const FlexLatency reads = mirror.statistics.reads.totals();
    const FlexLatency writes = mirror.statistics.writes.totals();
    return {{layout.stateid.value_or(StateId()), reads.calls_ended, reads.bytes_moved, writes.calls_ended,
             writes.bytes_moved, mirror.device},
            {to_wire((*mirror.server)->latest), mirror.handle, reads, writes,
             to_wire(environment_.loop.now() - segment.granted)}};
}

void Layouts::report_statistics(const Attempt& attempt, DataFile& mirror) {
    const Segment& segment = *attempt.segment;
    const io::TimePoint now = environment_.loop.recently();
    if (!segment.report_interval || attempt.layout.is_returning ||
        now < std::max(mirror.statistics.reported, segment.granted) + *segment.report_interval)
        return;
    mirror.statistics.reported = now;
    const FlexStatistics seen = statistics_of(attempt.layout, segment, mirror);
    tasks_.spawn(tell(attempt.layout.file.shared_from_this(), "LAYOUTSTATS",
                      nfs4::LayoutStats{{}, seen.totals, LayoutType::flexible_files, to_body(seen.update)}));
}

FlexReturn Layouts::report_of(const FileLayout& layout) const {
    FlexReturn report{{layout.errors}};
    for (nfs4::IoError& error : report.errors.items) error.stateid = layout.stateid.value_or(StateId());
    for (const SegmentRef& segment : layout.segments) {
        for (const std::vector<DataFileRef>& mirrors : segment->stripes) {
            for (const DataFileRef& mirror : mirrors) {
                if (!mirror->statistics.is_empty() &&
                    report.statistics.items.size() < FlexReturn::most_statistics)
                    report.statistics.items.push_back(statistics_of(layout, *segment, *mirror));
            }
        }
    }
    return report;
}

} // namespace nfsrdma::pnfs
