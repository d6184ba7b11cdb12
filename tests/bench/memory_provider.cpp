// Takes the place of the verbs provider and of MOUNT at link time, so that the client can be measured alone.
//
// Like an adapter with memory windows it needs no system call. It answers a READ at once, with the data in
// its Write chunk and the key invalidated. The simulation's servers answer everything else.
#include <boost/circular_buffer.hpp>

#include <list>
#include <mutex>

#include "rpc/mount_protocol.hpp"
#include "tests/simulation/nfs3_service.hpp"
#include "tests/simulation/nfs4_service.hpp"
#include "xprtrdma/private_data.hpp"
#include "xprtrdma/verbs/provider.hpp"

namespace nfsrdma::rdma {
namespace {

using namespace simulation;

constexpr uint32_t credits = 128;
constexpr size_t file_size = size_t{64} << 20;

// One for the process. Its clock stands still.
class Server {
public:
    static Server& get() {
        static Server server;
        return server;
    }

    Blob answer(uint32_t version, uint32_t procedure, uint32_t xid, xdr::Decoder arguments) {
        const std::lock_guard lock(mutex_);
        const Invocation call{xid, procedure, "", {}};
        if (procedure == 0) return {};
        if (version == 3) return nfs3_.run(call, arguments).value_or(Answer{}).results;
        xdr::Decoder in = arguments;
        const auto [tag, minor, count, opcode] = in.read<std::array<uint32_t, 4>>();
        if (opcode != nfs4::Sequence::opcode) return nfs4_.run(call, arguments).value_or(Answer{}).results;
        Answer body{xdr::to_bytes(nfs4::Sequence::opcode, status::ok, confirm(in)), {}};
        return nfs4_.run_operations(in, count, std::move(body)).results;
    }

    // Slots go unchecked, since READs use them without coming here.
    static nfs4::SequenceResult confirm(xdr::Decoder& in) {
        auto use = in.read<nfs4::SlotUse>();
        in.read<bool>();
        use.highest_slot = credits - 1;
        return {use, use.highest_slot};
    }

private:
    Server() { storage_.add("bench", {FileType::regular, Blob(file_size)}); }

    std::mutex mutex_;
    World world_;
    Storage storage_{world_};
    Nfs3Service nfs3_{world_, storage_};
    Nfs4Service nfs4_{world_, storage_, credits, false};
};

class MemoryProvider final : public Provider {
public:
    explicit MemoryProvider(io::Loop& loop) : loop_(loop) {}

    Result<void> open(const io::Address& peer, const io::Address& /*source*/, QueueDepths wanted,
                      Listener& listener) override {
        address_ = peer;
        listener_ = &listener;
        capabilities_ = {.depths = wanted, .fast_registration = true, .description = "answers from memory"};
        receives_.set_capacity(wanted.receive);
        completions_.set_capacity(wanted.send + wanted.receive);
        loop_.post(opened_);
        return {};
    }
    Result<void> connect(io::ConstBytes /*private_data*/) override {
        loop_.post(established_);
        return {};
    }
    void close() override { keys_.clear(); }

    const Capabilities& capabilities() const override { return capabilities_; }
    Result<void> register_messages(io::Bytes /*memory*/) override { return {}; }
    io::Address local_address() const override { return address_; }
    Result<Key*> create_key() override { return &keys_.emplace_back(); }
    Result<void> map(Key& key, const io::Slice& memory, Access /*access*/) override {
        key.segment = {++last_handle_, static_cast<uint32_t>(memory.size),
                       reinterpret_cast<uintptr_t>(memory.data)};
        return {};
    }
    Result<void> unmap(Key& /*key*/) override { return {}; }

    Result<void> post(std::span<const WorkRequest> batch) override {
        for (const WorkRequest& work : batch) {
            if (work.signaled) completions_.push_back({work.id, Status::success, 0, 0, {}});
            if (work.kind == WorkRequest::Kind::send) TRY(answer(work.message));
        }
        return {};
    }
    Result<void> post(std::span<const ReceiveRequest> batch) override {
        for (const ReceiveRequest& receive : batch) receives_.push_back(receive);
        return {};
    }
    size_t poll(std::span<Completion> completions) override {
        const size_t count = std::min(completions.size(), completions_.size());
        std::copy_n(completions_.begin(), count, completions.begin());
        completions_.erase_begin(count);
        return count;
    }
    // Completions come only from post(), and the loop polls after arming.
    void arm() override {}

private:
    void on_opened() { listener_->on_opened(); }
    void on_established() { listener_->on_established(PrivateData{true, 4096, 4096}.encode()); }

    Result<void> answer(io::ConstBytes message) {
        xdr::Decoder in(message);
        Header header;
        TRY(header.decode(in));
        const auto [xid, direction, rpc_version, program, version, procedure] =
            in.read<std::array<uint32_t, 6>>();
        in.read<std::array<rpc::IgnoredAuth, 2>>();

        const ReceiveRequest receive = receives_.front();
        receives_.pop_front();
        Completion completion{.id = receive.id};
        xdr::Encoder out(receive.buffer);
        out(xid, protocol_version, credits, MessageType::msg, false);
        if (header.write.empty()) {
            out(false, false, rpc::ReplyHeader{.xid = xid});
            out.raw(Server::get().answer(version, procedure, xid, in));
        } else {
            const Segment segment = header.write.segments().front();
            std::copy_n(data_.data(), segment.length,
                        reinterpret_cast<std::byte*>(segment.offset)); // NOLINT(*-int-to-ptr)
            completion.invalidated = segment.handle;
            out(true, 1U, segment, false, false, rpc::ReplyHeader{.xid = xid});
            answer_read(version, in, segment.length, out);
        }

        completion.length = static_cast<uint32_t>(out.size());
        completions_.push_back(completion);
        return {};
    }

    // NFSv3's has the attributes, as Linux's does.
    static void answer_read(uint32_t version, xdr::Decoder& in, uint32_t count, xdr::Encoder& out) {
        if (version == 3) return out(status::ok, true, nfs3::FileAttributes{}, count, false, count);
        in.read<std::array<uint32_t, 4>>();
        out(status::ok, 0U, 3U, nfs4::Sequence::opcode, status::ok, Server::confirm(in), nfs4::PutFh::opcode,
            status::ok, nfs4::Read::opcode, status::ok, false, count);
    }

    io::Loop& loop_;
    Listener* listener_ = nullptr;
    io::Address address_;
    Capabilities capabilities_;
    io::Work opened_{io::Callback::to<&MemoryProvider::on_opened>(this)};
    io::Work established_{io::Callback::to<&MemoryProvider::on_established>(this)};
    std::list<Key> keys_;
    uint32_t last_handle_ = 0;

    boost::circular_buffer<ReceiveRequest> receives_;
    boost::circular_buffer<Completion> completions_;
    Blob data_ = Blob(Storage::max_transfer);
};

} // namespace

std::unique_ptr<Provider> verbs::make_provider(Devices& devices) {
    return std::make_unique<MemoryProvider>(devices.environment.loop);
}

} // namespace nfsrdma::rdma

namespace nfsrdma::rpc {

Result<MountedExport> mount_export(const SideServer& /*server*/, const std::string& path) {
    return MountedExport{path, xdr::to_bytes(simulation::Storage::root), {}};
}

void unmount_export(const SideServer& /*server*/, const std::string& /*path*/) {}

Result<std::vector<Export>> list_exports(const SideServer& /*server*/) {
    return std::vector<Export>{{"/", {}}};
}

} // namespace nfsrdma::rpc
