#include "rpc/tls/session.hpp"

#include <fmt/core.h>
#include <openssl/err.h>

namespace nfsrdma::tls {
namespace {

constexpr size_t record_size = SSL3_RT_MAX_PLAIN_LENGTH;
// OpenSSL's own read-ahead would shift the whole rest after each record.
constexpr size_t input_size = 16 * record_size;
// What is encrypted for one system call. With more, the server would wait longer before it can start.
constexpr size_t batch_size = 4 * record_size;
// With room for the records' overhead and an alert, so that no write is ever partial.
constexpr size_t output_size = batch_size + record_size;

constexpr std::string_view offered_protocols = "\x06sunrpc"; // RFC 9289, section 7.2

Error failure(int code, const std::string& cause, const std::string& remedy) {
    return Error(Layer::transport, code, cause).with_remedy(remedy);
}

// SSL_get_error() would take the host program's queued errors for ours.
bool is_starved(const SSL* connection) {
    return SSL_want_read(connection) && BIO_should_read(SSL_get_rbio(connection));
}

// Linux's tlshd chooses none, which RFC 9289 would have us refuse. The probe has shown that this is RPC.
bool has_chosen_other_protocol(const SSL* connection) {
    const unsigned char* name = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(connection, &name, &size);
    return size > 0 &&
           std::string_view(reinterpret_cast<const char*>(name), size) != offered_protocols.substr(1);
}

} // namespace

Result<std::unique_ptr<Session>> Session::create(const Credentials& credentials, const Settings& settings) {
    std::unique_ptr<Session> session(new Session(settings));
    TRY_ASSIGN(const LibraryLock lock, lock_library());
    const ErrorScope errors;
    session->connection_.reset(credentials.make_connection());
    SSL* connection = session->connection_.get();
    BIO* inner = nullptr;
    BIO* outer = nullptr;
    if (connection == nullptr ||
        SSL_set_alpn_protos(connection, reinterpret_cast<const unsigned char*>(offered_protocols.data()),
                            offered_protocols.size()) != 0 ||
        BIO_new_bio_pair(&inner, output_size, &outer, input_size) != 1)
        return Error(Layer::system, ENOMEM);
    session->wire_.reset(outer);
    SSL_set_bio(connection, inner, inner);
    SSL_set_connect_state(connection);
    TRY(session->verifier_.attach(connection));
    TRY(credentials.present_on(connection));
    return session;
}

Session::~Session() {
    free_unless_shut_down(connection_, wire_);
}

std::string Session::describe() const {
    return fmt::format("xprtsec={} ({}, {})", name_of(has_certificate_ ? Mode::mutual : Mode::server_only),
                       SSL_get_version(connection_.get()), SSL_get_cipher_name(connection_.get()));
}

io::Bytes Session::input_room() {
    char* start = nullptr;
    const int size = BIO_nwrite0(wire_.get(), &start);
    return {reinterpret_cast<std::byte*>(start), static_cast<size_t>(std::max(size, 0))};
}

void Session::add_input(size_t count) {
    if (count > 0) BIO_nwrite(wire_.get(), nullptr, static_cast<int>(count));
}

bool Session::holds_input() const {
    return failure_ || SSL_pending(connection_.get()) > 0 || BIO_ctrl_wpending(wire_.get()) > 0;
}

io::ConstBytes Session::output() {
    char* start = nullptr;
    const int size = BIO_nread0(wire_.get(), &start);
    return {reinterpret_cast<const std::byte*>(start), static_cast<size_t>(std::max(size, 0))};
}

void Session::drop_output(size_t count) {
    if (count > 0) BIO_nread(wire_.get(), nullptr, static_cast<int>(count));
}

Result<void> Session::shake_hands() {
    TRY_ASSIGN(const LibraryLock lock, lock_library());
    const ErrorScope errors;
    if (SSL_do_handshake(connection_.get()) != 1) {
        if (is_starved(connection_.get())) return {};
        // What is not TLS gets no response (RFC 9289, section 5.1.1). A refused certificate gets its alert.
        if (verifier_.refusal()) return *verifier_.refusal();
        drop_output(output().size());
        return explain_failure();
    }
    SSL_certs_clear(connection_.get());
    if (has_chosen_other_protocol(connection_.get()))
        return failure(EACCES, "the server chose a protocol other than sunrpc for TLS",
                       "check the option port");
    is_established_ = true;
    return {};
}

// OpenSSL decrypts a record in its own buffer, and copies it out only once its tag is right.
Result<size_t> Session::decode(io::Bytes destination) {
    if (!failure_ && !is_established_) {
        if (const Result<void> shaken = shake_hands(); !shaken) failure_ = shaken.error();
    }
    if (failure_) return *failure_;
    if (!is_established_ || !holds_input()) return size_t{0};
    const ErrorScope errors;
    size_t count = 0;
    if (SSL_read_ex(connection_.get(), destination.data(), destination.size(), &count) == 1) {
        has_had_data_ = true;
        return count;
    }
    if (is_starved(connection_.get())) return size_t{0};
    failure_ = explain_failure();
    return *failure_;
}

Result<void> Session::seal(io::ConstBytes bytes) {
    size_t count = 0;
    if (bytes.empty() ||
        (SSL_write_ex(connection_.get(), bytes.data(), bytes.size(), &count) == 1 && count == bytes.size()))
        return {};
    failure_ = explain_failure();
    return *failure_;
}

// Short pieces are gathered, since each record costs both ends about as much as a few kilobytes do.
Result<size_t> Session::encode(std::span<const iovec> source) {
    if (failure_) return *failure_;
    if (!is_established_) return Error(Layer::transport, ENOTCONN);
    const ErrorScope errors;
    size_t taken = 0;
    gathered_.clear();
    for (const iovec& piece : source) {
        io::ConstBytes rest(static_cast<const std::byte*>(piece.iov_base),
                            std::min(piece.iov_len, batch_size - taken));
        taken += rest.size();
        while (!rest.empty()) {
            const bool is_whole = gathered_.empty() && rest.size() >= record_size;
            const io::ConstBytes part = rest.first(std::min(rest.size(), record_size - gathered_.size()));
            rest = rest.subspan(part.size());
            if (is_whole) {
                TRY(seal(part));
                continue;
            }
            gathered_.insert(gathered_.end(), part.data(), part.data() + part.size());
            if (gathered_.size() < record_size) continue;
            TRY(seal(gathered_));
            gathered_.clear();
        }
        if (taken == batch_size) break;
    }
    TRY(seal(gathered_));
    return taken;
}

// After a failure, OpenSSL has queued its alert already.
void Session::end() {
    const bool has_been_closed = (SSL_get_shutdown(connection_.get()) & SSL_RECEIVED_SHUTDOWN) != 0;
    if (!is_established_ || (failure_ && !has_been_closed)) return;
    const ErrorScope errors;
    SSL_shutdown(connection_.get());
}

Error Session::explain_failure() const {
    const unsigned long error = ERR_peek_last_error();
    const int reason = ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
    if (reason > SSL_AD_REASON_OFFSET) return explain_alert(reason - SSL_AD_REASON_OFFSET);
    if ((SSL_get_shutdown(connection_.get()) & SSL_RECEIVED_SHUTDOWN) != 0)
        return failure(ECONNRESET, "the server closed the TLS session", "see its log");
    if (reason == SSL_R_UNSUPPORTED_PROTOCOL) return explain_alert(SSL_AD_PROTOCOL_VERSION);
    if (!is_established_)
        return failure(EACCES, "the TLS handshake failed: " + last_reason(),
                       "check the server's TLS settings");
    return failure(EBADMSG, "a TLS record was refused: " + last_reason(),
                   "look for what alters traffic on the way");
}

// The client's handshake ends before the server has seen its certificate (RFC 8446, section 2). So an alert
// in place of the first data is the verdict on that.
Error Session::explain_alert(int alert) const {
    const std::string name = SSL_alert_desc_string_long(alert);
    if (alert == SSL_AD_PROTOCOL_VERSION)
        return failure(EACCES, "the server does not speak TLS 1.3", "enable it there, as RFC 9289 demands");
    if (!is_established_)
        return failure(EACCES, "the server refused the TLS handshake: " + name, "see the log of its tlshd");
    if (has_had_data_) return failure(ECONNRESET, "the server ended the TLS session: " + name, "see its log");
    if (!has_certificate_)
        return failure(EACCES, "the server wants a TLS client certificate",
                       "use xprtsec=mtls, with tls_cert=");
    return failure(EACCES,
                   "the server rejected the TLS client certificate" + (name == "unknown" ? "" : ": " + name),
                   "give tls_cert= a current one, with its chain, from an issuer that the server trusts");
}

} // namespace nfsrdma::tls
