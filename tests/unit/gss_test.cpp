// What a real server cannot be made to show of RPCSEC_GSS: its window, its refusals and a silent KDC.
#include <sys/wait.h>

#include <future>

#include "rpc/auth/auth.hpp"
#include "tests/unit/kerberos_realm.hpp"
#include "tests/unit/test_call.hpp"

namespace nfsrdma::test {
namespace {

using gss::Control;

constexpr uint32_t window = 4;
constexpr uint32_t forgotten_context = 13;

// It answers control calls by itself, and the others when it is told to.
class GssServer final : public rpc::Transport {
public:
    struct Received {
        rpc::Call* call; // null once it is answered
        uint32_t xid, sequence, service;
        size_t context;
        Blob body;
    };

    GssServer(io::Loop& loop, const Realm& realm) : loop_(loop), realm_(realm) {}

    void connect() override { loop_.post(connected_); }
    void disconnect(const Error& reason) override {
        if (!std::exchange(is_open_, false)) return;
        for (const auto& [call, reply] : std::exchange(replies_, {}))
            observer().on_lost(*call, rpc::Loss::possibly_executed);
        for (Received& each : received) {
            if (each.call != nullptr)
                observer().on_lost(*std::exchange(each.call, nullptr), rpc::Loss::possibly_executed);
        }
        observer().on_disconnected(reason);
    }
    void submit(rpc::Call& call) override {
        Blob bytes(call.shape.size + xdr::padded(call.shape.payload.size()));
        xdr::Encoder encoder(bytes);
        call.encode(encoder);
        EXPECT_EQ(encoder.size(), bytes.size());
        call.sent = true;
        receive(call, bytes);
    }
    const io::Address& peer() const override { return peer_; }
    std::string describe() const override { return "scripted"; }

    void answer(size_t index, const Blob& results = {}) {
        Received& each = received.at(index);
        send(*std::exchange(each.call, nullptr), sealed_reply(*contexts.at(each.context).mechanism, each.xid,
                                                              each.sequence, each.service, results));
    }
    void deny(size_t index, uint32_t status) {
        Received& each = received.at(index);
        send(*std::exchange(each.call, nullptr), words({each.xid, 1, 1, 1, status}));
    }

    std::vector<Realm::Accepted> contexts;
    std::deque<Received> received;
    size_t destroyed = 0;
    uint32_t signed_window = window;
    bool hangs_up_on_tokens = false;

private:
    void receive(rpc::Call& call, const Blob& bytes) {
        WordReader in(bytes);
        const uint32_t xid = in.word();
        ASSERT_EQ(in.last_of(6), 6U);
        const size_t header_size = 32 + in.word();
        const auto control = static_cast<Control>(in.last_of(2));
        const uint32_t sequence = in.word();
        const uint32_t service = in.word();
        const Blob handle = in.opaque();
        in.skip(1);
        const Blob verifier = in.opaque();
        if (control == Control::init) return create_context(call, xid, opaque_of(in.opaque()).value);
        const gss::Mechanism& mechanism = *contexts.at(word_at(handle, 0)).mechanism;
        EXPECT_TRUE(mechanism.verify_mic(part(bytes, 0, header_size), verifier));
        received.push_back({&call, xid, sequence, service, word_at(handle, 0), in.rest()});
        if (control != Control::destroy) return;
        ++destroyed;
        answer(received.size() - 1);
    }

    void create_context(rpc::Call& call, uint32_t xid, const std::string& token) {
        const auto number = static_cast<uint32_t>(contexts.size());
        const Realm::Accepted& accepted = contexts.emplace_back(realm_.accept(token));
        ASSERT_TRUE(accepted.mechanism);
        send(call, words({xid, 1, 0, 6}) + counted(mic_of(*accepted.mechanism, words({signed_window}))) +
                       words({0, 4, number, 0, 0, window}) + counted(bytes_of(accepted.token)));
    }

    void send(rpc::Call& call, Blob reply) {
        replies_.emplace_back(&call, std::move(reply));
        loop_.post(deliver_);
    }
    void deliver() {
        if (hangs_up_on_tokens) return disconnect(Error(Layer::transport, ECONNRESET));
        for (const auto& [call, reply] : std::exchange(replies_, {})) {
            xdr::Decoder decoder(reply);
            observer().on_finished(*call, call->decode(decoder));
        }
    }
    void come_up() {
        is_open_ = true;
        observer().on_connected();
    }

    io::Loop& loop_;
    const Realm& realm_;
    io::Address peer_ = loopback();
    bool is_open_ = false;
    std::vector<std::pair<rpc::Call*, Blob>> replies_;
    io::Work connected_{io::Callback::to<&GssServer::come_up>(this)};
    io::Work deliver_{io::Callback::to<&GssServer::deliver>(this)};
};

// Each uid has a principal of that name. The first has no ticket, and the second a KDC that must be woken.
class Kdc final : public gss::TicketSource {
public:
    static constexpr uint32_t without_ticket = 1;
    static constexpr uint32_t unheard = 2;

    Result<gss::Ticket> fetch(const rpc::Identity& user, const gss::Settings& /*settings*/,
                              const std::string& /*host*/) override {
        ++fetches;
        if (user.uid == unheard) woken_.wait();
        if (user.uid <= unheard) return rpc::ticket_error(EACCES, "no ticket");
        const std::lock_guard lock(mutex_);
        return realm.issue(std::to_string(user.uid));
    }

    Realm realm;
    std::atomic<int> fetches = 0;
    std::promise<void> wake;

private:
    std::mutex mutex_;
    std::shared_future<void> woken_ = wake.get_future();
};

class Gss : public LoopTest {
protected:
    Gss() {
        EXPECT_TRUE(succeeded(finish(client.connect())));
        auth.use(rpc::AuthFlavor::krb5i);
    }
    void TearDown() override {
        EXPECT_TRUE(succeeded(finish(auth.stop())));
        client.close(Error(Layer::usage, ESHUTDOWN));
        settle();
        kdc->wake.set_value();
    }

    TestCall& start(uint32_t uid = 10, const CallSpec& spec = {}) {
        TestCall& call =
            calls.emplace_back(spec, users.emplace_back(rpc::AuthFlavor::sys, rpc::Identity{uid}));
        io::start(exchange(client, call).under(spec.cancellation),
                  [&call](Result<void> result) { call.outcome = std::move(result); });
        return call;
    }
    bool arrive(size_t count) {
        return run_until([&] { return server->received.size() >= count; });
    }
    const Result<void>& outcome_of(const TestCall& call) {
        run_until([&] { return !is_pending(call.outcome); });
        return call.outcome;
    }
    static io::Task<void> exchange(rpc::Client& through, TestCall& call) {
        co_return co_await through.call(call);
    }

    std::shared_ptr<Kdc> kdc = std::make_shared<Kdc>();
    std::deque<rpc::Credential> users;
    std::deque<TestCall> calls;
    GssServer* server = new GssServer(*loop, kdc->realm);
    rpc::Client client{environment, std::unique_ptr<rpc::Transport>(server), {}};
    gss::Auth auth{client, std::make_shared<gss::TicketStore>(gss::Settings{.source = kdc}, "server")};
};

TEST_F(Gss, EachUserCallsAsItsOwnPrincipalAndItsContextIsDestroyedAtTheEnd) {
    for (const uint32_t uid : {10U, 11U, 10U}) {
        TestCall& call = start(uid);
        ASSERT_TRUE(arrive(calls.size()));
        EXPECT_EQ(server->contexts.at(server->received.back().context).client, std::to_string(uid) + "@TEST");
        server->answer(calls.size() - 1);
        EXPECT_TRUE(succeeded(outcome_of(call)));
    }
    EXPECT_TRUE(succeeded(finish(auth.stop())));
    EXPECT_EQ(server->contexts.size(), 2U);
    EXPECT_EQ(server->destroyed, 2U);
}

TEST_F(Gss, PrivacyEncryptsACopyAndLeavesNothingToPlace) {
    auth.use(rpc::AuthFlavor::krb5p);
    TestCall& call = start(10, {.payload = 1001, .sink = 99});
    ASSERT_TRUE(arrive(1));
    EXPECT_TRUE(call.shape.payload.empty() && call.direct_sink().empty() && call.modifies());
    EXPECT_EQ(call.payload, pattern(1001, 3));
    Blob token = WordReader(server->received[0].body).opaque();
    EXPECT_EQ(part(server->contexts[0].mechanism->unwrap(token).value_or(io::ConstBytes()), 0),
              words({server->received[0].sequence}) + counted(call.payload) + words({after_payload}));
    server->answer(0, counted(pattern(99)));
    EXPECT_TRUE(succeeded(outcome_of(call)));
    EXPECT_EQ(call.received, pattern(99));
}

TEST_F(Gss, ASlowCallNeitherLeavesTheWindowNorHoldsUpOthers) {
    TestCall& slow = start();
    ASSERT_TRUE(arrive(1));
    for (size_t next = 1; next < size_t{5} * window; ++next) {
        TestCall& call = start();
        ASSERT_TRUE(arrive(next + 1));
        const GssServer::Received& latest = server->received.back();
        EXPECT_TRUE(latest.context != 0 || latest.sequence - server->received[0].sequence < window);
        server->answer(next);
        ASSERT_TRUE(succeeded(outcome_of(call)));
    }
    EXPECT_EQ(server->contexts.size(), 2U);
    EXPECT_EQ(kdc->fetches, 1);
    server->answer(0);
    EXPECT_TRUE(succeeded(outcome_of(slow)));
}

TEST_F(Gss, CallsBeyondEveryWindowWaitForAnAnswer) {
    constexpr size_t room = size_t{8} * window;
    for (size_t count = 0; count <= room; ++count) start();
    ASSERT_TRUE(arrive(room));
    settle();
    EXPECT_EQ(server->received.size(), room);
    server->answer(0);
    EXPECT_TRUE(arrive(room + 1));
    EXPECT_EQ(server->contexts.size(), 8U);
}

TEST_F(Gss, AForgottenContextIsMadeAgainWithoutTheKdcAndTheCallKeepsItsXid) {
    TestCall& call = start(10, {.retry = rpc::Retry::from_same_address});
    ASSERT_TRUE(arrive(1));
    server->deny(0, forgotten_context);
    ASSERT_TRUE(arrive(2));
    EXPECT_EQ(server->received[1].xid, server->received[0].xid);
    EXPECT_EQ(server->received[1].context, 1U);
    server->answer(1);
    EXPECT_TRUE(succeeded(outcome_of(call)));
    EXPECT_EQ(kdc->fetches, 1);
}

TEST_F(Gss, AServerThatRefusesEveryContextEndsTheCall) {
    TestCall& call = start();
    for (size_t index = 0; index < 4; ++index) {
        ASSERT_TRUE(arrive(index + 1));
        server->deny(index, forgotten_context);
    }
    EXPECT_TRUE(failed(outcome_of(call), EACCES, "keeps refusing"));
    EXPECT_TRUE(rpc::lacks_ticket(call.outcome));
}

TEST_F(Gss, ACallThatIsSentAgainGetsANewNumber) {
    start();
    ASSERT_TRUE(arrive(1));
    server->disconnect(Error(Layer::transport, ECONNRESET));
    ASSERT_TRUE(arrive(2));
    EXPECT_EQ(server->received[1].context, 0U);
    EXPECT_GT(server->received[1].sequence, server->received[0].sequence);
}

TEST_F(Gss, AWindowThatTheServerDidNotSignIsRefused) {
    server->signed_window = window + 1;
    EXPECT_TRUE(failed(outcome_of(start()), EACCES, "integrity"));
    EXPECT_TRUE(server->received.empty());
}

TEST_F(Gss, AServerThatHangsUpOnEveryTokenIsNamedAsTheCause) {
    server->hangs_up_on_tokens = true;
    TestCall& call = start();
    run_until([&] {
        clock->time += 20ms;
        return !is_pending(call.outcome);
    });
    EXPECT_TRUE(failed(call.outcome, EACCES, "gssproxy"));
}

TEST_F(Gss, HangUpsAreBorneForAWhileOnceKerberosHasWorked) {
    start();
    ASSERT_TRUE(arrive(1));
    server->answer(0);
    settle();
    server->hangs_up_on_tokens = true;
    const io::TimePoint began = clock->time;
    TestCall& call = start(11);
    run_until([&] {
        clock->time += 20ms;
        return !is_pending(call.outcome);
    });
    server->hangs_up_on_tokens = false;
    EXPECT_TRUE(failed(call.outcome, EACCES, "gssproxy"));
    EXPECT_GT(clock->time - began, 30s);
}

TEST_F(Gss, NoFailureIsRememberedForALaterCall) {
    for (int attempt = 1; attempt <= 2; ++attempt) {
        EXPECT_TRUE(failed(outcome_of(start(Kdc::without_ticket)), EACCES, "no ticket"));
        EXPECT_EQ(kdc->fetches, attempt);
    }
    EXPECT_TRUE(server->received.empty());
}

TEST_F(Gss, ASilentKdcHoldsUpNeitherOthersNorACancellationNorTheEnd) {
    io::Cancellation cancellation(*loop, io::never);
    TestCall& waiting = start(Kdc::unheard, {.cancellation = &cancellation});
    ASSERT_TRUE(run_until([&] { return kdc->fetches == 1; }));
    TestCall& other = start();
    ASSERT_TRUE(arrive(1));
    server->answer(0);
    EXPECT_TRUE(succeeded(outcome_of(other)));
    cancellation.cancel();
    EXPECT_TRUE(failed(outcome_of(waiting), ECANCELED));
}

// The other end is MIT's library.
class Tokens : public testing::TestWithParam<std::pair<krb5_enctype, size_t>> {
protected:
    Tokens() { EXPECT_TRUE(succeeded(ours->complete(accepted.token))); }

    static Blob wrapped(const gss::Mechanism& by, const Blob& data) {
        const gss::Mechanism::Wrapping layout = by.wrapping(data.size());
        Blob token(layout.total());
        io::copy_bytes(data, token.data() + layout.header);
        by.wrap(token, layout);
        return token;
    }
    static std::optional<Blob> unwrapped(const gss::Mechanism& by, Blob token) {
        const std::optional<io::ConstBytes> data = by.unwrap(token);
        return data ? std::optional(part(*data, 0)) : std::nullopt;
    }

    Realm realm{GetParam().first, GetParam().second};
    std::unique_ptr<gss::Mechanism> ours = value_of(gss::Mechanism::initiate(realm.issue("user")));
    Realm::Accepted accepted = realm.accept(ours->first_token());
    const gss::Mechanism& theirs = *accepted.mechanism;
};

TEST_P(Tokens, EveryLengthIsUnderstoodBothWays) {
    unsigned checksum_size = 0;
    krb5_c_crypto_length(nullptr, GetParam().first, KRB5_CRYPTO_TYPE_CHECKSUM, &checksum_size);
    EXPECT_EQ(ours->mic_size(), 16 + checksum_size);
    EXPECT_EQ(ours->has_own_tokens(), GetParam().first != ENCTYPE_CAMELLIA128_CTS_CMAC);
    for (size_t size = 1; size < 70'000; size += size < 70 ? 1 : 9'999) {
        const Blob data = pattern(size);
        EXPECT_TRUE(theirs.verify_mic(data, mic_of(*ours, data)) &&
                    ours->verify_mic(data, mic_of(theirs, data)))
            << size;
        EXPECT_EQ(unwrapped(theirs, wrapped(*ours, data)), data) << size;
        EXPECT_EQ(unwrapped(*ours, wrapped(theirs, data)), data) << size;
    }
}

TEST_P(Tokens, NoneThatIsChangedCutOrReflectedIsTaken) {
    const Blob data = pattern(37);
    const Blob mic = mic_of(theirs, data);
    const Blob token = wrapped(theirs, data);
    for (size_t bit = 0; bit < 8 * token.size(); ++bit) {
        const auto flipped = [bit](Blob bytes) {
            bytes[bit / 8 % bytes.size()] ^= std::byte{1} << bit % 8;
            return bytes;
        };
        EXPECT_FALSE(ours->verify_mic(data, flipped(mic)) || ours->verify_mic(flipped(data), mic)) << bit;
        EXPECT_FALSE(unwrapped(*ours, flipped(token)) || unwrapped(*ours, part(token, 0, bit / 8))) << bit;
    }
    EXPECT_FALSE(ours->verify_mic(data, mic_of(*ours, data)) || unwrapped(*ours, wrapped(*ours, data)));
}

// As Windows sends it (RFC 4121, section 4.2.5).
TEST_P(Tokens, OneThatIsRotatedIsTaken) {
    constexpr uint8_t rotation = 28;
    Blob token = wrapped(theirs, pattern(37));
    std::rotate(token.begin() + 16, token.end() - rotation, token.end());
    token[7] = std::byte{rotation};
    EXPECT_EQ(unwrapped(*ours, token), pattern(37));
}

TEST(Ticket, EndsByTheClockOfTheKdc) {
    const Realm realm;
    for (const int32_t offset : {-7200, 0, 7200}) {
        EXPECT_TRUE(gss::Mechanism::initiate(realm.issue("alice", 3600, offset))) << offset;
        const auto late = gss::Mechanism::initiate(realm.issue("alice", -3600, offset));
        EXPECT_EQ(late ? 0 : late.error().code(), EKEYEXPIRED) << offset;
    }
}

void make_contexts_in_the_background(const gss::Ticket& ticket) {
    for (int thread = 0; thread < 4; ++thread) {
        std::thread([&ticket] {
            for (int round = 0; round < 1'000'000; ++round) (void)gss::Mechanism::initiate(ticket);
        }).detach();
    }
}

// The wait status of a child that runs this and exits, or hangs for a minute.
int status_after(const std::function<bool()>& work, void (*leave)(int)) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        leave(work() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

TEST(KerberosLibrary, IsUsableAfterAForkAndLetsAProgramExitThoughHelpersAreInside) {
    const Realm realm;
    std::optional<gss::Ticket> ticket; // which no child inherits
    const auto make_context = [&realm] { return gss::Mechanism::initiate(realm.issue("bob")).has_value(); };
    const auto fork_beside_helpers = [&] {
        make_contexts_in_the_background(ticket.emplace(realm.issue("alice")));
        for (int child = 0; child < 10; ++child) {
            if (status_after(make_context, _exit) != 0) return false;
        }
        return true;
    };
    (void)std::fflush(nullptr);
    for (int round = 0; round < 10; ++round) ASSERT_EQ(status_after(fork_beside_helpers, exit), 0);
}

INSTANTIATE_TEST_SUITE_P(Each, Tokens,
                         testing::Values(std::pair(ENCTYPE_AES128_CTS_HMAC_SHA1_96, 16),
                                         std::pair(ENCTYPE_AES256_CTS_HMAC_SHA1_96, 32),
                                         std::pair(ENCTYPE_AES128_CTS_HMAC_SHA256_128, 16),
                                         std::pair(ENCTYPE_AES256_CTS_HMAC_SHA384_192, 32),
                                         std::pair(ENCTYPE_CAMELLIA128_CTS_CMAC, 16)));

} // namespace
} // namespace nfsrdma::test
