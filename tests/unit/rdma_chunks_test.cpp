// RPC-over-RDMA with a server that behaves: chunks, keys, credits and pools.
#include <gmock/gmock.h>

#include <random>

#include "tests/unit/rdma_fixture.hpp"

namespace nfsrdma::test {
namespace {

using testing::HasSubstr;

constexpr size_t plain_header = 28;

// The parameter is the inline threshold.
class RdmaThreshold : public RdmaTest, public testing::WithParamInterface<size_t> {
protected:
    void SetUp() override {
        if (GetParam() == 1024) device.private_data = private_data(1, 1);
        connect();
    }

    // Makes a call whose reply is as long as it may be, and checks the data both ways.
    Sent round_trip(const CallSpec& spec) {
        const TestCall& call = start(spec);
        Sent sent = take();
        EXPECT_LE(sent.size, GetParam());
        EXPECT_EQ(pull(sent), call.message());
        Answer with{.results = pattern(spec.results, 4)};
        if (spec.sink > 0) with.data = pattern(spec.sink, 5);
        answer(sent, with);
        EXPECT_TRUE(succeeded(call.outcome));
        EXPECT_EQ(call.results, with.results);
        EXPECT_EQ(call.received, with.data.value_or(Blob()));
        EXPECT_EQ(device.valid_keys(), 0U);
        return sent;
    }

    const size_t call_room = GetParam() - plain_header - call_header_size;
    const size_t reply_room = GetParam() - plain_header - largest_reply_header;
};

INSTANTIATE_TEST_SUITE_P(Bytes, RdmaThreshold, testing::Values(1024, 4096),
                         testing::PrintToStringParamName());

TEST_P(RdmaThreshold, APayloadBecomesAReadChunkOfItsExactLength) {
    const size_t room = call_room - 8;
    EXPECT_EQ(round_trip({.payload = room}).size, GetParam());
    const Sent sent = round_trip({.payload = room + 1});
    EXPECT_EQ(sent.type, rdma_msg);
    EXPECT_EQ(sent.position, call_header_size + 4);
    ASSERT_EQ(sent.read.size(), 1U);
    EXPECT_EQ(sent.read[0].length, room + 1);
}

TEST_P(RdmaThreshold, ALongCallGoesAtPositionZero) {
    EXPECT_EQ(round_trip({.arguments = call_room}).size, GetParam());
    const Sent sent = round_trip({.arguments = call_room + 4});
    EXPECT_EQ(sent.type, rdma_nomsg);
    EXPECT_EQ(sent.position, 0U);
    EXPECT_TRUE(sent.body.empty());
}

TEST_P(RdmaThreshold, ALongCallCarriesItsPayloadInside) {
    const Sent sent = round_trip({.arguments = call_room, .payload = 9001});
    EXPECT_EQ(sent.type, rdma_nomsg);
    EXPECT_EQ(sent.read.size(), 1U);
}

TEST_P(RdmaThreshold, ASinkBecomesAWriteChunkOfItsExactLength) {
    const size_t room = reply_room - 4;
    EXPECT_EQ(round_trip({.sink = room}).size, plain_header + call_header_size);
    const Sent sent = round_trip({.sink = room + 1});
    ASSERT_EQ(sent.write.size(), 1U);
    EXPECT_EQ(sent.write[0].length, room + 1);
    EXPECT_TRUE(sent.reply.empty());
}

TEST_P(RdmaThreshold, ALongReplyGetsAReplyChunkAndNeverAWriteChunkBesideIt) {
    EXPECT_TRUE(round_trip({.results = reply_room}).reply.empty());
    EXPECT_EQ(round_trip({.results = reply_room + 4}).reply.size(), 1U);
    const Sent sent = round_trip({.results = reply_room, .sink = 9001});
    EXPECT_EQ(sent.reply.size(), 1U);
    EXPECT_TRUE(sent.write.empty());
}

TEST_P(RdmaThreshold, TheChunkListsThemselvesCountAgainstIt) {
    for (size_t spare = 0; spare <= 160; spare += 4) {
        SCOPED_TRACE(spare);
        const Sent sent =
            round_trip({.arguments = call_room - spare, .payload = 5001, .sink = 5002, .pieces = 3});
        EXPECT_EQ(sent.type, spare >= 8 + 3 * 24 + 8 + 3 * 16 ? rdma_msg : rdma_nomsg);
    }
}

TEST_P(RdmaThreshold, ScatteredMemoryGetsASegmentEachUpToSixteen) {
    const Sent sent = round_trip({.payload = 20'001, .sink = 20'002, .pieces = 16});
    EXPECT_EQ(sent.read.size(), 16U);
    EXPECT_EQ(sent.write.size(), 16U);
    const Sent copied = round_trip({.payload = 20'001, .sink = 20'002, .pieces = 17});
    EXPECT_EQ(copied.read.size(), 1U);
    EXPECT_EQ(copied.write.size(), 1U);
    EXPECT_EQ(events("frwr_sgerr").at(0).text, "nents=17 max=16");
}

using Rdma = RdmaTest;

TEST(RdmaPrivateData, IsFoundAtAnyOffsetButNeverInPart) {
    const Blob ours = private_data(8, 256, 1);
    for (size_t offset = 0; offset < 24; ++offset) {
        const auto found = rdma::PrivateData::find_in(pattern(offset) + ours + pattern(offset % 3));
        EXPECT_TRUE(found.accepts_remote_invalidation);
        EXPECT_EQ(found.send_size, 8192U);
        EXPECT_EQ(found.receive_size, 262144U);
        EXPECT_EQ(rdma::PrivateData::find_in(pattern(offset) + part(ours, 0, 7)).send_size, 1024U);
    }
    EXPECT_EQ(rdma::PrivateData::find_in(words({0xf6ab0e18, 0x02000303})).send_size, 1024U);
}

TEST_F(Rdma, EachDirectionTakesTheSmallerSize) {
    device.private_data = pattern(3) + private_data(2, 64);
    connect();
    EXPECT_EQ(device.offered_private_data, private_data(4, 4, 1));
    EXPECT_THAT(client->transport().describe(), HasSubstr("inline 4096/2048"));
}

TEST_F(Rdma, AServerWithNoPrivateDataGetsSmallMessagesAndRoomForAPad) {
    device.private_data.clear();
    connect();
    EXPECT_THAT(client->transport().describe(), HasSubstr("inline 1024/1024"));
    const TestCall& call = start({.sink = 5001});
    const Sent sent = take();
    EXPECT_EQ(sent.write.at(0).length, 5004U);
    answer(sent, {.data = pattern(5001)});
    EXPECT_EQ(call.received, pattern(5001));
}

TEST_F(Rdma, SuchAServersInlineDataMayLackItsPadButNoneOfItself) {
    device.private_data.clear();
    connect_with_credits();
    for (const size_t length : {size_t{6}, size_t{5}, size_t{4}}) {
        const TestCall& call = start({.sink = 5});
        const uint32_t xid = take().xid;
        deliver(transport_header(xid, rdma_msg, {}, {}, 32) + reply_header(xid) + words({5}) +
                pattern(length));
        ASSERT_EQ(static_cast<bool>(succeeded(call.outcome)), length >= 5);
        if (length >= 5) {
            EXPECT_EQ(call.received, part(pattern(length), 0, 5));
        }
    }
}

TEST_F(Rdma, ReceivesHoldWhatLinuxSendsWhateverWasOffered) {
    settings.inline_size = 1024;
    connect();
    EXPECT_GE(device.receives.at(0).buffer.size(), 4096U);
}

TEST_F(Rdma, AShortReadTouchesOnlyItsOwnBytes) {
    connect();
    for (const size_t length : {0U, 1U, 3000U, 3001U}) {
        const TestCall& call = start({.sink = 9000, .pieces = 3});
        answer(take(), {.data = pattern(length)});
        EXPECT_EQ(call.received_length, length);
        EXPECT_TRUE(succeeded(call.outcome));
        EXPECT_EQ(call.received, pattern(length) + Blob(9000 - length));
    }
}

TEST_F(Rdma, AServerMayAnswerInlineDespiteTheChunks) {
    connect();
    for (const size_t results : {0U, 8000U}) {
        const TestCall& call = start({.results = results, .sink = 9000});
        deliver(transport_header(take().xid, rdma_msg) + reply_header(call.xid()) + counted(pattern(5)));
        EXPECT_TRUE(succeeded(call.outcome));
        EXPECT_EQ(part(call.received, 0, 5), pattern(5));
    }
}

TEST_F(Rdma, OnlySmallUnregisteredMemoryIsBounced) {
    device.bounce_below = 8192;
    connect();
    for (const size_t size : {8191U, 8192U}) {
        const TestCall& call = start({.sink = size});
        const Sent sent = take();
        EXPECT_EQ(
            device.memory_of(sent.write.at(0), rdma::Access::remote_write).data() == call.received.data(),
            size == 8192);
        answer(sent, {.data = pattern(size)});
        EXPECT_EQ(call.received, pattern(size));
    }
}

TEST_F(Rdma, ACallEndsOnlyAfterItsFence) {
    connect();
    const TestCall& call = start({.payload = 9000, .results = 9000});
    const Sent sent = take();
    device.stall_invalidations = device.withhold_completions = true;
    answer(sent, {.results = words({1})});
    // Until the fence the server can still write, so what was there before must not have been decoded.
    push(sent.reply, reply_header(sent.xid) + words({2}));
    device.stall_invalidations = false;
    settle();
    EXPECT_EQ(device.local_invalidations, 2);
    EXPECT_TRUE(is_pending(call.outcome));
    device.withhold_completions = false;
    settle();
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(call.results, words({2}));
    EXPECT_EQ(call.invalidated_by, rpc::InvalidatedBy::client);
}

TEST_F(Rdma, AKeyThatTheServerInvalidatedIsLeftAlone) {
    connect();
    for (const size_t pieces : {1U, 3U}) {
        const TestCall& call = start({.payload = 9000, .pieces = pieces});
        const Sent sent = take();
        answer(sent, {.invalidate = sent.read.back().handle});
        EXPECT_TRUE(succeeded(call.outcome));
        EXPECT_EQ(device.local_invalidations, static_cast<int>(pieces) - 1);
        EXPECT_EQ(call.invalidated_by, pieces == 1 ? rpc::InvalidatedBy::server : rpc::InvalidatedBy::both);
    }
    EXPECT_EQ(events("mr_remoteinv").size(), 2U);
}

TEST_F(Rdma, WithoutFastRegistrationUnmappingIsTheFence) {
    device.fast_registration = false;
    connect();
    EXPECT_EQ(device.offered_private_data, private_data(4, 4, 0));
    const TestCall& call = start({.payload = 9000});
    EXPECT_EQ(device.valid_keys(), 1U);
    answer(take());
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(device.valid_keys(), 0U);
}

TEST_F(Rdma, CallsInFlightFollowTheGrant) {
    settings.credits = 8;
    connect();
    for (int i = 0; i < 40; ++i) start();
    ASSERT_EQ(device.sends.size(), 1U);
    const std::vector<std::pair<uint32_t, size_t>> grants_and_calls{
        {1, 1}, {0, 1}, {4, 4}, {2, 3}, {2, 2}, {2, 2}, {0, 1}, {1U << 31, 8}, {UINT32_MAX, 8}};
    size_t next = 0;
    for (const auto& [grant, in_flight] : grants_and_calls) {
        const Sent sent = take();
        EXPECT_EQ(sent.xid, calls[next++].xid());
        EXPECT_EQ(sent.credits, 8U);
        answer(sent, {.credits = grant});
        EXPECT_EQ(device.sends.size(), in_flight) << "after a grant of " << grant;
        EXPECT_GE(device.receives.size(), in_flight);
    }
}

TEST_F(Rdma, CallsWaitInOrderForKeys) {
    settings.keys = 4;
    connect_with_credits();
    start({.payload = 9000, .sink = 9000});
    start({.payload = 9000});
    const TestCall& needs_two = start({.sink = 9000, .pieces = 2});
    const TestCall& needs_none = start();
    ASSERT_EQ(device.sends.size(), 2U);
    take();
    answer(take());
    EXPECT_EQ(take().xid, needs_two.xid());
    EXPECT_EQ(take().xid, needs_none.xid());
    ASSERT_EQ(events("nomrs").size(), 1U);
    EXPECT_EQ(events("nomrs")[0].text, "needed=2 free=1");
}

TEST_F(Rdma, CallsWaitInOrderForARequestWhoseSendHasCompleted) {
    settings.credits = 1;
    device.withhold_completions = true;
    connect();
    for (int i = 0; i < 40; ++i) start();
    size_t answered = 0;
    for (; answered < 40 && !device.sends.empty(); ++answered) answer(take());
    EXPECT_LT(answered, 40U);
    EXPECT_EQ(events("op_allocate_failed").size(), 1U);
    device.withhold_completions = false;
    settle();
    for (; answered < 40; ++answered) {
        answer(take());
        EXPECT_TRUE(succeeded(calls[answered].outcome));
    }
}

TEST_F(Rdma, ACallWaitsWhileFencesHoldEveryReplyBuffer) {
    settings.credits = 1;
    device.withhold_completions = true;
    connect();
    start({.payload = 9000});
    const TestCall& next = start();
    answer(take());
    EXPECT_TRUE(device.sends.empty());
    EXPECT_EQ(events("noreps").size(), 1U);
    device.withhold_completions = false;
    settle();
    answer(take());
    EXPECT_TRUE(succeeded(next.outcome));
}

TEST_F(Rdma, TheTraceFollowsACallsChunksKeysAndBuffers) {
    connect();
    const TestCall& call = start({.payload = 9000, .sink = 8000, .pieces = 2});
    const Sent sent = take();
    answer(sent, {.data = pattern(8000)});
    for (const auto& [name, count] : std::initializer_list<std::pair<const char*, size_t>>{{"op_allocate", 1},
                                                                                           {"createmrs", 1},
                                                                                           {"mr_map", 4},
                                                                                           {"chunk_read", 2},
                                                                                           {"chunk_write", 2},
                                                                                           {"marshal", 1},
                                                                                           {"post_send", 1},
                                                                                           {"decode_seg", 2},
                                                                                           {"reply", 1},
                                                                                           {"mr_localinv", 4},
                                                                                           {"wc_li_wake", 1},
                                                                                           {"mr_unmap", 4},
                                                                                           {"op_free", 1}}) {
        EXPECT_EQ(events(name).size(), count) << name;
        for (const auto& event : events(name)) EXPECT_EQ(event.xid, call.xid()) << name;
    }
    EXPECT_EQ(events("chunk_read").at(0).text, "pos=44 4500@0x100000000:0x00000001 (more)");
    EXPECT_EQ(events("chunk_write").at(1).text, "4000@0x400000000:0x00000004 (last)");
    EXPECT_THAT(events("mr_map").at(0).text, HasSubstr("TO_DEVICE"));
    EXPECT_THAT(events("mr_map").at(3).text, HasSubstr("FROM_DEVICE"));
    EXPECT_THAT(events("marshal").at(0).text, HasSubstr(" read list/write list"));
    EXPECT_FALSE(events("post_recvs").empty());

    start({.arguments = 8000, .results = 8000});
    EXPECT_EQ(events("chunk_reply").at(0)["handle"].number, take().reply.at(0).handle);
    EXPECT_THAT(events("marshal").at(1).text, HasSubstr("*read list/reply chunk"));
}

// The fake device checks the invariants. This looks for a mix of shortages that stalls or breaks one.
TEST_F(Rdma, RandomTrafficGetsThroughTinyQueues) {
    settings = {.credits = 6, .keys = 7};
    device.max_send_depth = 20;
    connect();
    std::mt19937 random(8166);
    const auto size = [&]() -> size_t { return random() % 2 * (random() % 1500) * 4; };
    constexpr size_t total = 400;
    for (size_t i = 0; i < total; ++i) start({size(), size(), size(), size(), 1 + random() % 3});
    for (size_t answered = 0; answered < total; ++answered) {
        device.withhold_completions = !device.sends.empty() && random() % 2 == 0;
        settle();
        std::ranges::shuffle(device.sends, random);
        const Sent sent = take();
        const TestCall& call = calls.at(sent.xid - calls[0].xid());
        ASSERT_EQ(pull(sent), call.message());
        Answer with{.data = pattern(call.received.size(), sent.xid),
                    .credits = static_cast<uint32_t>(random() % 8)};
        if (!sent.read.empty() && random() % 2 == 0) with.invalidate = sent.read[0].handle;
        answer(sent, with);
    }
    device.withhold_completions = false;
    settle();
    for (const TestCall& call : calls) {
        ASSERT_TRUE(succeeded(call.outcome));
        ASSERT_EQ(call.received, pattern(call.received.size(), call.xid()));
    }
    EXPECT_EQ(device.opens, 1);
}

} // namespace
} // namespace nfsrdma::test
