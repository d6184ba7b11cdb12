// What Kerberos brings to parse: sealed replies, the reply that completes a context, a ticket from a user's
// cache, and SECINFO's results. Keys differ from run to run, so the input is a list of changes to a true
// message.
#pragma once

#include "lib/nfs4/security_wire.hpp"
#include "rpc/auth/context.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/unit/kerberos_realm.hpp"

namespace nfsrdma::fuzz::kerberos {

enum Part : uint8_t { krb5, krb5i, krb5p, creation, ticket, security_info, parts };

// After two bytes that cut its end off, pieces that are XORed in from its start, and added to it.
inline Blob changed(Blob message, Input& input) {
    const size_t cut = input.byte() * input.byte();
    message.resize(message.size() - std::min(cut, message.size()));
    const Blob mask = input.piece();
    for (size_t at = 0; at < std::min(mask.size(), message.size()); ++at) message[at] ^= mask[at];
    add(message, input.piece());
    return {message.begin(), message.end()};
}

class ReadCall final : public rpc::Call {
public:
    explicit ReadCall(Blob& room) : Call({1, 1, 1, "READ"}, rpc::Retry::freely, {}) {
        sink = io::Slice{room.data(), room.size()};
    }

private:
    void encode_arguments(xdr::Encoder& /*encoder*/) const override {}
    void decode_results(xdr::Decoder& decoder) override {
        xdr::Placed data{sink};
        decoder(data);
    }
    size_t max_results() const override { return xdr::unit; }
};

struct Handshake {
    explicit Handshake(const test::Realm& realm)
        : client(gss::Mechanism::initiate(realm.issue("user")).value()),
          server(realm.accept(client->first_token())) {}

    std::shared_ptr<gss::Mechanism> client;
    test::Realm::Accepted server;
};

inline const test::Realm& realm() {
    static const test::Realm only;
    return only;
}

inline bool run_reply(uint32_t service, Input& input) {
    // Never destroyed, since OpenSSL shuts down first.
    static const Handshake& ends = *new Handshake(realm());
    static const bool is_complete = ends.client->complete(ends.server.token).has_value();
    static const auto loop = io::Loop::create().value();
    require(is_complete, "the context was not made");
    const auto context = std::make_shared<gss::Context>(*loop, ends.client, gss::InitResult{},
                                                        gss::Service{service}, io::never);
    const Blob data(41, std::byte{'d'});
    const Blob untouched(data.size(), std::byte{'u'});
    Blob room = untouched;
    ReadCall call(room);
    call.seal = context->seal();
    const Blob reply = changed(
        test::sealed_reply(*ends.server.mechanism, 0, 1, service, xdr::to_bytes(test::opaque_of(data))),
        input);
    auto locator = xdr::Decoder::locating_payload(reply);
    (void)call.decode(locator);
    xdr::Decoder decoder(reply);
    const bool is_accepted = call.decode(decoder).has_value();
    if (call.seal->covers_body())
        require(!locator.payload_location() && room == (is_accepted ? data : untouched),
                "an unverified byte reached the caller");
    return is_accepted;
}

inline bool run_creation(Input& input) {
    const Handshake ends(realm());
    const Blob reply =
        changed(xdr::to_bytes(gss::InitResult{{"handle"}, 0, 0, 128, {ends.server.token}}), input);
    xdr::Decoder decoder(reply);
    const auto result = decoder.read<gss::InitResult>();
    if (!decoder.ok() || !ends.client->complete(result.token.value)) return false;
    require(ends.client->verify_mic(reply, test::mic_of(*ends.server.mechanism, reply)),
            "a context has another key than the server's");
    return true;
}

inline bool run_ticket(Input& input) {
    const gss::Ticket issued = realm().issue("user");
    const io::Bytes credentials = issued.credentials.bytes();
    const Blob bytes = changed({credentials.begin(), credentials.end()}, input);
    if (bytes.empty()) return false;
    gss::Ticket damaged{io::Secret::allocate(bytes.size()).value(), issued.ends};
    io::copy_bytes(bytes, damaged.credentials.bytes().data());
    return gss::Mechanism::initiate(damaged).has_value();
}

inline bool run_security_info(Input& input) {
    const xdr::String<9> mechanism{"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02"};
    const Blob results =
        changed(xdr::to_bytes(2U, rpc::AuthFlavor::gss, mechanism, 0U, 3U, rpc::AuthFlavor::sys), input);
    xdr::Decoder decoder(results);
    const rpc::AuthFlavors flavors = decoder.read<nfs4::SecInfoResult>().flavors();
    require(std::ranges::count(flavors, rpc::AuthFlavor::gss) == 0, "RPCSEC_GSS was offered with no service");
    return decoder.ok();
}

inline bool run(Bytes bytes) {
    Input input(bytes);
    switch (const size_t part = input.byte() % parts) {
    case creation: return run_creation(input);
    case ticket: return run_ticket(input);
    case security_info: return run_security_info(input);
    default: return run_reply(static_cast<uint32_t>(part) + 1, input);
    }
}

inline std::vector<Blob> seeds() {
    std::vector<Blob> made;
    for (size_t part = 0; part < parts; ++part) {
        made.push_back(bytes_of({part, 0, 0}));
        add_piece(made.back(), Blob(part == ticket ? 400 : 200));
    }
    return made;
}

} // namespace nfsrdma::fuzz::kerberos
