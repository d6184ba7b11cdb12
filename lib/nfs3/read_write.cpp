// READ and WRITE, by the backend and on a worker's connections.
#include <sys/stat.h>

#include "lib/nfs3/data_calls.hpp"
#include "lib/nfs3/operations.hpp"
#include "lib/proto/channel_ops.hpp"

namespace nfsrdma::nfs3 {
namespace {

class StatelessChannel final : public ChannelOps {
public:
    StatelessChannel(rpc::Client& client, Caller mounter, const Entry& root)
        : client_(client), mounter_(mounter), root_(root) {}

    io::Task<ReadReply> read(const IoTarget& target, uint64_t offset, io::Payload destination) override {
        ReadCall call(target.context->caller(), target.context->handle, offset, destination);
        CO_TRY(co_await call.request.run(client_));
        co_return call.reply();
    }

    io::Task<WriteReply> write(const IoTarget& target, uint64_t offset, io::Payload source,
                               Stability stability) override {
        WriteCall call(target.context->caller(), target.context->handle, offset, source, stability);
        CO_TRY(co_await call.request.run(client_));
        co_return call.reply();
    }

    io::Task<void> check(io::TimePoint deadline) override {
        const Caller caller{mounter_.credential, deadline};
        CO_ASSIGN(const auto verdict, co_await detect_trunking_by_root(client_, nullptr, caller, root_));
        if (verdict == rpc::TrunkingDetector::Verdict::same_server) co_return {};
        co_return Error(Layer::mount, EXDEV, "its connection does not reach the same server and export");
    }

    io::Task<rpc::TrunkingDetector::Verdict> detect_trunking(rpc::Path& path) override {
        return detect_trunking_by_root(client_, &path, mounter_, root_);
    }

private:
    rpc::Client& client_;
    Caller mounter_;
    const Entry& root_;
};

} // namespace

io::Task<rpc::TrunkingDetector::Verdict> detect_trunking_by_root(rpc::Client& client, rpc::Path* path,
                                                                 Caller mounter, const Entry& root) {
    ProcedureCall<GetAttr> request(mounter);
    request.arguments = to_wire(root.handle);
    request.only_path = path;
    const Result<void> answered = co_await request.run(client);
    if (!answered && answered.error().layer() != Layer::nfs) co_return answered.error();
    const Attributes seen = from_wire(request.result());
    const bool is_same =
        answered && seen.fsid == root.attributes.fsid && seen.fileid == root.attributes.fileid;
    co_return is_same ? rpc::TrunkingDetector::Verdict::same_server
                      : rpc::TrunkingDetector::Verdict::another_server;
}

io::Task<ReadReply> Operations::read(OpenContext& file, uint64_t offset, io::Payload destination) {
    ReadCall call(file.caller(), file.handle, offset, destination);
    locks_.guard(call.request, file);
    CO_TRY(co_await call.request.run(client_));
    co_return call.reply();
}

// A server lets a file's owner read it whatever its mode, and anyone who may execute it. So this does without
// ACCESS only where the mode shows that neither matters.
io::Task<ReadByName> Operations::read_by_name(Caller caller, const FileHandle& directory, NamedRead read) {
    const Error needs_opening(Layer::usage, EOPNOTSUPP);
    Entry at{directory, {.type = FileType::directory}};
    for (const std::string& name : read.names) {
        if (at.attributes.type != FileType::directory) co_return needs_opening;
        CO_ASSIGN(at, co_await lookup(caller, at.handle, name));
    }
    const uint32_t readable = at.attributes.permissions & 0444;
    const uint32_t executable = at.attributes.permissions & 0111;
    const bool mode_decides = (readable & S_IRUSR) != 0 && (executable << 2 & ~readable) == 0;
    const uint64_t left = at.attributes.size - std::min(at.attributes.size, read.offset);
    const bool is_too_large = read.wants_whole_file && left > read.destination.size();
    if (at.attributes.type != FileType::regular || !mode_decides || is_too_large) co_return needs_opening;

    // Asking for no more than is there lets a small file come inline. One byte more shows that it has not
    // grown.
    const io::Payload room = read.destination.sub(0, std::min<uint64_t>(read.destination.size(), left + 1));
    ReadCall call(caller, at.handle, read.offset, room);
    CO_TRY(co_await call.request.run(client_));
    co_return ReadByName{at.handle, call.reply()};
}

io::Task<WriteReply> Operations::write(OpenContext& file, uint64_t offset, io::Payload source,
                                       Stability stability) {
    WriteCall call(file.caller(), file.handle, offset, source, stability);
    locks_.guard(call.request, file);
    CO_TRY(co_await call.request.run(client_));
    co_return call.reply();
}

std::unique_ptr<ChannelOps> Operations::make_channel_ops(rpc::Client& client) {
    return std::make_unique<StatelessChannel>(client, Caller{mounter_}, root_);
}

std::optional<IoTarget> Operations::target_for(const OpenContext& file) const {
    if (locks_.guards(file) || file.broken) return std::nullopt;
    return IoTarget{&file};
}

} // namespace nfsrdma::nfs3
