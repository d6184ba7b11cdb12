// What a server may say while TLS is set up: the probe's reply, what follows it, and the first words under
// TLS.
#pragma once

#include <sys/mman.h>

#include "rpc/io/endian.hpp"
#include "rpc/tls/upgrade.hpp"
#include "tests/fuzz/loopback.hpp"
#include "tests/unit/tls_server.hpp"

namespace nfsrdma::fuzz::upgrades {

inline constexpr uint32_t xid = 0x0102'0304;

// The input takes the place of this. Up to there the server is honest, and from there on too.
enum class Place : uint8_t { probes_reply, behind_starttls, behind_handshake, under_tls, count };

inline Blob words(std::initializer_list<uint32_t> values) {
    Blob bytes(4 * values.size());
    std::byte* at = bytes.data();
    for (const uint32_t value : values) io::store_big(std::exchange(at, at + 4), value);
    return bytes;
}

inline Blob starttls() {
    return words({0x8000'0020, xid, 1, 0, 0, 8, 0x5354'4152, 0x5454'4c53, 0});
}

inline Blob confirmation() {
    return words({0x8000'0018, xid + 1, 1, 0, 0, 0, 0});
}

struct Parties {
    test::Certificate certificate{{}, nullptr};
    test::TlsServer server{certificate};
    io::Descriptor trust_store{memfd_create("trust", MFD_CLOEXEC)};
    std::unique_ptr<io::Loop> loop = std::move(io::Loop::create().value());
    tls::Context context{*loop,
                         {.mode = tls::Mode::server_only,
                          .trust_store = "/proc/self/fd/" + std::to_string(trust_store.get()),
                          .server_name = "server.test"},
                         {100003, 4},
                         nullptr};
    bool is_loaded = false;

    Parties() {
        SSL_CTX_set_num_tickets(server.context(), 0);
        const std::string pem = certificate.pem();
        require(write(trust_store.get(), pem.data(), pem.size()) == std::ssize(pem),
                "cannot write a certificate");
        io::Work loaded(io::Callback::to<&Parties::on_loaded>(this));
        context.refresh(loaded);
        for (int turn = 0; turn < 100 && !is_loaded; ++turn) loop->turn();
        require(context.credentials().has_value(), "cannot load a certificate");
    }
    void on_loaded() { is_loaded = true; }
};

class Attempt {
public:
    explicit Attempt(Parties& parties)
        : server_(parties.server), upgrade_(wire_.stream, parties.context, xid) {
        server_.accept();
        require(advance() && wire_.collect().size() == 44, "the probe was not sent");
    }

    // The rest is dropped once the upgrade has ended, either way.
    void say(Bytes bytes, size_t stride = max_input) {
        if (!failure_ && !has_ended) (void)wire_.feed(bytes, stride, [this] { return advance(); });
    }
    // Gives the server what the client has sent, and the client its answer.
    void converse() {
        const Blob sent = wire_.collect();
        require(sent.empty() || sent.front() == std::byte{SSL3_RT_HANDSHAKE} || has_said_hello_,
                "plain text followed the probe");
        has_said_hello_ = has_said_hello_ || !sent.empty();
        server_.take(sent);
        say(server_.give());
    }
    bool awaits_confirmation() const { return !server_.plain.empty(); }
    bool has_said_hello() const { return has_said_hello_; }

    bool has_ended = false;

private:
    Result<void> advance() {
        const Result<bool> advanced = upgrade_.advance();
        has_ended = advanced.value_or(false);
        if (advanced) return has_ended ? Error(Layer::usage, EISCONN) : Result<void>();
        failure_ = upgrade_.explain(advanced.error());
        const std::string message = failure_->message();
        require(message.find("TLS") != std::string::npos && !has_control_characters(message),
                "an error is not one line on TLS: ", message);
        return *failure_;
    }

    test::TlsServer& server_;
    Loopback wire_; // a stream keeps its filter until it is closed
    tls::Upgrade upgrade_;
    std::optional<Error> failure_;
    bool has_said_hello_ = false;
};

inline bool run(Bytes bytes) {
    static Parties parties;
    Input input(bytes);
    const auto place = static_cast<Place>(input.byte() % static_cast<size_t>(Place::count));
    const size_t stride = stride_from(input.byte(), bytes.size());
    const Bytes lie = input.rest();

    Attempt attempt(parties);
    place == Place::probes_reply ? attempt.say(lie, stride) : attempt.say(starttls());
    if (place == Place::behind_starttls) attempt.say(lie, stride);
    attempt.converse();
    attempt.converse();
    if (place == Place::behind_handshake) attempt.say(lie, stride);
    require(!attempt.has_ended, "plain text ended the upgrade");
    require(place != Place::probes_reply || !attempt.has_said_hello() ||
                std::ranges::count(lie, std::byte{'T'}) >= 3,
            "a handshake began without STARTTLS");
    if (!attempt.awaits_confirmation()) return false;
    attempt.say(place == Place::under_tls ? parties.server.give(lie) : parties.server.give(confirmation()),
                stride);
    require(place != Place::behind_handshake || lie.empty() || !attempt.has_ended,
            "foreign bytes went unnoticed");
    return attempt.has_ended;
}

inline std::vector<Blob> seeds() {
    const auto seed = [](Place place, Bytes lie) {
        Blob bytes = bytes_of({static_cast<size_t>(place), 200});
        add(bytes, lie);
        return bytes;
    };
    const Blob in_fragments = words({8, xid, 1, 0, 0x8000'0020, 0, 0, 8, 0x5354'4152, 0x5454'4c53, 2, 3, 4});
    return {seed(Place::probes_reply, starttls()), seed(Place::probes_reply, in_fragments),
            seed(Place::behind_starttls, {}), seed(Place::behind_handshake, {}),
            seed(Place::under_tls, confirmation())};
}

} // namespace nfsrdma::fuzz::upgrades
