// READ and WRITE, by the backend and on a worker's connections.
#include "lib/nfs4/data_calls.hpp"
#include "lib/nfs4/operations.hpp"
#include "lib/proto/channel_ops.hpp"

namespace nfsrdma::nfs4 {
namespace {

// It has a session of its own, under the client's one id (RFC 8881, section 2.10.5), so that the two share no
// slots. It repairs nothing, so no call of its own waits for a recovery.
class SessionChannel final : public ChannelOps {
public:
    SessionChannel(rpc::Client& client, Session& first) : first_(first), session_(client, first) {}

    io::Task<ReadReply> read(const IoTarget& target, uint64_t offset, io::Payload destination) override {
        ReadCall call(target.context->caller(), target.context->handle,
                      {target.stateid_sequence, target.stateid}, offset, destination);
        CO_TRY(co_await session_.run_in_recovery(call.compound));
        co_return call.reply();
    }

    io::Task<WriteReply> write(const IoTarget& target, uint64_t offset, io::Payload source,
                               Stability stability) override {
        WriteCall call(target.context->caller(), target.context->handle,
                       {target.stateid_sequence, target.stateid}, offset, source, stability);
        CO_TRY(co_await session_.run_in_recovery(call.compound));
        co_return call.reply();
    }

    io::Task<void> create_session(io::TimePoint deadline) override {
        CO_ASSIGN(grant_, co_await first_.create_another(grant_.session, deadline));
        co_return {};
    }
    void join_session() override { session_.join(grant_); }
    bool has_lost_session() const override { return session_.needs.session; }

    io::Task<void> check(io::TimePoint deadline) override {
        if (has_lost_session()) co_return error_of(Status::bad_session);
        co_return co_await session_.renew(session_.machine(deadline));
    }

    // Only the server that made the session knows it.
    io::Task<rpc::TrunkingDetector::Verdict> detect_trunking(rpc::Path& path) override {
        CO_TRY(co_await session_.bind_connection(&path));
        co_return rpc::TrunkingDetector::Verdict::same_server;
    }

private:
    Session& first_;
    SessionGrant grant_;
    Session session_;
};

} // namespace

const StateId* Operations::settled_stateid(const OpenContext& file) const {
    const auto& description = static_cast<const Description&>(file);
    if (file.broken || !description.file->locks.empty() || session_.is_held_back()) return nullptr;
    return State::stateid_for(description, false);
}

io::Task<ReadReply> Operations::read(OpenContext& file, uint64_t offset, io::Payload destination) {
    LayoutDriver* layouts = layouts_of(file);
    return layouts != nullptr ? layouts->read(file, offset, destination)
                              : read_here(file, offset, destination);
}

io::Task<WriteReply> Operations::write(OpenContext& file, uint64_t offset, io::Payload source,
                                       Stability stability) {
    LayoutDriver* layouts = layouts_of(file);
    return layouts != nullptr ? layouts->write(file, offset, source, stability)
                              : write_here(file, offset, source, stability);
}

uint64_t Operations::stripe_left(const OpenContext& file, uint64_t offset) const {
    const LayoutDriver* layouts = layouts_of(file);
    return layouts != nullptr ? layouts->stripe_left(file, offset) : UINT64_MAX;
}

// Most reads do without run_io(), whose frame would be a fair part of their cost.
io::Task<ReadReply> Operations::read_here(OpenContext& file, uint64_t offset, io::Payload destination) {
    ReadCall call(file.caller(), file.handle, {}, offset, destination);
    if (const StateId* stateid = settled_stateid(file)) {
        call.fetch.arguments.stateid = session_.as_sent(*stateid);
        const Result<void> outcome = co_await session_.run(call.compound);
        if (outcome) co_return call.reply();
        const Status status = status_of(outcome);
        if (!is_lost_state(status) && status != Status::old_stateid) co_return outcome.error();
    }
    const std::array uses{StateUse{file, call.fetch.arguments.stateid}};
    CO_TRY(co_await state_.run_io(call.compound, uses));
    co_return call.reply();
}

// With the anonymous stateid. ACCESS is there because READ also serves whoever may only execute.
io::Task<ReadByName> Operations::read_by_name(Caller caller, const FileHandle& directory, NamedRead read) {
    // A layout needs an open.
    if (state_.layouts != nullptr && state_.usual_layout_type != LayoutType::none)
        co_return Error(Layer::usage, EOPNOTSUPP);
    Op<PutFh> put(directory);
    Op<GetFh> handle;
    Op<Access> check;
    Op<Read> fetch(StateId{}, read.offset, static_cast<uint32_t>(read.destination.size()));
    Compound compound("READ", caller, put);
    const Lookups lookups(compound, read.names, session_.channel());
    if (lookups.count() < read.names.size()) co_return Error(Layer::usage, EOPNOTSUPP);
    compound.add(handle);
    compound.add(check);
    compound.add(fetch);
    compound.sink = fetch.result.data.memory = read.destination;
    CO_TRY(co_await session_.run(compound));
    if ((check.result.rights & rights::read) == 0) co_return Error(Layer::nfs, EACCES);
    co_return ReadByName{handle.result, {fetch.result.data.length, fetch.result.at_end}};
}

io::Task<WriteReply> Operations::write_here(OpenContext& file, uint64_t offset, io::Payload source,
                                            Stability stability) {
    WriteCall call(file.caller(), file.handle, StateId(), offset, source, stability);
    Op<GetAttr> after(Bitmap{Attribute::change, Attribute::size, Attribute::modified});
    if (may_be_kept(offset, source.size(), stability)) call.compound.add(after);
    const std::array uses{StateUse{file, call.store.arguments.stateid}};
    CO_TRY(co_await change(file.handle, call.compound, uses));
    WriteReply reply = call.reply();
    if (after.succeeded()) reply.after.emplace(after.result.file);
    co_return reply;
}

std::unique_ptr<ChannelOps> Operations::make_channel_ops(rpc::Client& client) {
    return std::make_unique<SessionChannel>(client, session_);
}

std::optional<IoTarget> Operations::target_for(const OpenContext& file) const {
    const StateId* stateid = settled_stateid(file);
    if (stateid == nullptr || layouts_of(file) != nullptr) return std::nullopt;
    return IoTarget{&file, stateid->other, session_.as_sent(*stateid).sequence};
}

} // namespace nfsrdma::nfs4
