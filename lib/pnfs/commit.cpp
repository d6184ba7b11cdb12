// Making written data stable on the data servers, and known to the metadata server (invariant 1).
#include <bit>

#include "lib/nfs4/data_calls.hpp"
#include "lib/pnfs/layouts.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::pnfs {
namespace {

Error lost() {
    return {Layer::nfs, EIO, "written data may be missing from a data server"};
}

} // namespace

// The verifier of a server that restarts between two writes vouches only for the second.
void Layouts::note_written(const Attempt& attempt, const DataFileRef& mirror, const WriteReply& reply) {
    FileLayout& layout = attempt.layout;
    if (reply.stability == Stability::file_sync) return;
    const DataFileRef committer = attempt.segment->commits_at_metadata_server ? nullptr : mirror;
    std::vector<Uncommitted::Entry>& unstable = layout.uncommitted.unstable;
    auto known = std::ranges::find(unstable, committer, &Uncommitted::Entry::committer);
    if (known == unstable.end()) known = unstable.insert(known, {committer, reply.verifier});
    if (std::exchange(known->verifier, reply.verifier) != reply.verifier) layout.epoch = ++last_epoch_;
    known->credential = committer && mirror->credential ? mirror->credential : attempt.open.credential;
}

void Layouts::lose_uncommitted(FileLayout& layout) {
    layout.epoch = ++last_epoch_;
    layout.uncommitted = {};
}

// A commit that was cancelled would count as one that failed.
io::Task<Verifier> Layouts::commit(nfs4::FileState& file) {
    return io::detachable(tasks_, commit_in_turn(file.shared_from_this()));
}

io::Task<Verifier> Layouts::commit_in_turn(FileRef file) {
    FileLayout& layout = layout_of(*file);
    const auto turn = co_await layout.committing.acquire();
    const uint64_t epoch = layout.epoch;
    const Uncommitted written = std::exchange(layout.uncommitted, {});
    io::TaskGroup commits(environment_.loop);
    for (const Uncommitted::Entry& entry : written.unstable) commits.spawn(commit_data_file(layout, entry));
    Result<void> outcome = co_await commits.join();
    if (outcome && written.end > 0) outcome = co_await commit_layout(layout, written, epoch);
    if (outcome && !written.is_empty()) layout.of_writes.strikes = 0;
    // What was written meanwhile stays listed, since its writer may have been told of a later epoch.
    if (!outcome) layout.epoch = ++last_epoch_;
    // Sending it all again would only add another wait for the metadata server, or for a ticket.
    if (!outcome && (outcome.error().layer() != Layer::nfs || rpc::lacks_ticket(outcome)))
        co_return outcome.error();
    co_return std::bit_cast<Verifier>(layout.epoch);
}

io::Task<Verifier> Layouts::commit_at_metadata_server(const FileLayout& layout, Caller caller) {
    nfs4::CommitCall call(caller, layout.file.handle);
    CO_TRY(co_await session_.run(call.compound));
    co_return call.stabilise.result;
}

io::Task<void> Layouts::commit_data_file(FileLayout& layout, Uncommitted::Entry entry) {
    const DataFileRef& mirror = entry.committer;
    const Caller caller{entry.credential.get()};
    const std::function<bool()> may_retry = patience_for(layout, nullptr);
    const Target target{{caller.credential, io::never, &may_retry}, mirror ? &mirror->handle : nullptr};
    // Waiting for a server that is known to be down would only hold up the data's other ways.
    Result<Verifier> verifier = Error(Layer::transport, EHOSTDOWN);
    if (!mirror) {
        verifier = co_await commit_at_metadata_server(layout, caller);
    } else if (!servers_.is_down(*mirror->server)) {
        verifier = co_await servers_.commit(*mirror->server, target);
    }
    if (verifier) co_return *verifier == entry.verifier ? Result<void>() : lost();
    if (rpc::lacks_ticket(verifier.error())) co_return verifier.error();
    if (mirror) record_error(layout, *mirror, verifier.error(), nfs4::Commit::opcode, 0, nfs4::to_the_end);
    if (verifier.error().layer() == Layer::nfs) strike(layout, IoMode::read_write, verifier.error());
    start_return(layout);
    co_return mirror ? lost() : verifier.error();
}

io::Task<void> Layouts::commit_layout(FileLayout& layout, const Uncommitted& written, uint64_t epoch) {
    nfs4::Op<nfs4::PutFh> put(layout.file.handle);
    nfs4::Op<nfs4::LayoutCommit> tell(layout.file.layout_type, written.start, written.end - written.start);
    nfs4::Compound compound("LAYOUTCOMMIT", {written.credential.get()}, put, tell);
    compound.prepare = [&]() -> Result<void> {
        if (!layout.stateid || layout.epoch != epoch) return lost();
        tell.arguments.stateid = *layout.stateid;
        return {};
    };
    metadata_.state().note_change(layout.file.handle);
    Result<void> outcome = co_await session_.run(compound);
    // A recall or a grant has crossed it.
    if (nfs4::status_of(outcome) == Status::old_stateid) outcome = co_await session_.run(compound);
    metadata_.state().note_change(layout.file.handle);
    if (nfs4::status_of(outcome) == Status::ok) co_return outcome;
    strike(layout, IoMode::read_write, outcome.error().prefixed("LAYOUTCOMMIT"));
    start_return(layout);
    co_return outcome;
}

} // namespace nfsrdma::pnfs
