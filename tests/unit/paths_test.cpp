// A client with two paths: which one a call takes, and what happens when one fails.
#include <gmock/gmock.h>

#include "tests/unit/rdma_fixture.hpp"

namespace nfsrdma::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Multipath : public RdmaTest {
protected:
    void connect_both(uint32_t credits = 8) {
        granted = credits;
        other.private_data = device.private_data;
        device.local = *io::Address::parse("127.0.0.10");
        if (!other.local) other.local = *io::Address::parse("127.0.0.11");
        std::vector<std::unique_ptr<rpc::Transport>> transports;
        for (FakeDevice* each : {&device, &other}) {
            transports.push_back(std::make_unique<rdma::Transport>(environment, loopback(), settings,
                                                                   std::vector{choice("fake", *each)}));
        }
        client = std::make_unique<rpc::Client>(environment, std::move(transports), policy);
        ASSERT_TRUE(succeeded(finish(client->connect())));
        trust_connected();
        for (FakeDevice* each : {&device, &other}) {
            start();
            serve(*each);
        }
    }
    void trust_connected() {
        for (rpc::Path& each : client->paths()) {
            if (each.is_connected() && !each.is_trusted) client->trust(each);
        }
        settle();
    }

    // Answers what has been sent, and gives the XIDs of the calls that were no probes.
    std::vector<uint32_t> serve(FakeDevice& on, bool only_probes = false) {
        std::vector<uint32_t> xids;
        for (const Blob& message : std::exchange(on.sends, {})) {
            const Sent sent(message);
            const bool is_probe = word_at(sent.body, 20) == 0;
            if (only_probes && !is_probe) {
                on.sends.push_back(message);
                continue;
            }
            if (!is_probe) xids.push_back(sent.xid);
            on.deliver(transport_header(sent.xid, rdma_msg, {}, {}, granted) + reply_header(sent.xid));
        }
        settle();
        return xids;
    }
    void pass(io::Duration time, const std::function<void()>& each_step) {
        for (io::Duration passed{}; passed < time; passed += 50ms) {
            advance(50ms);
            trust_connected();
            each_step();
        }
    }
    rpc::Path& path(int number) { return *std::next(client->paths().begin(), number); }

    FakeDevice other;
    uint32_t granted = 0;
};

TEST_F(Multipath, ACallTakesThePathWithTheFewestInFlight) {
    connect_both();
    for (int call = 0; call < 6; ++call) start();
    EXPECT_EQ(serve(other).size(), 3U);
    for (int call = 0; call < 3; ++call) start();
    EXPECT_EQ(other.sends.size(), 3U);
    EXPECT_EQ(device.sends.size(), 3U);
}

TEST_F(Multipath, RoundRobinIgnoresTheLoad) {
    policy.path_policy = rpc::PathPolicy::round_robin;
    connect_both();
    for (int call = 0; call < 6; ++call) {
        start();
        serve(other);
    }
    EXPECT_EQ(device.sends.size(), 3U);
}

TEST_F(Multipath, LowestLatencyFollowsTheProbes) {
    policy.path_policy = rpc::PathPolicy::lowest_latency;
    connect_both();
    start();
    int step = 0;
    pass(3s, [&] {
        serve(other, true);
        if (++step % 4 == 0) serve(device, true);
    });
    serve(device);
    serve(other);
    for (int call = 0; call < 4; ++call) start();
    EXPECT_EQ(serve(other).size(), 4U);
}

TEST_F(Multipath, CallsLeaveASilentPathWithinFiveSecondsThoughItsCreditsAreAllTaken) {
    connect_both(3);
    for (int call = 0; call < 12; ++call) start();
    EXPECT_EQ(device.sends.size(), 2U) << "one credit is kept for the probe";
    device.answers_connect = false;
    pass(4s, [&] { serve(other); });
    for (const TestCall& call : calls) EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("silent")));

    device.answers_connect = true;
    pass(15s, [] {});
    EXPECT_TRUE(path(0).is_usable());
    ASSERT_FALSE(warnings.empty());
    EXPECT_THAT(warnings.back(), HasSubstr("path 0 is up"));
}

TEST_F(Multipath, ASlowServerIsLeftAlone) {
    connect_both();
    const TestCall& call = start();
    pass(20s, [&] {
        serve(device, true);
        serve(other, true);
    });
    // With every thread busy it answers nothing at all, and then everything.
    pass(20s, [] {});
    serve(other);
    pass(1s, [] {});
    serve(device);
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(device.opens + other.opens, 2);
}

TEST_F(Multipath, ACallThatMustNotRunTwiceWaitsForItsSourceAddress) {
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::from_same_address});
    const uint32_t xid = Sent(device.sends.at(0)).xid;
    device.open_error = Error(Layer::transport, EHOSTUNREACH);
    break_connection();
    pass(5min, [&] { EXPECT_TRUE(serve(other).empty()); });
    device.open_error.reset();
    pass(4s, [] {});
    EXPECT_THAT(serve(device), ElementsAre(xid));
    EXPECT_TRUE(succeeded(call.outcome));
}

TEST_F(Multipath, WithWriteFailoverAWriteWaitsASecondForItsSourceAddressAndThenMoves) {
    policy.writes_may_move = true;
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::preferably_from_same_address});
    device.answers_connect = false;
    break_connection();
    pass(900ms, [&] { EXPECT_TRUE(serve(other).empty()); });
    pass(500ms, [&] { serve(other); });
    EXPECT_TRUE(succeeded(call.outcome));
}

TEST_F(Multipath, ByDefaultAWriteThatMayHaveRunStays) {
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::preferably_from_same_address});
    device.answers_connect = false;
    pass(30s, [&] { EXPECT_TRUE(serve(other).empty()); });
    EXPECT_TRUE(is_pending(call.outcome));
    EXPECT_GT(device.opens, 1);
}

TEST_F(Multipath, AWriteThatWasNeverSentMovesAtOnce) {
    connect_both(2);
    for (int call = 0; call < 4; ++call) start({.retry = rpc::Retry::preferably_from_same_address});
    ASSERT_EQ(device.sends.size(), 1U);
    device.answers_connect = false;
    break_connection();
    size_t moved = 0;
    pass(200ms, [&] { moved += serve(other).size(); });
    EXPECT_EQ(moved, 3U);
}

TEST_F(Multipath, AHeldCallKeepsItsXidAndEndsIfItIsRefused) {
    connect();
    Result<bool> verdict = false;
    TestCall& call = start({.retry = rpc::Retry::preferably_from_same_address});
    const uint32_t xid = Sent(device.sends.at(0)).xid;
    call.may_be_sent = [&verdict] { return verdict; };
    break_connection();
    advance(5s, 20);
    EXPECT_TRUE(device.sends.empty());
    verdict = true;
    client->reconsider_held_calls();
    settle();
    EXPECT_EQ(Sent(device.sends.at(0)).xid, xid);

    verdict = Error(Layer::nfs, EIO, "refused");
    break_connection();
    advance(5s, 20);
    EXPECT_TRUE(failed(call.outcome, EIO, "refused"));
    EXPECT_TRUE(device.sends.empty());
}

TEST_F(Multipath, AWriteWhoseSourceHasChangedOutwaitsItsFirstCopy) {
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::preferably_from_same_address});
    device.local = *io::Address::parse("127.0.0.12");
    break_connection();
    size_t sent = 0;
    const auto serve_both = [&] { sent += serve(device).size() + serve(other).size(); };
    pass(rpc::lost_copy_lifetime - 1s, serve_both);
    EXPECT_EQ(sent, 0U);
    pass(5s, serve_both);
    EXPECT_TRUE(succeeded(call.outcome));
}

TEST_F(Multipath, ACallThatMustNotRunTwiceFailsIfItsSourceHasChanged) {
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::from_same_address});
    device.local = *io::Address::parse("127.0.0.12");
    break_connection();
    pass(1s, [&] { EXPECT_TRUE(serve(device).empty()); });
    EXPECT_TRUE(failed(call.outcome, EIO, "may have run"));
}

TEST_F(Multipath, AFailedAttemptFromAnotherSourceFailsNoCall) {
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::from_same_address});
    device.open_error = Error(Layer::transport, EHOSTUNREACH);
    break_connection();
    const_cast<rpc::Transport&>(path(0).transport()).bind_to(*io::Address::parse("127.0.0.12"));
    pass(2s, [&] { serve(other); });
    EXPECT_FALSE(call.outcome);
    device.open_error.reset();
    pass(5s, [&] { serve(device); });
    EXPECT_TRUE(succeeded(call.outcome));
}

TEST_F(Multipath, AnotherPathFromTheSameAddressWillDo) {
    other.local = *io::Address::parse("127.0.0.10");
    connect_both();
    const TestCall& call = start({.retry = rpc::Retry::from_same_address});
    device.open_error = Error(Layer::transport, EHOSTUNREACH);
    break_connection();
    EXPECT_THAT(serve(other), ElementsAre(call.xid()));
}

TEST_F(Multipath, ANewConnectionCarriesNothingUntilItIsTrusted) {
    connect_both();
    break_connection();
    advance(1s, 4);
    ASSERT_TRUE(path(0).is_connected());
    for (int call = 0; call < 4; ++call) start();
    EXPECT_TRUE(device.sends.empty());
    EXPECT_EQ(serve(other).size(), 4U);
}

TEST_F(Multipath, APathGoesThroughTheStatesOfRtrsAndClosesAtItsLimit) {
    policy.max_reconnect_attempts = 2;
    connect_both();
    const TestCall& bound = start({.retry = rpc::Retry::from_same_address});
    device.open_error = Error(Layer::transport, EHOSTUNREACH);
    break_connection();
    advance(10s, 100);
    EXPECT_TRUE(failed(bound.outcome, EIO, "max_reconnect_attempts"));
    EXPECT_EQ(events("path_error_recovery").size(), 1U);
    EXPECT_EQ(events("path_reconnect_work").size(), 2U);
    EXPECT_THAT(events("path_close_conns").at(0).text,
                HasSubstr("attempts=2/2 (limited) failed=2 succeeded=0"));

    device.open_error.reset();
    client->revive_paths();
    settle();
    client->close(Error(Layer::usage, ESHUTDOWN));
    std::string states;
    for (const auto& event : events("path_state")) states += event.path == 0 ? event["state"].text + " " : "";
    EXPECT_EQ(states,
              "CONNECTING CONNECTED RECONNECTING CONNECTING CONNECTING_ERR RECONNECTING CONNECTING "
              "CONNECTING_ERR CLOSING CLOSED RECONNECTING CONNECTING CONNECTED CLOSING CLOSED DEAD ");
    EXPECT_EQ(path(0).counters().failed_reconnects.get(), 2U);
    EXPECT_EQ(path(0).counters().reconnects.get(), 1U);
}

TEST_F(Multipath, WithItsOnlyPathClosedEachNewCallTriesAgain) {
    policy.max_reconnect_attempts = 1;
    connect();
    device.open_error = Error(Layer::transport, EHOSTUNREACH);
    const TestCall& first = start();
    break_connection();
    advance(5s, 20);
    EXPECT_TRUE(failed(first.outcome, EIO));
    device.open_error.reset();
    const TestCall& second = start();
    answer(take());
    EXPECT_TRUE(succeeded(second.outcome));
}

TEST_F(Multipath, ADroppedDuplicateIsSentAgainSoonAndThenLessOften) {
    connect();
    TestCall& call = start();
    call.is_cached_by_server = true;
    break_connection();
    advance(2s, 20);
    EXPECT_EQ(device.opens, 3);
    advance(40s, 400);
    EXPECT_THAT(device.opens, testing::AllOf(testing::Ge(6), testing::Le(7)));
    answer(take());
    EXPECT_TRUE(succeeded(call.outcome));
}

} // namespace
} // namespace nfsrdma::test
