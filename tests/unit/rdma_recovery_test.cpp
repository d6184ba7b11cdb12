// RPC-over-RDMA when things go wrong: refusals, malformed replies, lost connections and silence.
#include <gmock/gmock.h>

#include "tests/unit/rdma_fixture.hpp"

namespace nfsrdma::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class RdmaRecovery : public RdmaTest {
protected:
    // Long enough for the longest pause before a new connection.
    void reconnect() { advance(3s); }
    std::string last_disconnect() {
        const auto all = events("disconnect");
        return all.empty() ? "" : all.back().text;
    }

    // The reply must cost the connection, and the call must then succeed on the next one.
    void expect_violation(const CallSpec& spec, const char* why, const std::function<void(Sent)>& misbehave) {
        SCOPED_TRACE(why);
        const TestCall& call = start(spec);
        const int opens = device.opens;
        misbehave(take());
        reconnect();
        EXPECT_TRUE(is_pending(call.outcome));
        ASSERT_EQ(device.opens, opens + 1);
        EXPECT_THAT(last_disconnect(), HasSubstr(why));
        answer(take(), {.data = Blob()});
        EXPECT_TRUE(succeeded(call.outcome));
    }
};

TEST_F(RdmaRecovery, AnRdmaErrorFailsItsCallButNotTheConnection) {
    connect();
    const TestCall& first = start({.payload = 9000});
    const TestCall& second = start({.sink = 9000});
    deliver(words({take().xid, 1, 32, rdma_error, 1, 2, 3}));
    EXPECT_TRUE(failed(first.outcome, EPROTONOSUPPORT, "versions 2 to 3"));
    deliver(words({take().xid, 1, 32, rdma_error, 2}));
    EXPECT_TRUE(failed(second.outcome, EIO, "ERR_CHUNK"));
    EXPECT_EQ(device.local_invalidations, 2);
    EXPECT_EQ(device.opens, 1);
    EXPECT_EQ(events("err_vers").size(), 1U);
    EXPECT_EQ(events("err_chunk").size(), 1U);
}

TEST_F(RdmaRecovery, ACallbackNeitherAnswersTheCallWithItsXidNorChangesTheGrant) {
    constexpr uint32_t program_unavailable = 1;
    settings.callback_credits = 2;
    connect_with_credits(2);
    const TestCall& call = start();
    const Sent outstanding = take();
    const auto call_back = [&](uint32_t credits) {
        deliver(transport_header(call.xid(), rdma_msg, {}, {}, credits) +
                words({call.xid(), 0, 2, 0x4000'0000, 1, 0, 0, 0, 0, 0}));
        const Sent reply = take();
        EXPECT_EQ(reply.xid, call.xid());
        EXPECT_EQ(reply.credits, 2U);
        EXPECT_EQ(reply.body, words({call.xid(), 1, 0, 0, 0, program_unavailable}));
        EXPECT_TRUE(is_pending(call.outcome));
    };
    call_back(1);
    start();
    start();
    EXPECT_EQ(take().xid, call.xid() + 1);
    call_back(32);
    EXPECT_TRUE(device.sends.empty());

    answer(outstanding, {.credits = 2});
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(device.sends.size(), 1U);
    EXPECT_EQ(device.opens, 1);
}

TEST_F(RdmaRecovery, ACallbackWithChunksOrTwoXidsGetsErrChunk) {
    settings.callback_credits = 2;
    connect();
    const TestCall& call = start();
    const Sent outstanding = take();
    const uint32_t xid = call.xid();
    for (const Blob& callback :
         {words({xid, 1, 1, rdma_msg, 0, 0, 1, 1, 7, 64, 0, 0, xid, 0, 2, 0x4000'0000, 1, 0, 0, 0, 0, 0}),
          words({xid, 1, 1, rdma_msg, 0, 0, 0, xid + 1, 0, 2, 0x4000'0000, 1, 0, 0, 0, 0, 0}),
          words({xid, 1, 1, rdma_nomsg, 1, 0, 7, 64, 0, 0, 0, 0, 0})}) {
        deliver(callback);
        ASSERT_EQ(device.sends.size(), 1U);
        EXPECT_EQ(device.sends.front(), words({xid, 1, 2, rdma_error, 2}));
        device.sends.clear();
    }
    answer(outstanding);
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(device.opens, 1);
}

TEST_F(RdmaRecovery, ABadRpcMessageFailsOnlyItsCall) {
    connect();
    const auto outcome_of = [&](const std::function<Blob(uint32_t)>& message) {
        const TestCall& call = start({.sink = 9000});
        deliver(transport_header(take().xid, rdma_msg) + message(call.xid()));
        return call.outcome;
    };
    const Blob no_data = words({0});
    EXPECT_TRUE(failed(outcome_of([](uint32_t) { return Blob(); }), EIO, "malformed"));
    EXPECT_TRUE(
        failed(outcome_of([&](uint32_t xid) { return reply_header(xid + 1) + no_data; }), EIO, "malformed"));
    EXPECT_TRUE(
        failed(outcome_of([](uint32_t xid) { return words({xid, 0, 0, 0, 0, 0, 0}); }), EIO, "malformed"));
    EXPECT_TRUE(
        failed(outcome_of([](uint32_t xid) { return reply_header(xid) + words({9000}); }), EIO, "malformed"));
    EXPECT_TRUE(failed(outcome_of([](uint32_t xid) { return words({xid, 1, 1, 1, 5}); }), EACCES,
                       "reserved source port"));
    EXPECT_EQ(device.opens, 1);
}

TEST_F(RdmaRecovery, RepliesToNoCallAreDroppedAndTheirReceivesPostedAgain) {
    settings.credits = 2;
    connect();
    const TestCall& call = start();
    const Sent sent = take();
    for (size_t size = 0; size < 16; ++size) deliver(part(transport_header(sent.xid, rdma_msg), 0, size));
    deliver(transport_header(sent.xid + 1, rdma_msg) + reply_header(sent.xid + 1));
    constexpr uint32_t rdma_done = 3;
    deliver(words({sent.xid, 1, 1, rdma_done}));
    answer(sent);
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(events("reply_rqst_err").size(), 18U);
    EXPECT_EQ(device.opens, 1);
}

TEST_F(RdmaRecovery, AMalformedHeaderEndsTheConnection) {
    connect();
    const auto with_header = [&](const char* why, const Blob& after_xid) {
        expect_violation({}, why, [&](const Sent& sent) { deliver(words({sent.xid}) + after_xid); });
    };
    with_header("version 2", words({2, 1, rdma_msg, 0, 0, 0}));
    with_header("unknown message type", words({1, 1, 2, 0, 0, 0}));
    with_header("truncated RDMA_ERROR", words({1, 1, rdma_error, 1, 1}));
    with_header("unknown RDMA_ERROR", words({1, 1, rdma_error, 9}));
    with_header("malformed chunk", words({1, 1, rdma_msg, 0, 0}));
    with_header("malformed chunk", words({1, 1, rdma_msg, 2, 0, 0}));
    with_header("malformed chunk", words({1, 1, rdma_msg, 0, 1, UINT32_MAX}) + Blob(1000));
    with_header("a Read list", words({1, 1, rdma_msg, 1, 0, 1, 4, 0, 0, 0, 0, 0}));
    with_header("more than one Write", words({1, 1, rdma_msg, 0, 1, 0, 1, 0, 0, 0}));
    with_header("Write chunk that", words({1, 1, rdma_msg, 0, 1, 1, 1, 4, 0, 0, 0, 0}));
    with_header("RDMA_NOMSG without", words({1, 1, rdma_nomsg, 0, 0, 0}));
}

TEST_F(RdmaRecovery, ReturnedSegmentsMustBeThoseOffered) {
    connect();
    const auto with_chunk = [&](const char* why, const std::function<void(Segments&)>& spoil) {
        expect_violation({.sink = 9000, .pieces = 2}, why, [&](Sent sent) {
            spoil(sent.write);
            deliver(transport_header(sent.xid, rdma_msg, sent.write) + reply_header(sent.xid) +
                    words({9000}));
        });
    };
    with_chunk("a length beyond", [](Segments& chunk) { ++chunk[1].length; });
    with_chunk("a segment that was not", [](Segments& chunk) { ++chunk[1].handle; });
    with_chunk("a gap", [](Segments& chunk) { --chunk[0].length; });
    with_chunk("more segments", [](Segments& chunk) { chunk.emplace_back(); });
    expect_violation({.results = 9000}, "a length beyond", [&](Sent sent) {
        sent.reply.at(0).length = UINT32_MAX;
        deliver(transport_header(sent.xid, rdma_nomsg, {}, sent.reply));
    });
}

TEST_F(RdmaRecovery, OnlyACallsOwnReplyMayInvalidateItsKey) {
    connect_with_credits();
    expect_violation({.payload = 9000}, "a key invalidated by", [&](const Sent& sent) {
        deliver(transport_header(sent.xid + 1, rdma_msg), sent.read.at(0).handle);
    });
    const TestCall& first = start({.payload = 9000});
    start({.payload = 9000});
    const Sent sent = take();
    answer(sent, {.invalidate = take().read.at(0).handle});
    EXPECT_THAT(last_disconnect(), HasSubstr("another call's key"));
    EXPECT_TRUE(is_pending(first.outcome));
}

TEST_F(RdmaRecovery, NoDamagedByteOfAReplyLeavesAnEndedCallExposed) {
    connect();
    constexpr size_t reply_size = 28 + 8 + 2 * 16 + 24 + 4;
    for (size_t at = 4; at < reply_size; ++at) {
        const TestCall& call = start({.sink = 9000, .pieces = 2, .retry = rpc::Retry::never});
        reconnect();
        const Sent sent = take();
        Blob reply =
            transport_header(sent.xid, rdma_msg, sent.write) + reply_header(sent.xid) + words({9000});
        reply.at(at) ^= std::byte{0x81};
        deliver(reply);
        EXPECT_FALSE(is_pending(call.outcome)) << at;
        EXPECT_EQ(device.valid_keys(), 0U) << at;
    }
}

TEST_F(RdmaRecovery, ACallThatAlwaysDrawsAViolationFailsEvenOnAHardMount) {
    connect();
    const TestCall& poison = start();
    const TestCall& bystander = start();
    for (int round = 0; round < 20 && is_pending(poison.outcome); ++round) {
        deliver(words({take().xid, 1, 1, 77}));
        reconnect();
    }
    EXPECT_TRUE(failed(poison.outcome, EIO, "broke the RDMA protocol"));
    answer(take());
    EXPECT_TRUE(succeeded(bystander.outcome));
}

TEST_F(RdmaRecovery, ANewConnectionKeepsXidsButNotKeysOrCredits) {
    connect_with_credits();
    const TestCall& first = start({.payload = 9000, .retry = rpc::Retry::from_same_address});
    const TestCall& bound = start({.retry = rpc::Retry::never});
    const TestCall& last = start();
    const Sent before = take();
    break_connection();
    EXPECT_TRUE(failed(bound.outcome, ECONNRESET));
    ASSERT_EQ(device.sends.size(), 1U);
    const Sent after = take();
    EXPECT_EQ(after.xid, before.xid);
    EXPECT_NE(after.read.at(0).handle, before.read.at(0).handle);
    EXPECT_EQ(pull(after), first.message());
    answer(after);
    answer(take());
    EXPECT_TRUE(succeeded(first.outcome));
    EXPECT_TRUE(succeeded(last.outcome));
    EXPECT_EQ(events("mr_recycle").size(), 1U);
    EXPECT_EQ(events("reconnect").size(), 1U);
}

TEST_F(RdmaRecovery, AConnectionLostDuringTheFenceSendsTheCallAgain) {
    connect();
    device.stall_invalidations = true;
    const TestCall& call = start({.sink = 9000});
    answer(take(), {.data = pattern(9000, 1)});
    break_connection();
    device.stall_invalidations = false;
    answer(take(), {.data = pattern(9000, 2)});
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(call.received, pattern(9000, 2));
    EXPECT_EQ(events("leaked_rep").size(), 1U);
}

TEST_F(RdmaRecovery, AFailedCompletionEndsTheConnection) {
    connect();
    expect_violation({}, "too long", [&](const Sent&) {
        device.arrivals.push_back({device.receives.front().id, rdma::Status::local_length});
    });
}

TEST_F(RdmaRecovery, AnIdleClientReconnectsOnlyWhenItHasACall) {
    connect();
    break_connection();
    advance(1min, 60);
    EXPECT_EQ(device.opens, 1);
    const TestCall& call = start();
    answer(take());
    EXPECT_TRUE(succeeded(call.outcome));
}

TEST_F(RdmaRecovery, AHardMountOutlastsAnOutageWithBackoffAndOneWarning) {
    connect();
    const TestCall& call = start();
    device.open_error = Error(Layer::system, ECONNREFUSED);
    break_connection();
    advance(10min, 1200);
    EXPECT_THAT(device.opens, testing::AllOf(testing::Gt(150), testing::Lt(300)));
    device.open_error.reset();
    reconnect();
    answer(take());
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("not responding"), HasSubstr("OK")));
}

TEST_F(RdmaRecovery, ASoftCallIsSentAgainOnlyOnNewConnectionsAndThenFails) {
    policy = {.timeout = 10s, .soft_error = ETIMEDOUT, .retransmissions = 2};
    connect();
    const TestCall& sent = start({.sink = 9000});
    const TestCall& unsent = start();
    advance(9s, 36);
    EXPECT_EQ(device.opens, 1);
    // The timeouts are 10, 20 and 30 s.
    advance(20s, 80);
    EXPECT_EQ(device.opens, 2);
    advance(30s, 120);
    EXPECT_EQ(device.opens, 3);
    EXPECT_EQ(device.sends.size(), 1U);
    EXPECT_TRUE(is_pending(sent.outcome));
    advance(3s, 12);
    EXPECT_TRUE(failed(sent.outcome, ETIMEDOUT, "timed out"));
    EXPECT_TRUE(failed(unsent.outcome, ETIMEDOUT, "timed out"));
    EXPECT_EQ(device.valid_keys(), 0U);
}

TEST_F(RdmaRecovery, LittleLockedMemoryMeansFewerCreditsOrAClearError) {
    device.lockable_bytes = size_t{3} << 20;
    connect();
    start();
    EXPECT_THAT(take().credits, testing::AllOf(testing::Gt(32U), testing::Lt(100U)));
    TearDown();
    device.lockable_bytes = size_t{64} << 10;
    create_client();
    EXPECT_TRUE(failed(finish(client->connect()), ENOMEM,
                       "RLIMIT_MEMLOCK is 64 KiB, and this client needs 2140 KiB"));
}

TEST_F(RdmaRecovery, AnAdaptersQueuesCountAsLockedMemory) {
    const rdma::QueueDepths wanted = rdma::Endpoint::depths_for(settings);
    EXPECT_EQ(wanted.within(512 << 10).send, wanted.send);
    EXPECT_LE(wanted.within(32 << 10).locked_bytes(), 32U << 10);
    EXPECT_EQ(wanted.within(0).send, rdma::QueueDepths::least.send);

    device.lockable_bytes = size_t{3} << 20;
    device.queue_bytes = size_t{1} << 20;
    create_client();
    EXPECT_TRUE(failed(finish(client->connect()), ENOMEM, "this client needs 3559 KiB"));
}

TEST_F(RdmaRecovery, ARejectionForAStaleConnectionIsTriedAgainTwice) {
    device.stale_rejections = 2;
    connect();
    EXPECT_EQ(device.opens, 3);
    TearDown();
    device.stale_rejections = 3;
    create_client();
    EXPECT_TRUE(failed(finish(client->connect()), ECONNREFUSED, "rejected"));
}

TEST_F(RdmaRecovery, ACallWaitsAWhileForLockedMemoryThatOthersHold) {
    device.lockable_bytes = size_t{8} << 20;
    connect();
    for (const bool is_given_back : {true, false}) {
        device.map_errno = [](const io::Slice&) { return ENOMEM; };
        const TestCall& call = start({.sink = 9000});
        advance(12s, 120);
        EXPECT_TRUE(is_pending(call.outcome));
        if (is_given_back) device.map_errno = [](const io::Slice&) { return 0; };
        advance(6s, 60);
        if (is_given_back) answer(take(), {.data = pattern(9000)});
        EXPECT_TRUE(is_given_back ? succeeded(call.outcome) : failed(call.outcome, ENOMEM));
    }
}

TEST_F(RdmaRecovery, ADeadlineCostsTheConnectionOnlyIfItsCallWasSent) {
    connect();
    const TestCall& sent = start({.sink = 9000, .deadline = loop->now() + 2s});
    const TestCall& unsent = start({.deadline = loop->now() + 1s});
    advance(1s);
    EXPECT_TRUE(failed(unsent.outcome, ETIMEDOUT));
    EXPECT_EQ(device.valid_keys(), 1U);
    advance(1s);
    EXPECT_TRUE(failed(sent.outcome, ETIMEDOUT));
    EXPECT_EQ(device.valid_keys(), 0U);
}

TEST_F(RdmaRecovery, WithdrawingAWaitingCallUnblocksThoseBehindIt) {
    settings.keys = 2;
    connect_with_credits();
    start({.payload = 9000, .sink = 9000});
    take();
    start({.payload = 9000, .deadline = loop->now() + 1s});
    const TestCall& behind = start();
    advance(1s);
    ASSERT_EQ(device.sends.size(), 1U);
    EXPECT_EQ(take().xid, behind.xid());
}

TEST_F(RdmaRecovery, ClosingFailsEveryCallNowAndLater) {
    connect();
    start({.payload = 9000});
    start();
    client->close(Error(Layer::usage, ECANCELED));
    start();
    for (const TestCall& call : calls) EXPECT_TRUE(failed(call.outcome, ECANCELED));
    EXPECT_EQ(device.valid_keys(), 0U);
}

TEST_F(RdmaRecovery, MemoryThatCannotBePinnedIsCopied) {
    device.map_errno = [](const io::Slice& memory) { return memory.region == nullptr ? EFAULT : 0; };
    connect();
    const TestCall& call = start({.payload = 9000});
    EXPECT_EQ(pull(take()), call.message());
    EXPECT_EQ(events("frwr_maperr").size(), 1U);
}

TEST_F(RdmaRecovery, WithoutLockedMemoryACallWaitsForOthersOrFails) {
    connect_with_credits();
    start({.payload = 9000});
    device.map_errno = [](const io::Slice&) { return ENOMEM; };
    const TestCall& starved = start({.payload = 9000});
    EXPECT_TRUE(is_pending(starved.outcome));
    answer(take());
    EXPECT_TRUE(failed(starved.outcome, ENOMEM));
    EXPECT_EQ(events("marshal_failed").size(), 1U);
    EXPECT_EQ(device.opens, 1);
}

TEST_F(RdmaRecovery, ADeviceWithNoKeysFailsTheCall) {
    device.max_keys = 0;
    connect();
    EXPECT_TRUE(failed(start({.payload = 9000}).outcome, ENOSPC));
    EXPECT_FALSE(events("frwr_alloc").empty());
}

TEST_F(RdmaRecovery, AnIwarpServerIsNudgedUntilItsFirstReply) {
    device.is_iwarp = true;
    connect();
    start();
    advance(1s, 10);
    const int nudges = device.empty_writes;
    EXPECT_GT(nudges, 0);
    answer(take());
    start();
    advance(10s, 10);
    EXPECT_EQ(device.empty_writes, nudges);
}

TEST_F(RdmaRecovery, OnlyAMissingDeviceFallsBackToTheNextProvider) {
    FakeDevice first;
    create_client({choice("first", first), choice("second", device)});
    first.open_error = Error(Layer::system, ECONNREFUSED);
    EXPECT_TRUE(failed(finish(client->connect()), ECONNREFUSED, "127.0.0.1:20049 with provider=first"));
    EXPECT_EQ(device.opens, 0);
    first.open_error = Error(Layer::system, ENODEV);
    EXPECT_TRUE(succeeded(finish(client->connect())));
    EXPECT_THAT(client->transport().describe(), HasSubstr("provider=second"));
    client.reset();
}

TEST_F(RdmaRecovery, AConnectionAttemptTimesOut) {
    device.answers_connect = false;
    create_client();
    const auto connected = launch(client->connect());
    advance(policy.connect_timeout, 10);
    EXPECT_TRUE(failed(*connected, ETIMEDOUT, "firewall"));
}

} // namespace
} // namespace nfsrdma::test
