// RPC over TCP against a scripted peer: record marking, placed payloads and broken streams.
#include "rpc/tcp_transport.hpp"
#include "tests/unit/scripted_peer.hpp"
#include "tests/unit/test_call.hpp"

namespace nfsrdma::test {
namespace {

Blob fragment(const Blob& bytes, bool last = true) {
    return words({static_cast<uint32_t>(bytes.size()) | (last ? 0x8000'0000 : 0)}) + bytes;
}

Blob fragments(const Blob& message, size_t size) {
    Blob stream;
    for (size_t at = 0; at < message.size(); at += size)
        stream = std::move(stream) + fragment(part(message, at, size), at + size >= message.size());
    return stream;
}

class Tcp : public ClientTest {
protected:
    Tcp() {
        client = std::make_unique<rpc::Client>(
            environment,
            std::make_unique<rpc::TcpTransport>(environment, peer.address(), rpc::ReservedPort::no,
                                                std::chrono::microseconds(250)),
            policy);
    }
    void connect() {
        peer.listen();
        ASSERT_TRUE(succeeded(finish(client->connect())));
        peer.accept();
    }
    void expect_on_the_wire(const TestCall& call) {
        const Blob record = fragment(call.message());
        EXPECT_TRUE(peer.read(record.size()) == record);
    }
    TestCall& send(const CallSpec& spec) {
        TestCall& call = start(spec);
        expect_on_the_wire(call);
        return call;
    }
    Result<void> outcome_of(const TestCall& call) {
        run_until([&] { return !is_pending(call.outcome); });
        return call.outcome;
    }

    static Blob data_reply(const TestCall& call, size_t size) {
        return reply_header(call.xid()) + counted(pattern(size)) + words({after_payload});
    }
    void expect_data(const TestCall& call, size_t size) {
        EXPECT_TRUE(succeeded(outcome_of(call)));
        EXPECT_TRUE(call.received == pattern(size) + Blob(call.received.size() - size));
        EXPECT_EQ(call.results, words({after_payload}));
    }
    TestCall& send_once() {
        connect();
        return send({.sink = 9000, .retry = rpc::Retry::never});
    }

    ScriptedPeer peer{[this](const auto& condition) { return run_until(condition); }};
};

// Replies that trickle from a deep queue come to be read on a timer, and at its end by arrival again.
TEST_F(Tcp, CoalescingLosesNoReplyAndNoClose) {
    constexpr size_t depth = 80;
    connect();
    for (const size_t answered : {depth, depth - 20}) {
        const size_t first = calls.size();
        for (size_t count = 0; count < depth; ++count) send({.sink = 100, .retry = rpc::Retry::never});
        for (size_t index = first; index < first + answered; ++index) {
            peer.write(fragment(data_reply(calls[index], 100)));
            expect_data(calls[index], 100);
        }
    }
    peer.close();
    EXPECT_TRUE(failed(outcome_of(calls.back()), ECONNRESET));
}

TEST_F(Tcp, APayloadIsGatheredAndPaddedEvenThroughAFullSocket) {
    connect();
    for (const size_t size : {1U, 2U, 3U, 4U}) send({.arguments = 8, .payload = size});
    send({.payload = (6 << 20) + 1, .pieces = 1500});
}

TEST_F(Tcp, PayloadsOfEverySizeAroundTheProbeArrive) {
    connect();
    for (size_t size = 985; size < 1005; ++size) {
        SCOPED_TRACE(size);
        const TestCall& call = send({.sink = 2000, .pieces = 3});
        peer.write(fragment(data_reply(call, size)));
        expect_data(call, size);
    }
}

TEST_F(Tcp, ALargePayloadGoesStraightIntoManyPieces) {
    connect();
    constexpr size_t size = (1 << 20) - 1;
    const TestCall& call = send({.sink = size + 1, .pieces = 200});
    const Blob record = fragment(data_reply(call, size));
    peer.write(part(record, 0, 5000));
    EXPECT_TRUE(run_until([&] { return part(call.received, 0, 4000) == pattern(4000); }));
    peer.write(part(record, 5000));
    expect_data(call, size);
}

TEST_F(Tcp, FragmentsOfAnySizeAreJoined) {
    connect();
    for (const size_t size : {1U, 3U, 28U, 1023U, 1024U, 1025U, 3029U, 3030U}) {
        SCOPED_TRACE(size);
        const TestCall& call = send({.sink = 3001});
        peer.write(fragment({}, false) + fragments(data_reply(call, 3001), size));
        expect_data(call, 3001);
    }
}

TEST_F(Tcp, TheStreamMayPauseAtAnyByte) {
    connect();
    for (size_t split = 1; split < 1150 && !HasFailure(); ++split) {
        SCOPED_TRACE(split);
        const TestCall& call = send({.sink = 1101});
        const Blob stream = fragments(data_reply(call, 1101), 530);
        peer.write(part(stream, 0, split));
        loop->turn_without_waiting();
        peer.write(part(stream, split));
        expect_data(call, 1101);
    }
}

TEST_F(Tcp, RepliesMayComeTogetherAndInAnyOrder) {
    connect();
    const std::array<size_t, 4> sizes{100'001, 0, 70'002, 5};
    Blob stream;
    for (const size_t size : sizes) stream = fragment(data_reply(send({.sink = 200'000}), size)) + stream;
    peer.write(stream);
    for (size_t i = 0; i < sizes.size(); ++i) expect_data(calls[i], sizes[i]);
}

TEST_F(Tcp, APayloadLongerThanItsSinkFailsOnlyTheCall) {
    const TestCall& call = send_once();
    peer.write(fragment(data_reply(call, 9001)));
    EXPECT_TRUE(failed(outcome_of(call), EIO, "malformed"));
    const TestCall& next = send({.sink = 8});
    peer.write(fragment(data_reply(next, 8)));
    expect_data(next, 8);
}

TEST_F(Tcp, AnotherProtocolIsRefusedAtItsFirstWord) {
    const TestCall& call = send_once();
    peer.write(bytes_of("HTTP"));
    EXPECT_TRUE(failed(outcome_of(call), EPROTO, "something other than RPC"));
}

TEST_F(Tcp, FragmentsCannotAddUpToAnOversizeRecord) {
    const TestCall& call = send_once();
    peer.write(fragments(Blob(rpc::RecordReader::max_record + 1), 1 << 20));
    EXPECT_TRUE(failed(outcome_of(call), EPROTO, "over 4 MiB"));
}

TEST_F(Tcp, ARecordMayNotEndInsideItsPayload) {
    const TestCall& call = send_once();
    peer.write(fragment(part(data_reply(call, 9000), 0, 5000)));
    EXPECT_TRUE(failed(outcome_of(call), EPROTO, "ends inside its payload"));
}

TEST_F(Tcp, AReplyToNoCallEndsTheConnection) {
    const TestCall& call = send_once();
    peer.write(fragment(reply_header(call.xid() + 1)));
    EXPECT_TRUE(failed(outcome_of(call), EPROTO, "matches no call"));
}

TEST_F(Tcp, ACallCutOffInMidReplyIsSentAgainFromTheSamePort) {
    connect();
    const uint16_t port = peer.client_port();
    const TestCall& call = send({.sink = 9000});
    peer.write(part(fragment(data_reply(call, 9000)), 0, 5000));
    peer.close();
    peer.accept();
    EXPECT_EQ(peer.client_port(), port);
    expect_on_the_wire(call);
    peer.write(fragment(data_reply(call, 9000)));
    expect_data(call, 9000);
}

TEST_F(Tcp, ARefusalNamesTheAddressAndARemedy) {
    const Result<void> connected = finish(client->connect());
    EXPECT_TRUE(failed(connected, ECONNREFUSED, peer.address().to_string()));
    EXPECT_TRUE(failed(connected, ECONNREFUSED, "port="));
}

} // namespace
} // namespace nfsrdma::test
