// RPC-with-TLS against OpenSSL's server: the upgrade, certificates and their files, and broken streams.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <openssl/err.h>

#include <filesystem>
#include <fstream>

#include "rpc/tcp_transport.hpp"
#include "tests/unit/scripted_peer.hpp"
#include "tests/unit/test_call.hpp"
#include "tests/unit/tls_server.hpp"

namespace nfsrdma::test {
namespace {

using testing::HasSubstr;

constexpr size_t null_call_size = 44;
constexpr uint32_t auth_tls = 7;

Blob record(const Blob& bytes) {
    return words({static_cast<uint32_t>(bytes.size()) | 0x8000'0000}) + bytes;
}

Blob null_call(uint32_t xid, uint32_t flavor) {
    return record(words({xid, 0, 2, 7, 8, 0, flavor, 0, 0, 0}));
}

Blob starttls(uint32_t xid, uint32_t status = 0) {
    return words({xid, 1, 0, 0}) + counted(bytes_of("STARTTLS")) + words({status});
}

Blob data_reply(const TestCall& call, size_t size) {
    return record(reply_header(call.xid()) + counted(pattern(size)) + words({after_payload}));
}

// doctor knows these errors by the word.
testing::AssertionResult refused(const Result<void>& outcome, int code, std::string_view text) {
    if (auto is_so = failed(outcome, code, text); !is_so) return is_so;
    const std::string message = outcome.error().message();
    if (outcome.error().layer() == Layer::transport && message.find("TLS") != std::string::npos &&
        message.find("; ") != std::string::npos && message.find('\n') == std::string::npos)
        return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it is not one line on TLS, with a remedy: " << message;
}

class Tls : public ClientTest {
protected:
    Tls() {
        if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make a folder");
        settings.trust_store = save("ca.pem", authority.pem());
        peer.listen();
    }
    ~Tls() override {
        std::error_code ignored;
        std::filesystem::remove_all(folder, ignored);
    }

    std::string save(const std::string& name, const std::string& text) const {
        std::ofstream(folder + "/" + name) << text;
        return folder + "/" + name;
    }
    void identify_as(const Certificate& certificate, const std::string& chain = "") {
        settings.mode = tls::Mode::mutual;
        settings.certificate = save("client.pem", certificate.pem() + chain);
        settings.private_key = save("client.key", certificate.key_pem());
    }

    void start_connecting() {
        client.reset();
        auto context = std::make_shared<tls::Context>(*loop, settings, tls::Service{7, 8}, environment.warn);
        client = std::make_unique<rpc::Client>(
            environment,
            std::make_unique<rpc::TcpTransport>(environment, peer.address(), rpc::ReservedPort::no, 250us,
                                                context),
            policy);
        connected = launch(client->connect());
    }
    Result<void> outcome_of(const Result<void>& outcome) {
        run_until([&] { return !is_pending(outcome); });
        return outcome;
    }
    uint32_t accept_probe() {
        peer.accept();
        const Blob probe = peer.read(null_call_size);
        EXPECT_EQ(probe, null_call(word_at(probe, 4), auth_tls));
        server.accept();
        return word_at(probe, 4);
    }
    // Until the server has this much plain text, or the client has hung up.
    bool receive(size_t size) {
        run_until([&] {
            const std::optional<Blob> arrived = peer.read_some();
            if (!arrived) return true;
            server.take(*arrived);
            if (const Blob answer = server.give(); !answer.empty()) peer.write(answer);
            return server.plain.size() >= size;
        });
        return server.plain.size() >= size;
    }
    void shake_hands() {
        if (!receive(null_call_size)) return;
        const uint32_t xid = word_at(server.plain, 4);
        EXPECT_EQ(std::exchange(server.plain, {}), null_call(xid, 0));
        reply(record(reply_header(xid)));
    }
    void serve_upgrade() {
        peer.write(record(starttls(accept_probe())));
        shake_hands();
    }
    Result<void> connect() {
        start_connecting();
        serve_upgrade();
        return outcome_of(*connected);
    }
    Result<void> connect_to(const Certificate::Request& request) {
        server.present({request, &authority});
        return connect();
    }
    Result<void> load_files() {
        start_connecting();
        return outcome_of(*connected);
    }

    void reply(const Blob& bytes) { peer.write(server.give(bytes)); }
    void expect_at_server(const TestCall& call) {
        const Blob expected = record(call.message());
        EXPECT_TRUE(receive(expected.size()) && part(server.plain, 0, expected.size()) == expected);
        server.plain = part(server.plain, expected.size());
    }
    TestCall& send(const CallSpec& spec) {
        TestCall& call = start(spec);
        expect_at_server(call);
        return call;
    }
    void expect_data(const TestCall& call, size_t size) {
        EXPECT_TRUE(succeeded(outcome_of(call.outcome)));
        EXPECT_TRUE(call.received == pattern(size) + Blob(call.received.size() - size));
    }
    void expect_round_trip() {
        const TestCall& call = send({.sink = 100});
        reply(data_reply(call, 100));
        expect_data(call, 100);
    }
    // The server hangs up on a call, and the client comes back with it.
    void reconnect() {
        const TestCall& call = send({.sink = 100});
        peer.close();
        serve_upgrade();
        expect_at_server(call);
        reply(data_reply(call, 100));
        expect_data(call, 100);
    }
    size_t bytes_until_hangup() {
        size_t count = 0;
        EXPECT_TRUE(run_until([&] {
            const std::optional<Blob> arrived = peer.read_some();
            count += arrived ? arrived->size() : 0;
            return !arrived;
        }));
        return count;
    }

    std::string folder = testing::TempDir() + "tls-XXXXXX";
    Certificate authority = Certificate::authority("authority");
    Certificate server_certificate{{}, &authority};
    Certificate client_certificate{{.subject = "client"}, &authority};
    TlsServer server{server_certificate};
    tls::Settings settings{.mode = tls::Mode::server_only, .server_name = "server.test"};
    ScriptedPeer peer{[this](const auto& condition) { return run_until(condition); }};
    std::shared_ptr<Result<void>> connected;
};

TEST_F(Tls, TheHelloNamesTheServerAndSunrpc) {
    ASSERT_TRUE(succeeded(connect()));
    EXPECT_STREQ(SSL_get_servername(server.connection(), TLSEXT_NAMETYPE_host_name), "server.test");
    EXPECT_EQ(server.protocols_offered, "\x06sunrpc");
    EXPECT_THAT(client->describe(), HasSubstr(fmt::format("proto=tcp xprtsec=tls (TLSv1.3, {}) to 127.0.0.1",
                                                          SSL_get_cipher_name(server.connection()))));
}

TEST_F(Tls, TheServerMayChooseNoProtocolButNotAnother) {
    server.protocol = "";
    EXPECT_TRUE(succeeded(connect()));
    server.protocol = "h2";
    EXPECT_TRUE(refused(connect(), EACCES, ""));
}

TEST_F(Tls, OlderVersionsAreRefused) {
    SSL_CTX_set_max_proto_version(server.context(), TLS1_2_VERSION);
    EXPECT_TRUE(refused(connect(), EACCES, "does not speak TLS 1.3"));
}

TEST_F(Tls, TheProbesReplyMayComeInPiecesAndWithAnyStatus) {
    start_connecting();
    const Blob answer = starttls(accept_probe(), 2) + words({3, 4});
    for (const std::byte byte : words({5}) + part(answer, 0, 5) + record(part(answer, 5))) {
        peer.write({byte});
        loop->turn_without_waiting();
    }
    shake_hands();
    EXPECT_TRUE(succeeded(outcome_of(*connected)));
}

TEST_F(Tls, WithoutStarttlsNothingMoreIsSent) {
    const Blob token = counted(bytes_of("STARTTLS"));
    for (const Blob& body : {words({1, 1, 2}), words({0, 0, 0, 0}), words({0, 1}) + token + words({0}),
                             words({0, 0}) + counted(bytes_of("STARTTLZ")) + words({0})}) {
        start_connecting();
        peer.write(record(words({accept_probe(), 1}) + body));
        EXPECT_TRUE(refused(outcome_of(*connected), EACCES, "does not offer TLS"));
        EXPECT_EQ(bytes_until_hangup(), 0U);
    }
}

TEST_F(Tls, PlainTextBehindStarttlsGetsNoResponse) {
    start_connecting();
    const uint32_t xid = accept_probe();
    peer.write(record(starttls(xid)) + record(reply_header(xid + 1)));
    EXPECT_TRUE(refused(outcome_of(*connected), EPROTO, "more than its reply"));
    EXPECT_EQ(bytes_until_hangup(), 0U);

    start_connecting();
    peer.write(record(starttls(accept_probe())));
    peer.read(io::load_big<uint16_t>(&peer.read(5).at(3)));
    peer.write(record(reply_header(xid)));
    EXPECT_TRUE(refused(outcome_of(*connected), EACCES, "handshake failed"));
    EXPECT_EQ(bytes_until_hangup(), 0U);
}

TEST_F(Tls, OnlyTheProbesOwnReplyCounts) {
    start_connecting();
    peer.write(record(starttls(accept_probe() + 1)));
    EXPECT_TRUE(refused(outcome_of(*connected), EPROTO, "matches no call"));
    start_connecting();
    accept_probe();
    peer.write(bytes_of("HTTP"));
    EXPECT_TRUE(refused(outcome_of(*connected), EPROTO, "other than RPC"));
}

TEST_F(Tls, AHandshakeThatStallsOrIsCutOffSaysSo) {
    for (const bool stalls : {true, false}) {
        start_connecting();
        peer.write(record(starttls(accept_probe())));
        peer.read(5);
        stalls ? advance(policy.connect_timeout) : peer.close();
        EXPECT_TRUE(
            refused(outcome_of(*connected), stalls ? ETIMEDOUT : ECONNRESET, "during the TLS handshake"));
    }
}

TEST_F(Tls, OnlyAnExactSubjectAltNameWillDo) {
    EXPECT_TRUE(refused(connect_to({.names = "DNS:other.test,IP:127.0.0.1"}), EACCES,
                        "is for other.test, 127.0.0.1, not server.test"));
    EXPECT_TRUE(refused(connect_to({.names = ""}), EACCES, "has no subjectAltName"));
    settings.server_name = "Server.Lab.test.";
    EXPECT_TRUE(refused(connect_to({.names = "DNS:*.lab.test"}), EACCES, "forbids wildcards"));
    EXPECT_TRUE(succeeded(connect_to({.names = "DNS:server.lab.test"})));
    for (const char* name : {".lab.test", "."}) {
        settings.server_name = name;
        EXPECT_TRUE(refused(connect(), EINVAL, "tls_name="));
    }
}

TEST_F(Tls, AnAddressMustBeCertifiedAsOne) {
    settings.server_name = "127.0.0.1";
    EXPECT_TRUE(refused(connect_to({.names = "DNS:127.0.0.1"}), EACCES, "not 127.0.0.1"));
    EXPECT_TRUE(succeeded(connect_to({.names = "IP:127.0.0.1"})));
    EXPECT_EQ(SSL_get_servername(server.connection(), TLSEXT_NAMETYPE_host_name), nullptr);
    settings.server_name = "fe80::1%lo";
    EXPECT_TRUE(succeeded(connect_to({.names = "IP:fe80::1"})));
}

TEST_F(Tls, ACertificateMustBeTrustedAndCurrent) {
    EXPECT_TRUE(refused(connect_to({.first_day = -2, .last_day = -1}), EACCES, "has expired"));
    EXPECT_TRUE(refused(connect_to({.first_day = 1, .last_day = 2}), EACCES, "not yet valid"));
    const Certificate namesake = Certificate::authority("authority");
    server.present({{}, &namesake});
    EXPECT_TRUE(refused(connect(), EACCES, "is not trusted by " + settings.trust_store));
    server.present({{}, nullptr});
    EXPECT_TRUE(refused(connect(), EACCES, "self-signed"));
}

TEST_F(Tls, ACertificateMayBeForRpcOrTheWebButMustBeForAServer) {
    EXPECT_TRUE(succeeded(connect_to({.purposes = "1.3.6.1.5.5.7.3.34"})));
    EXPECT_TRUE(succeeded(connect_to({.purposes = "serverAuth"})));
    EXPECT_TRUE(
        refused(connect_to({.purposes = "clientAuth,1.3.6.1.5.5.7.3.33"}), EACCES, "not meant for a server"));
    EXPECT_TRUE(refused(connect_to({.names = "DNS:other", .purposes = "1.3.6.1.5.5.7.3.34"}), EACCES,
                        "is for other"));
}

TEST_F(Tls, RevocationListsInTheTrustStoreCount) {
    const Certificate other = Certificate::authority("other");
    save("ca.pem", authority.pem() + authority.list_revoking(client_certificate));
    EXPECT_TRUE(succeeded(connect()));
    save("ca.pem", authority.pem() + other.pem() + other.list_revoking(server_certificate));
    EXPECT_TRUE(succeeded(connect()));
    save("ca.pem", authority.pem() + authority.list_revoking(server_certificate));
    EXPECT_TRUE(refused(connect(), EACCES, "has been revoked"));
}

TEST_F(Tls, ADeltaListCannotHideItsBase) {
    save("ca.pem", authority.pem() + authority.list_revoking(server_certificate) +
                       authority.list_revoking(client_certificate, true));
    EXPECT_TRUE(refused(load_files(), ENOKEY, "complete list"));
}

TEST_F(Tls, TheListOfAnAnchorsIssuerCounts) {
    const std::string anchors = authority.pem() + server_certificate.pem();
    save("ca.pem", server_certificate.pem() + authority.list_revoking(client_certificate));
    EXPECT_TRUE(succeeded(connect()));
    save("ca.pem", anchors + authority.list_revoking(server_certificate));
    EXPECT_TRUE(refused(connect(), EACCES, "has been revoked"));
    save("ca.pem", server_certificate.pem() + authority.list_revoking(server_certificate));
    EXPECT_TRUE(refused(connect(), EACCES, "is not trusted"));
}

TEST_F(Tls, TheTrustStoreMayBeAFolderOrTheServersOwnCertificate) {
    settings.trust_store = folder;
    EXPECT_TRUE(refused(load_files(), ENOKEY, "openssl rehash"));
    save(fmt::format("{:08x}.0", X509_subject_name_hash(authority.body.get())), authority.pem());
    EXPECT_TRUE(succeeded(connect()));
    settings.trust_store = save("pinned.pem", server_certificate.pem());
    EXPECT_TRUE(succeeded(connect()));
    EXPECT_TRUE(refused(connect_to({}), EACCES, "is not trusted"));
}

TEST_F(Tls, AClientCertificateIsSentWithItsChain) {
    server.demand_certificate_from(authority);
    EXPECT_TRUE(refused(connect(), EACCES, "wants a TLS client certificate"));
    const Certificate middle = Certificate::authority("middle", &authority);
    const Certificate own({.subject = "client"}, &middle);
    identify_as(own);
    EXPECT_TRUE(refused(connect(), EACCES, "rejected the TLS client certificate: unknown CA"));
    identify_as(own, middle.pem());
    EXPECT_TRUE(succeeded(connect()));
    EXPECT_THAT(client->describe(), HasSubstr("xprtsec=mtls"));
    settings.certificate = save("all.pem", own.key_pem() + own.pem() + middle.pem());
    settings.private_key.clear();
    EXPECT_TRUE(succeeded(connect()));
}

TEST_F(Tls, UnusableFilesAreNamedBeforeAnyConnection) {
    const auto try_with = [this](const std::string& name, const std::optional<std::string>& text) {
        save("ca.pem", authority.pem());
        identify_as(client_certificate);
        text ? (void)save(name, *text) : (void)std::filesystem::remove(folder + "/" + name);
        return load_files();
    };
    for (const std::string name : {"ca.pem", "client.pem", "client.key"}) {
        EXPECT_TRUE(refused(try_with(name, {}), ENOKEY, name + ": No such file"));
        EXPECT_TRUE(refused(try_with(name, ""), ENOKEY, name + ": it holds no"));
        EXPECT_TRUE(refused(try_with(name, "text"), ENOKEY, name + ": it holds no"));
    }
    EXPECT_TRUE(refused(try_with("client.pem", client_certificate.pem() + authority.pem().substr(0, 200)),
                        ENOKEY, "client.pem"));
    EXPECT_TRUE(refused(try_with("client.key", authority.key_pem()), ENOKEY, "does not match"));
    EXPECT_TRUE(
        refused(try_with("client.key", client_certificate.key_pem("secret")), ENOKEY, "is encrypted"));
    settings.private_key = folder;
    EXPECT_TRUE(refused(load_files(), ENOKEY, "not a regular file"));
}

TEST_F(Tls, RotatedFilesServeTheNextConnectionOnceTheyAreWhole) {
    const auto server_sees = [this](const Certificate& certificate) {
        return X509_cmp(SSL_get0_peer_certificate(server.connection()), certificate.body.get()) == 0;
    };
    server.demand_certificate_from(authority);
    identify_as(client_certificate);
    ASSERT_TRUE(succeeded(connect()));
    const Certificate renewed({.subject = "renewed"}, &authority);
    save("client.pem", renewed.pem());
    reconnect();
    reconnect();
    EXPECT_TRUE(server_sees(client_certificate));
    EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("keeping the earlier certificates")));
    save("client.key", renewed.key_pem());
    reconnect();
    EXPECT_TRUE(server_sees(renewed));
}

TEST_F(Tls, ACallWaitsWhileTheServerOffersNoTls) {
    ASSERT_TRUE(succeeded(connect()));
    const TestCall& call = send({.payload = 100, .sink = 100});
    peer.close();
    peer.write(record(words({accept_probe(), 1, 1, 1, 2})));
    EXPECT_EQ(bytes_until_hangup(), 0U);
    EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("does not offer TLS")));
    advance(100ms);
    serve_upgrade();
    expect_at_server(call);
    reply(data_reply(call, 100));
    expect_data(call, 100);
}

TEST_F(Tls, PayloadsAroundEachBoundaryTravelBothWays) {
    ASSERT_TRUE(succeeded(connect()));
    for (const size_t size :
         {1U, 16'335U, 16'336U, 16'384U, 16'385U, 65'488U, 65'537U, 262'145U, (6U << 20) + 1}) {
        for (const size_t pieces : {size_t{1}, std::min<size_t>(size, 1500)}) {
            SCOPED_TRACE(size);
            const size_t back = std::min<size_t>(size, 3 << 20);
            const TestCall& call = send({.payload = size, .sink = size, .pieces = pieces});
            reply(data_reply(call, back));
            expect_data(call, back);
        }
    }
}

// They are read ahead, so the socket says nothing more of those that one turn leaves.
TEST_F(Tls, RepliesThatCameTogetherAreAllDelivered) {
    ASSERT_TRUE(succeeded(connect()));
    Blob replies;
    for (int count = 0; count < 60; ++count)
        replies = std::move(replies) + data_reply(send({.sink = 20'000}), 20'000);
    for (size_t at = 0; at < replies.size(); at += 250'000) reply(part(replies, at, 250'000));
    for (const TestCall& call : calls) expect_data(call, 20'000);
}

TEST_F(Tls, CallbacksAndNewKeysUseTheSession) {
    ASSERT_TRUE(succeeded(connect()));
    ASSERT_EQ(SSL_key_update(server.connection(), SSL_KEY_UPDATE_REQUESTED), 1);
    reply(null_call(99, 0));
    const Blob unavailable = record(words({99, 1, 0, 0, 0, 1}));
    EXPECT_TRUE(receive(unavailable.size()));
    EXPECT_EQ(std::exchange(server.plain, {}), unavailable);
    expect_round_trip();
}

TEST_F(Tls, NoByteOfAnAlteredRecordReachesTheCaller) {
    ASSERT_TRUE(succeeded(connect()));
    const TestCall& call = send({.sink = 50'000, .retry = rpc::Retry::never});
    const Blob answer = data_reply(call, 50'000);
    constexpr size_t header = 32;
    reply(part(answer, 0, header + 2000));
    Blob altered = server.give(part(answer, header + 2000));
    altered.at(10'000) ^= std::byte{1};
    peer.write(altered);
    EXPECT_TRUE(refused(outcome_of(call.outcome), EBADMSG, "record was refused"));
    EXPECT_TRUE(call.received == pattern(2000) + Blob(48'000));
}

TEST_F(Tls, AReplayedOrPlainReplyEndsTheConnection) {
    for (const bool is_replay : {true, false}) {
        ASSERT_TRUE(succeeded(connect()));
        const TestCall& first = send({.sink = 100});
        const TestCall& second = send({.sink = 100, .retry = rpc::Retry::never});
        const Blob sound = server.give(data_reply(first, 100));
        peer.write(sound + (is_replay ? sound : data_reply(second, 100)));
        expect_data(first, 100);
        EXPECT_TRUE(refused(outcome_of(second.outcome), EBADMSG, "record was refused"));
    }
}

TEST_F(Tls, TruncationIsALostConnection) {
    ASSERT_TRUE(succeeded(connect()));
    const TestCall& call = send({.sink = 100, .retry = rpc::Retry::never});
    const Blob whole = server.give(data_reply(call, 100));
    peer.write(part(whole, 0, whole.size() - 1));
    peer.close();
    EXPECT_TRUE(failed(outcome_of(call.outcome), ECONNRESET));
    EXPECT_EQ(call.received, Blob(100));
}

TEST_F(Tls, CloseNotifyIsHeededAndSent) {
    ASSERT_TRUE(succeeded(connect()));
    const TestCall& answered = send({.sink = 100});
    const TestCall& cut_off = send({.retry = rpc::Retry::never});
    const Blob last_reply = server.give(data_reply(answered, 100));
    SSL_shutdown(server.connection());
    peer.write(last_reply + server.give());
    expect_data(answered, 100);
    EXPECT_TRUE(refused(outcome_of(cut_off.outcome), ECONNRESET, "closed the TLS session"));

    ASSERT_TRUE(succeeded(connect()));
    client->close(Error(Layer::usage, ESHUTDOWN));
    EXPECT_FALSE(receive(1));
    EXPECT_EQ(SSL_get_shutdown(server.connection()), SSL_RECEIVED_SHUTDOWN);
}

TEST_F(Tls, TheProgramsErrorQueueIsNeitherReadNorAddedTo) {
    EXPECT_TRUE(refused(connect_to({.names = "DNS:other"}), EACCES, "is for other"));
    EXPECT_EQ(ERR_peek_error(), 0U);
    ASSERT_TRUE(succeeded(connect_to({})));
    ERR_raise(ERR_LIB_USER, 1);
    expect_round_trip();
    EXPECT_EQ(ERR_GET_LIB(ERR_get_error()), ERR_LIB_USER);
    EXPECT_EQ(ERR_peek_error(), 0U);
}

} // namespace
} // namespace nfsrdma::test
