#include "xprtrdma/iwarp/provider.hpp"

#include "xprtrdma/iwarp/mpa.hpp"
#include "xprtrdma/iwarp/queue_pair.hpp"

namespace nfsrdma::rdma::iwarp {
namespace {

Error not_connected(const Error& cause) {
    return cause.with_remedy(
        "check that the server listens for RDMA on that port through siw or an iWARP adapter, or use "
        "proto=tcp: software iWARP "
        "cannot reach a RoCE or InfiniBand server");
}

// Opens the socket and MPA, and leaves the data path to QueuePair.
class SoftProvider final : public Provider, io::Stream::Handler {
public:
    SoftProvider(io::Loop& loop, bool ask_for_crc)
        : loop_(loop),
          ask_for_crc_(ask_for_crc),
          stream_(loop, *this),
          transmit_(io::Callback::to<&SoftProvider::transmit>(this)) {}

    Result<void> open(const io::Address& peer, const io::Address& source, QueueDepths wanted,
                      Listener& listener) override;
    Result<void> connect(io::ConstBytes private_data) override;
    void close() override;

    const Capabilities& capabilities() const override { return capabilities_; }
    io::Address local_address() const override { return stream_.local_address(); }
    Result<void> register_messages(io::Bytes /*memory*/) override { return {}; }
    Result<Key*> create_key() override { return &queue_pair_->stags().create(); }
    Result<void> map(Key& key, const io::Slice& memory, Access access) override;
    Result<void> unmap(Key& key) override;
    Result<void> post(std::span<const WorkRequest> batch) override;
    Result<void> post(std::span<const ReceiveRequest> batch) override { return queue_pair_->post(batch); }
    size_t poll(std::span<Completion> completions) override { return queue_pair_->poll(completions); }
    // Completions arise only while the loop is awake.
    void arm() override {}

private:
    void on_stream_connected() override { listener_->on_opened(); }
    void on_stream_refused(Error error) override { listener_->on_failed(not_connected(error)); }
    void on_stream_readable() override;
    void on_stream_writable() override { transmit(); }

    Result<void> read_mpa_reply();
    void transmit();
    void fail(const Error& error);

    io::Loop& loop_;
    bool ask_for_crc_;
    Listener* listener_ = nullptr;
    Capabilities capabilities_;
    io::Stream stream_;
    std::unique_ptr<QueuePair> queue_pair_;
    std::vector<std::byte> mpa_reply_;
    size_t mpa_received_ = 0;
    bool established_ = false;
    io::Work transmit_;
};

Result<void> SoftProvider::open(const io::Address& peer, const io::Address& source, QueueDepths wanted,
                                Listener& listener) {
    listener_ = &listener;
    capabilities_ = {.depths = wanted,
                     .fast_registration = true,
                     .is_iwarp = true,
                     .description = "software",
                     .keeps_source_port = true};
    queue_pair_ = std::make_unique<QueuePair>(stream_, wanted);
    TRY_ASSIGN(io::Descriptor socket, io::open_stream_socket(peer.family(), source));
    if (auto started = stream_.connect(std::move(socket), peer, listener.traffic_class()); !started)
        return not_connected(started.error());
    return {};
}

Result<void> SoftProvider::connect(io::ConstBytes private_data) {
    const auto request = mpa_request(ask_for_crc_, private_data);
    std::ranges::copy(request, stream_.queue_owned(request.size()).begin());
    mpa_reply_.resize(MpaReply::fixed_size);
    if (auto sent = stream_.send(); !sent) return not_connected(sent.error());
    return {};
}

void SoftProvider::close() {
    transmit_.unlink();
    stream_.close();
    if (queue_pair_) queue_pair_->stags().clear();
}

Result<void> SoftProvider::map(Key& key, const io::Slice& memory, Access /*access*/) {
    queue_pair_->stags().map(key, memory.bytes());
    return {};
}

Result<void> SoftProvider::unmap(Key& key) {
    StagTable::unmap(key);
    return {};
}

// The work is done from the loop, so that a failure never reaches the listener from inside a member.
Result<void> SoftProvider::post(std::span<const WorkRequest> batch) {
    loop_.post(transmit_);
    return queue_pair_->post(batch);
}

void SoftProvider::on_stream_readable() {
    if (!established_) {
        if (auto read = read_mpa_reply(); !read) fail(not_connected(read.error()));
    } else if (auto read = queue_pair_->receive(); !read) {
        fail(read.error());
    } else {
        transmit();
    }
}

// Reads exactly the reply: frames may follow it at once.
Result<void> SoftProvider::read_mpa_reply() {
    while (mpa_received_ < mpa_reply_.size()) {
        std::array<iovec, 1> rest{{{&mpa_reply_[mpa_received_], mpa_reply_.size() - mpa_received_}}};
        TRY_ASSIGN(const size_t count, stream_.receive(rest));
        if (count == 0) return {};
        mpa_received_ += count;
        if (mpa_received_ != MpaReply::fixed_size) continue;
        TRY_ASSIGN(const size_t size, MpaReply::size_from(mpa_reply_));
        mpa_reply_.resize(size);
    }
    TRY_ASSIGN(const MpaReply reply, MpaReply::parse(mpa_reply_));
    const bool crc = ask_for_crc_ || reply.crc;
    capabilities_.description = crc ? "software, CRC on" : "software, CRC off";
    queue_pair_->start(crc);
    if (reply.objection) {
        queue_pair_->terminate(static_cast<Fault>(reply.objection->status()));
        return *reply.objection;
    }
    if (reply.awaits_empty_write) {
        const WorkRequest ready{.kind = WorkRequest::Kind::empty_write};
        TRY(post(std::span(&ready, 1)));
    }
    established_ = true;
    listener_->on_established(reply.private_data);
    return {};
}

void SoftProvider::transmit() {
    if (!stream_.is_open()) return;
    const auto more = queue_pair_->transmit();
    if (!more) {
        fail(more.error());
    } else if (*more) {
        loop_.post_flush(transmit_);
    }
}

void SoftProvider::fail(const Error& error) {
    if (error.code() == EPROTO && error.status() != 0)
        queue_pair_->terminate(static_cast<Fault>(error.status()));
    stream_.close();
    listener_->on_failed(error);
}

} // namespace

std::unique_ptr<Provider> make_provider(io::Loop& loop, bool ask_for_crc) {
    return std::make_unique<SoftProvider>(loop, ask_for_crc);
}

} // namespace nfsrdma::rdma::iwarp
