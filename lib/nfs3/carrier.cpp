// NFSv3 on a further thread's connections.
#include "lib/core/carrier.hpp"

#include "lib/nfs3/data_calls.hpp"
#include "lib/nfs3/operations.hpp"

namespace nfsrdma::nfs3 {
namespace {

class StatelessCarrier final : public Carrier {
public:
    StatelessCarrier(rpc::Client& client, Caller mounter, const Entry& root)
        : client_(client), mounter_(mounter), root_(root) {}

    io::Task<ReadReply> read(const Ticket& ticket, uint64_t offset, io::Payload destination) override {
        ReadCall call(ticket.file->caller(), ticket.file->handle, offset, destination);
        CO_TRY(co_await call.request.run(client_));
        co_return call.reply();
    }

    io::Task<WriteReply> write(const Ticket& ticket, uint64_t offset, io::Payload source,
                               Stability stability) override {
        WriteCall call(*ticket.file, offset, source, stability);
        CO_TRY(co_await call.request.run(client_));
        co_return call.reply();
    }

    io::Task<void> check(io::TimePoint deadline) override {
        const Caller caller{mounter_.credential, deadline};
        CO_ASSIGN(const auto verdict, co_await vet_by_root(client_, nullptr, caller, root_));
        if (verdict == rpc::PathVetter::Verdict::same_server) co_return {};
        co_return Error(Layer::mount, EXDEV, "its connection does not reach the same server and export");
    }

    io::Task<rpc::PathVetter::Verdict> vet(rpc::Path& path) override {
        return vet_by_root(client_, &path, mounter_, root_);
    }

private:
    rpc::Client& client_;
    Caller mounter_;
    const Entry& root_;
};

} // namespace

io::Task<rpc::PathVetter::Verdict> vet_by_root(rpc::Client& client, rpc::Path* path, Caller mounter,
                                               const Entry& root) {
    Request<GetAttr> request(mounter);
    request.arguments = to_wire(root.handle);
    request.only_path = path;
    const Result<void> answered = co_await request.run(client);
    if (!answered && answered.error().layer() != Layer::nfs) co_return answered.error();
    const Attributes seen = from_wire(request.result());
    const bool is_same =
        answered && seen.fsid == root.attributes.fsid && seen.fileid == root.attributes.fileid;
    co_return is_same ? rpc::PathVetter::Verdict::same_server : rpc::PathVetter::Verdict::another_server;
}

std::unique_ptr<Carrier> Operations::make_carrier(rpc::Client& client) const {
    return std::make_unique<StatelessCarrier>(client, Caller{mounter_}, root_);
}

std::optional<Ticket> Operations::ticket_for(const OpenFile& file) const {
    if (locks_.guards(file) || file.broken) return std::nullopt;
    return Ticket{&file};
}

} // namespace nfsrdma::nfs3
