#include "rpc/tls/upgrade.hpp"

#include "rpc/io/endian.hpp"
#include "rpc/tls/session.hpp"

namespace nfsrdma::tls {
namespace {

// From RFC 5531, sections 9 and 11.
constexpr uint32_t call = 0;
constexpr uint32_t reply = 1;
constexpr uint32_t rpc_version = 2;
constexpr uint32_t null_procedure = 0;
constexpr uint32_t accepted = 0;
constexpr uint32_t auth_none = 0;
constexpr uint32_t last_fragment = 0x8000'0000;
constexpr size_t word = 4;

constexpr uint32_t auth_tls = 7;
constexpr std::array<uint32_t, 2> starttls{0x5354'4152, 0x5454'4c53}; // "STARTTLS"
// With its record marks. The longest verifier has 400 bytes.
constexpr size_t longest_reply = 1024;

bool starts_with(io::ConstBytes message, std::initializer_list<uint32_t> words) {
    for (const uint32_t expected : words) {
        if (message.size() < word || io::load_big<uint32_t>(message.data()) != expected) return false;
        message = message.subspan(word);
    }
    return true;
}

Error not_rpc(const std::string& what) {
    return Error(Layer::transport, EPROTO, "while TLS was being set up, the server sent " + what)
        .with_remedy("check the option port, and what lies between the two hosts");
}

// False while the record is not whole. Nothing may follow it (RFC 9289, section 5.1.1).
Result<bool> join_fragments(io::ConstBytes rest, std::vector<std::byte>& record) {
    record.clear();
    for (size_t length = 0; rest.size() >= word;) {
        const auto mark = io::load_big<uint32_t>(rest.data());
        const size_t size = mark & ~last_fragment;
        length += word + size;
        if (length > longest_reply) return not_rpc("something other than RPC");
        if (rest.size() < word + size) break;
        record.insert(record.end(), rest.data() + word, rest.data() + word + size);
        rest = rest.subspan(word + size);
        if ((mark & last_fragment) == 0) continue;
        if (!rest.empty()) return not_rpc("more than its reply");
        return true;
    }
    return false;
}

} // namespace

Upgrade::Upgrade(io::Stream& stream, const Context& context, uint32_t xid)
    : stream_(stream), context_(context), xid_(xid) {
    queue_null_call(auth_tls);
}

void Upgrade::queue_null_call(uint32_t flavor) {
    const Service service = context_.service();
    const std::array<uint32_t, 10> message{
        xid_, call, rpc_version, service.program, service.version, null_procedure, flavor, 0, auth_none, 0};
    io::store_big(stream_.queue_owned(word).data(), last_fragment | uint32_t{sizeof message});
    for (const uint32_t value : message) io::store_big(stream_.queue_owned(word).data(), value);
    received_.clear();
}

Result<bool> Upgrade::advance() {
    TRY_ASSIGN(const bool has_ended, read());
    Result<bool> sent = stream_.send();
    if (sent) return has_ended;
    // A server that hangs up may have said why.
    TRY(read());
    return sent;
}

Result<bool> Upgrade::read() {
    TRY_ASSIGN(const bool has_reply, receive_reply());
    if (step_ == Step::probing && has_reply) {
        TRY(start_session());
        return read();
    }
    if (step_ != Step::shaking_hands) return has_reply;
    if (!received_.empty()) return not_rpc("data that nobody had asked for");
    if (session_->is_established()) {
        step_ = Step::confirming;
        ++xid_;
        queue_null_call(auth_none);
    }
    return false;
}

Result<bool> Upgrade::receive_reply() {
    std::array<std::byte, longest_reply + 1> buffer{};
    iovec room{buffer.data(), buffer.size()};
    TRY_ASSIGN(const size_t count, stream_.receive({&room, 1}));
    received_.insert(received_.end(), buffer.data(), buffer.data() + count);
    TRY_ASSIGN(const bool is_whole, join_fragments(received_, reply_));
    if (is_whole && !starts_with(reply_, {xid_, reply})) return not_rpc("a reply that matches no call");
    return is_whole;
}

// Whatever the accept_stat, the verifier decides. Unless the probe has left, the reply answers nothing.
Result<void> Upgrade::start_session() {
    if (!starts_with(reply_, {xid_, reply, accepted, auth_none, sizeof starttls, starttls[0], starttls[1]}) ||
        stream_.bytes_sent() < stream_.bytes_queued()) {
        return Error(Layer::transport, EACCES, "the server does not offer TLS")
            .with_remedy("enable it there, which on Linux takes version 6.4 and tlshd");
    }
    TRY_ASSIGN(auto session, Session::create(**context_.credentials(), context_.settings()));
    session_ = session.get();
    stream_.install(std::move(session));
    step_ = Step::shaking_hands;
    received_.clear();
    return {};
}

Error Upgrade::explain(const Error& reason) const {
    const bool is_silent = reason.code() == ETIMEDOUT;
    if (!is_silent && reason.code() != ECONNRESET && reason.code() != EPIPE) return reason;
    const auto failure = [&](const char* when, const char* remedy) {
        return Error(Layer::transport, is_silent ? ETIMEDOUT : ECONNRESET,
                     std::string(is_silent ? "the server fell silent " : "the server hung up ") + when)
            .with_remedy(remedy);
    };
    if (step_ == Step::probing) return failure("when it was asked for TLS", "check the option port");
    if (step_ == Step::shaking_hands)
        return failure("during the TLS handshake", "check that tlshd runs there, and has a certificate");
    return failure("after the TLS handshake", "check in its log that it accepts this client's certificate");
}

std::string Upgrade::describe() const {
    return session_->describe();
}

} // namespace nfsrdma::tls
