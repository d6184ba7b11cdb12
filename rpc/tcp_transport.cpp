#include "rpc/tcp_transport.hpp"

#include "rpc/callback.hpp"

namespace nfsrdma::rpc {
namespace {

constexpr int max_batches_per_flush = 16;

} // namespace

TcpTransport::TcpTransport(Environment& environment, const io::Address& peer, ReservedPort reserved_port,
                           io::Duration coalescing, std::shared_ptr<tls::Context> tls)
    : environment_(environment),
      peer_(peer),
      reserved_port_(reserved_port),
      tls_(std::move(tls)),
      open_(io::Callback::to<&TcpTransport::open>(this)),
      stream_(environment.loop, *this),
      reader_(*this),
      coalescer_(environment.loop, stream_, coalescing,
                 io::Callback::to<&TcpTransport::on_stream_readable>(this)),
      flush_(io::Callback::to<&TcpTransport::flush>(this)) {}

std::string TcpTransport::describe() const {
    return "proto=tcp " + security_ + "to " + peer_.to_string();
}

// Over TCP the duplicate request cache looks at the source port too. Left free, that port would be the first
// that libtirpc gives to this process's next connection.
void TcpTransport::hold_source_port() {
    if (port_holder_ || source().port() == 0) return;
    if (auto socket = io::open_stream_socket(peer_.family(), source())) port_holder_ = std::move(*socket);
}

Result<io::Descriptor> TcpTransport::open_on_new_port() {
    TRY_ASSIGN(io::Descriptor socket, io::open_stream_socket(peer_.family(), {}));
    TRY(bind_source_port(socket.get(), reserved_port_, source().with_port(0)));
    // Not before, or the port might be one that another path holds.
    io::share_port(socket.get());
    return socket;
}

Result<void> TcpTransport::dial(Result<io::Descriptor> socket) {
    if (!socket) return socket.error();
    const Result<void> started = stream_.connect(std::move(*socket), peer_, type_of_service);
    return started ? started : refusal(started.error());
}

void TcpTransport::connect() {
    environment_.tracer.emit<trace::Event::xprtrdma_conn_start>({path()}, peer_.to_string(), "tcp");
    tls_ ? tls_->refresh(open_) : open();
}

void TcpTransport::open() {
    if (tls_ && !tls_->credentials()) return observer().on_disconnected(tls_->credentials().error());
    if (source().port() != 0) {
        const Result<void> started = dial(io::open_stream_socket(peer_.family(), source()));
        if (started) return;
        // Another socket may listen on the port, or be connected from it to the same peer.
        const bool is_taken = started.error().code() == EADDRINUSE || started.error().code() == EADDRNOTAVAIL;
        if (!is_taken) return observer().on_disconnected(started.error());
    }
    if (const auto started = dial(open_on_new_port()); !started) observer().on_disconnected(started.error());
}

void TcpTransport::on_stream_connected() {
    if (!tls_) return announce_connection();
    upgrade_.emplace(stream_, *tls_, environment_.random.next());
    advance_upgrade();
}

void TcpTransport::advance_upgrade() {
    const Result<bool> has_ended = upgrade_->advance();
    if (!has_ended) return disconnect(has_ended.error());
    if (!*has_ended) return;
    security_ = upgrade_->describe() + " ";
    upgrade_.reset();
    announce_connection();
}

// An attempt that fails its handshake has carried no call, so the next one goes back to the earlier port.
void TcpTransport::announce_connection() {
    bind_to(stream_.local_address());
    port_holder_ = {};
    observer().on_connected();
}

Error TcpTransport::connect_failure(const Error& cause) const {
    return cause.prefixed("cannot connect to " + peer_.to_string() + " over TCP");
}

Error TcpTransport::refusal(const Error& cause) const {
    constexpr uint16_t port_for_rdma = 20049;
    return connect_failure(cause).with_remedy(
        peer_.port() == port_for_rdma ? "that is NFS's port for RDMA: leave the port out, or use proto=rdma"
                                      : "check that the NFS server runs there, or name its port with port=");
}

void TcpTransport::on_stream_refused(Error error) {
    observer().on_disconnected(refusal(error));
}

void TcpTransport::disconnect(const Error& reason) {
    if (open_.is_linked()) {
        open_.unlink();
        if (reason.code() != ETIMEDOUT) return observer().on_disconnected(reason);
        return observer().on_disconnected(
            Error(Layer::transport, ETIMEDOUT, "the TLS certificates could not be read in time")
                .with_remedy("check the file system that holds them"));
    }
    if (!stream_.is_open()) return;
    const Error cause = upgrade_ ? connect_failure(upgrade_->explain(reason)) : reason;
    upgrade_.reset();
    coalescer_.stop();
    hold_source_port();
    stream_.close();
    reader_.reset();
    unanswered_.clear([this](Call& call) { observer().on_lost(call, Loss::possibly_executed); });
    unsent_.clear_and_dispose([this](Call* call) { observer().on_lost(*call, Loss::never_sent); });
    observer().on_disconnected(cause);
}

bool TcpTransport::replace(Call& call, Call& stand_in) {
    if (!call.sink.empty() && reader_.is_placing()) return false;
    unanswered_.replace(call, stand_in);
    return true;
}

void TcpTransport::submit(Call& call) {
    if (call.has_device_memory()) return observer().on_finished(call, needs_rdma());
    call.stopwatch.enter(Phase::wire);
    unsent_.push_back(call);
    environment_.loop.post_flush(flush_);
}

void TcpTransport::on_stream_writable() {
    upgrade_ ? advance_upgrade() : flush();
}

void TcpTransport::flush() {
    for (int batch = 0; batch < max_batches_per_flush && stream_.is_open(); ++batch) {
        const auto drained = stream_.send();
        if (!drained) disconnect(drained.error());
        if (!drained || !*drained || unsent_.empty()) return;
        while (!unsent_.empty() && !stream_.batch_is_full()) queue(io::take_front(unsent_));
    }
    if (stream_.is_open()) environment_.loop.post_flush(flush_);
}

// The payload is gathered from where it lies. What follows it in the message moves behind its pad.
void TcpTransport::queue(Call& call) {
    const Call::Shape& shape = call.shape;
    scratch_.resize(shape.size);
    xdr::Encoder encoder(scratch_, xdr::Placing::omitted);
    call.encode(encoder);
    const size_t length = shape.size + xdr::padded(shape.payload.size());
    io::store_big(stream_.queue_owned(4).data(), static_cast<uint32_t>(length) | last_fragment_bit);

    const auto head = io::ConstBytes(scratch_).first(shape.payload_position);
    const auto tail = io::ConstBytes(scratch_).subspan(shape.payload_position);
    const size_t pad = xdr::padded(shape.payload.size()) - shape.payload.size();
    io::copy_bytes(head, stream_.queue_owned(head.size()).data());
    shape.payload.for_each([this](const io::Slice& slice) { stream_.queue_borrowed(slice.bytes()); });
    if (pad + tail.size() > 0)
        io::copy_bytes(tail, stream_.queue_owned(pad + tail.size()).subspan(pad).data());

    call.sent = true;
    call.transport_mark = stream_.bytes_queued();
    unanswered_.insert(call);
}

void TcpTransport::on_stream_readable() {
    if (upgrade_) return advance_upgrade();
    const size_t unanswered = unanswered_.size();
    const uint64_t received = stream_.bytes_received();
    if (const auto read = reader_.read_from(stream_); !read) return disconnect(read.error());
    coalescer_.note({unanswered, unanswered - unanswered_.size(), stream_.bytes_received() - received});
}

Call* TcpTransport::call_answered_by(io::ConstBytes message) {
    xdr::Decoder decoder(message);
    Call* found = unanswered_.find(decoder.read<uint32_t>());
    const bool is_reply = decoder.read<Direction>() == Direction::reply;
    return decoder.ok() && is_reply ? found : nullptr;
}

std::optional<RecordReader::Destination> TcpTransport::find_payload(io::ConstBytes start) {
    Call* call = call_answered_by(start);
    if (call == nullptr || call->sink.empty()) return std::nullopt;
    auto decoder = xdr::Decoder::locating_payload(start);
    (void)call->decode(decoder);
    const auto& location = decoder.payload_location();
    if (!location) return std::nullopt;
    return RecordReader::Destination{location->position, call->sink.sub(0, location->length)};
}

// Whole records are queued, so a reply can follow whatever is there.
Result<void> TcpTransport::on_callback(io::ConstBytes message) {
    if (stream_.bytes_queued() - stream_.bytes_sent() > RecordReader::max_record) {
        return Error(Layer::transport, EPROTO, "the server makes callbacks without reading their replies");
    }
    const std::vector<std::byte> reply = observer().on_callback(message);
    if (reply.empty()) return {};
    io::store_big(stream_.queue_owned(4).data(), static_cast<uint32_t>(reply.size()) | last_fragment_bit);
    io::copy_bytes(reply, stream_.queue_owned(reply.size()).data());
    environment_.loop.post_flush(flush_);
    return {};
}

Result<void> TcpTransport::on_record(io::ConstBytes message, size_t placed) {
    if (is_call(message)) return on_callback(message);
    Call* call = call_answered_by(message);
    // Nothing is sent twice on a connection, so no honest server answers twice either.
    if (call == nullptr)
        return Error(Layer::transport, EPROTO, "the server sent a reply that matches no call");
    if (call->transport_mark > stream_.bytes_sent()) {
        return Error(Layer::transport, EPROTO, "the server answered a call before it had all been sent");
    }
    unanswered_.erase(*call);
    call->bytes_received = message.size() + placed;
    xdr::Decoder decoder(message, placed);
    observer().on_finished(*call, call->decode(decoder));
    return {};
}

} // namespace nfsrdma::rpc
