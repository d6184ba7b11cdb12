// The software iWARP provider against a scripted peer.
#include "tests/unit/iwarp_frames.hpp"
#include "tests/unit/scripted_peer.hpp"
#include "xprtrdma/iwarp/provider.hpp"

namespace nfsrdma::test::iwarp {
namespace {

using rdma::Access;
using Kind = rdma::WorkRequest::Kind;

class Iwarp : public LoopTest, rdma::Provider::Listener {
protected:
    Iwarp() { peer.listen(); }

    void open(bool ask_for_crc, const io::Address& address) {
        state = unfinished();
        provider = rdma::iwarp::make_provider(*loop, ask_for_crc);
        if (auto opened = provider->open(address, {}, {16, 4}, *this); !opened) state = opened;
    }
    // Gives the client's MPA request.
    Blob begin_handshake(bool ask_for_crc) {
        open(ask_for_crc, peer.address());
        peer.accept();
        return peer.read(28);
    }
    Result<void> handshake_outcome() {
        run_until([&] { return !is_pending(state); });
        return state;
    }
    void connect(bool ask_for_crc = true, bool peer_asks = true) {
        begin_handshake(ask_for_crc);
        peer.write(mpa_reply(mpa_enhanced | (peer_asks ? mpa_crc : 0), 2, words({16})));
        ASSERT_TRUE(succeeded(handshake_outcome()));
        crc = ask_for_crc || peer_asks;
    }

    void post(const rdma::WorkRequest& work) {
        ASSERT_TRUE(succeeded(provider->post(std::span(&work, 1))));
        settle();
    }
    void post_receive(Blob& buffer) {
        const rdma::ReceiveRequest receive{7, buffer};
        ASSERT_TRUE(succeeded(provider->post(std::span(&receive, 1))));
    }
    rdma::Key& map(Blob& bytes, Access access) {
        rdma::Key& key = *value_of(provider->create_key());
        EXPECT_TRUE(succeeded(provider->map(key, slice_of(bytes), access)));
        key.access = access;
        return key;
    }
    uint32_t expose(Blob& bytes, Access access) {
        rdma::Key& key = map(bytes, access);
        post({.kind = Kind::register_key, .key = &key});
        return key.segment.handle;
    }
    rdma::Completion next_completion() {
        rdma::Completion completion{.status = rdma::Status::other};
        EXPECT_TRUE(run_until([&] { return provider->poll(std::span(&completion, 1)) == 1; }));
        return completion;
    }

    Blob write_frame(uint32_t stag, uint64_t offset, const Blob& data) const {
        return fpdu(op_write | last, words({stag}) + hyper(offset) + data, crc);
    }
    Blob send_frame(uint32_t sequence, const Blob& data, uint32_t invalidate = 0) const {
        return fpdu((invalidate != 0 ? op_send_invalidate : op_send) | last,
                    words({invalidate, 0, sequence, 0}) + data, crc);
    }
    Blob read_frame(uint32_t sequence, uint32_t stag, uint64_t offset, uint32_t size) const {
        return fpdu(
            op_read_request | last,
            words({0, 1, sequence, 0, sink_stag}) + hyper(sink_offset) + words({size, stag}) + hyper(offset),
            crc);
    }

    // Checks the next frame's pad and CRC, and gives its control bytes and what follows them.
    std::pair<uint32_t, Blob> next_frame() {
        const Blob head = peer.read(4);
        const size_t length = word_at(head, 0) >> 16;
        const uint32_t control = word_at(head, 0) & 0xffff;
        const Blob frame = head + peer.read((length + 5) / 4 * 4);
        const Blob rest = part(frame, 4, length - 2);
        EXPECT_TRUE(frame == fpdu(control, rest, crc));
        EXPECT_LE(length, 64768U);
        return {control, rest};
    }
    Blob read_response() {
        Blob data;
        for (int frames = 0; frames < 100'000; ++frames) {
            const auto [control, rest] = next_frame();
            EXPECT_EQ(control & ~last, op_read_response);
            EXPECT_EQ(part(rest, 0, 12), words({sink_stag}) + hyper(sink_offset + data.size()));
            data = std::move(data) + part(rest, 12);
            if ((control & last) != 0) break;
        }
        return data;
    }

    Result<void> failure() {
        run_until([&] { return !state; });
        return state;
    }
    // `code` is the layer, type and code of RFC 5040, section 4.8.
    void expect_terminate(const Blob& frames, uint32_t code) {
        peer.write(frames);
        EXPECT_TRUE(failed(failure(), EPROTO, "broke the iWARP protocol"));
        const auto [control, rest] = next_frame();
        EXPECT_EQ(control, op_terminate | last);
        EXPECT_EQ(part(rest, 0, 18), part(words({0, 2, 1, 0, code << 16}), 0, 18));
        // What it quotes is the start of one of the frames.
        quoted = part(rest, 20);
        EXPECT_TRUE(quoted.empty() || !std::ranges::search(frames, quoted).empty());
        EXPECT_EQ(word_at(rest, 16) & 0xffff, quoted.empty() ? 0 : quoted.size() <= 20 ? 0xc000U : 0xe000U);
    }

    ScriptedPeer peer{[this](const auto& condition) { return run_until(condition); }};
    Blob memory = Blob(100);
    Blob inbox = Blob(64);
    std::unique_ptr<rdma::Provider> provider;
    Result<void> state = unfinished();
    Blob peer_private_data;
    Blob quoted;
    bool crc = true;

private:
    void on_opened() override { EXPECT_TRUE(succeeded(provider->connect(bytes_of("ours")))); }
    void on_established(io::ConstBytes private_data) override {
        peer_private_data = part(private_data, 0);
        state = {};
    }
    void on_failed(const Error& error) override { state = error; }
};

TEST(IwarpPeer, ItsCrcGivesTheStandardCheckValue) {
    EXPECT_EQ(crc32c(bytes_of("123456789")), 0xe3069283);
}

TEST_F(Iwarp, AsksForEnhancedRevisionTwoWithAReadDepth) {
    const Blob key = bytes_of("MPA ID Req Frame");
    EXPECT_EQ(begin_handshake(true), key + words({0x50020008, 0x80408000}) + bytes_of("ours"));
    EXPECT_EQ(begin_handshake(false), key + words({0x10020008, 0x80408000}) + bytes_of("ours"));
}

TEST_F(Iwarp, TakesAReplyOfEitherRevisionSplitAtAnyByteWithAFrameBehindIt) {
    for (const Blob& reply : {mpa_reply(mpa_enhanced | mpa_crc, 2, words({0x00010040}) + bytes_of("theirs")),
                              mpa_reply(mpa_crc, 1, bytes_of("theirs"))}) {
        for (size_t split = 0; split < reply.size(); ++split) {
            begin_handshake(true);
            post_receive(inbox);
            peer.write(part(reply, 0, split));
            settle();
            peer.write(part(reply, split) + send_frame(1, pattern(5)));
            ASSERT_TRUE(succeeded(handshake_outcome())) << split;
            EXPECT_EQ(peer_private_data, bytes_of("theirs"));
            EXPECT_EQ(next_completion().length, 5U);
        }
    }
}

TEST_F(Iwarp, SaysWhyAHandshakeFailed) {
    for (const auto& [reply, why] : std::initializer_list<std::pair<Blob, const char*>>{
             {mpa_reply(mpa_reject, 2, {}), "rejected"},
             {mpa_reply(mpa_markers, 2, {}), "markers"},
             {mpa_reply(0, 3, {}), "revision"},
             {mpa_reply(mpa_enhanced, 2, Blob(3)), "truncated"},
             {mpa_reply(mpa_enhanced, 2, words({65})), "more RDMA Reads"},
             {mpa_reply(mpa_enhanced, 2, words({0x8000'4010})), "peer-to-peer"},
             {mpa_reply(0, 2, Blob(513)), "does not speak iWARP"},
             {bytes_of("HTTP/1.1 400 Bad Request\r\n"), "does not speak iWARP"}}) {
        begin_handshake(true);
        peer.write(reply);
        EXPECT_TRUE(failed(handshake_outcome(), ECONNREFUSED, why));
    }
    begin_handshake(true);
    peer.close();
    EXPECT_TRUE(failed(handshake_outcome(), ECONNRESET, "closed the connection"));

    const ScriptedPeer deaf({});
    open(true, deaf.address());
    EXPECT_TRUE(failed(handshake_outcome(), ECONNREFUSED, "RoCE"));
}

TEST_F(Iwarp, TellsAServerWhoseTermsItCannotMeet) {
    for (const auto& [terms, fault] : {std::pair(65U, 0x2006'0000U), std::pair(0x8000'4010U, 0x2007'0000U)}) {
        begin_handshake(true);
        peer.write(mpa_reply(mpa_enhanced, 2, words({terms})));
        EXPECT_EQ(next_frame(), std::pair(op_terminate | last, words({0, 2, 1, 0, fault})));
    }
}

TEST_F(Iwarp, StartsWithAnEmptyWriteInPeerToPeerMode) {
    begin_handshake(true);
    peer.write(mpa_reply(mpa_enhanced, 2, words({0x8000'8010})));
    ASSERT_TRUE(succeeded(handshake_outcome()));
    constexpr uint32_t tagged_write = 0xc140;
    EXPECT_EQ(next_frame(), std::pair(tagged_write, words({rdma::empty_write_handle, 0, 0})));
}

TEST_F(Iwarp, UsesCrcIfEitherEndAsks) {
    for (const int asking : {0, 1, 2, 3}) {
        connect((asking & 1) != 0, (asking & 2) != 0);
        EXPECT_EQ(provider->capabilities().description,
                  asking == 0 ? "software, CRC off" : "software, CRC on");
        for (uint32_t size = 1; size <= 4; ++size) {
            const Blob message = pattern(size);
            post({.message = message});
            EXPECT_EQ(next_frame(), std::pair(op_send | last, words({0, 0, size, 0}) + message));
            post_receive(inbox);
            peer.write(send_frame(size, message));
            EXPECT_EQ(part(inbox, 0, next_completion().length), message);
        }
    }
}

TEST_F(Iwarp, AWrongCrcCompletesNothing) {
    connect();
    post_receive(inbox);
    Blob frame = send_frame(1, pattern(9));
    frame[22] ^= std::byte{1};
    expect_terminate(frame, 0x2002);
    EXPECT_EQ(quoted, Blob());
    rdma::Completion completion;
    EXPECT_EQ(provider->poll(std::span(&completion, 1)), 0U);
}

TEST_F(Iwarp, ALongSendIsSegmentedAndAnEmptyWriteNeedsNoKey) {
    connect();
    const Blob message = pattern(70'001);
    post({.signaled = true, .id = 5, .message = message});
    for (uint32_t offset = 0; offset < message.size() && !HasFailure();) {
        const auto [control, rest] = next_frame();
        ASSERT_GT(rest.size(), 16U);
        EXPECT_TRUE(rest == words({0, 0, 1, offset}) + part(message, offset, rest.size() - 16));
        offset += static_cast<uint32_t>(rest.size() - 16);
        EXPECT_EQ(control, op_send | (offset == message.size() ? last : 0));
    }
    EXPECT_EQ(next_completion().id, 5U);
    post({.kind = Kind::empty_write});
    EXPECT_EQ(next_frame(), std::pair(op_write | last, words({rdma::empty_write_handle, 0, 0})));
}

TEST_F(Iwarp, FramesMayInterleaveAndArriveInPiecesOfAnySize) {
    connect();
    const Blob data = pattern(memory.size());
    for (uint32_t piece = 1; piece < 290 && !HasFailure(); ++piece) {
        SCOPED_TRACE(piece);
        std::ranges::fill(memory, std::byte{0});
        const uint32_t stag = expose(memory, Access::remote_write);
        post_receive(inbox);
        const Blob stream =
            write_frame(stag, 0, part(data, 0, 1)) + write_frame(0xbad, 0, {}) +
            fpdu(op_send_invalidate, words({stag, 0, piece, 0}) + part(data, 0, 3), crc) +
            write_frame(stag, 1, part(data, 1, 6)) + write_frame(stag, 7, part(data, 7)) +
            fpdu(op_send_invalidate | last, words({stag, 0, piece, 3}) + part(data, 3, 10), crc);
        for (size_t at = 0; at < stream.size(); at += piece) {
            peer.write(part(stream, at, piece));
            loop->turn_without_waiting();
        }
        const rdma::Completion completion = next_completion();
        EXPECT_EQ(completion.invalidated, stag);
        EXPECT_EQ(part(inbox, 0, completion.length), part(data, 0, 13));
        EXPECT_EQ(memory, data);
    }
}

TEST_F(Iwarp, AnswersReadsInOrderWithTheirExactBytes) {
    connect();
    memory = pattern(600'001);
    const uint32_t stag = expose(memory, Access::remote_read);
    peer.write(read_frame(1, stag, 0, 600'001) + read_frame(2, stag, 600'001, 0) +
               read_frame(3, stag, 599'998, 3));
    EXPECT_TRUE(read_response() == memory);
    EXPECT_EQ(read_response(), Blob());
    EXPECT_EQ(read_response(), part(memory, 599'998));
    post_receive(inbox);
    peer.write(send_frame(1, {}, stag));
    EXPECT_EQ(next_completion().invalidated, stag);
}

TEST_F(Iwarp, RefusesAccessBeyondAKeysBounds) {
    for (const uint64_t offset : {uint64_t{97}, uint64_t{101}, uint64_t{1} << 32, UINT64_MAX - 1}) {
        connect();
        expect_terminate(write_frame(expose(memory, Access::remote_write), offset, pattern(4)), 0x1101);
        connect();
        expect_terminate(read_frame(1, expose(memory, Access::remote_read), offset, 4), 0x0101);
    }
    EXPECT_EQ(memory, Blob(100));
}

TEST_F(Iwarp, RefusesAccessWithoutTheRight) {
    connect();
    expect_terminate(write_frame(expose(memory, Access::remote_read), 0, pattern(4)), 0x1100);
    EXPECT_EQ(quoted.size(), 16U);
    connect();
    expect_terminate(read_frame(1, expose(memory, Access::remote_write), 0, 4), 0x0102);
    EXPECT_EQ(quoted.size(), 48U);
    EXPECT_EQ(memory, Blob(100));
}

TEST_F(Iwarp, RefusesAKeyBeforeItsRegistrationAndAfterItsInvalidation) {
    connect();
    expect_terminate(write_frame(map(memory, Access::remote_write).segment.handle, 0, pattern(4)), 0x1100);

    connect();
    rdma::Key& key = map(memory, Access::remote_read);
    post({.kind = Kind::register_key, .key = &key});
    post({.kind = Kind::invalidate_key, .signaled = true, .id = 9, .key = &key});
    EXPECT_EQ(next_completion().id, 9U);
    expect_terminate(read_frame(1, key.segment.handle, 0, 4), 0x0100);

    connect();
    post_receive(inbox);
    const uint32_t stag = expose(memory, Access::remote_write);
    expect_terminate(send_frame(1, {}, stag) + write_frame(stag, 0, pattern(4)), 0x1100);
    EXPECT_EQ(memory, Blob(100));
}

TEST_F(Iwarp, AKeyGetsAFreshHandleEachTime) {
    connect();
    rdma::Key& key = map(memory, Access::remote_write);
    const uint32_t old_stag = key.segment.handle;
    ASSERT_TRUE(succeeded(provider->unmap(key)));
    ASSERT_TRUE(succeeded(provider->map(key, slice_of(memory), Access::remote_write)));
    post({.kind = Kind::register_key, .key = &key});
    expect_terminate(write_frame(old_stag, 0, pattern(4)), 0x1100);
}

TEST_F(Iwarp, AKeyInUseCannotBeFencedByInvalidation) {
    connect();
    rdma::Key& key = map(memory, Access::remote_write);
    post({.kind = Kind::register_key, .key = &key});
    peer.write(part(write_frame(key.segment.handle, 0, pattern(100)), 0, 66));
    ASSERT_TRUE(run_until([&] { return part(memory, 0, 50) == pattern(50); }));
    post({.kind = Kind::invalidate_key, .signaled = true, .key = &key});
    EXPECT_TRUE(failed(failure(), EPROTO, "still using"));

    // More than the sockets can hold, so that the response is still under way.
    connect(false, false);
    memory = Blob(64 << 20);
    const uint32_t stag = expose(memory, Access::remote_read);
    post_receive(inbox);
    peer.write(read_frame(1, stag, 0, 64 << 20) + send_frame(1, {}, stag));
    EXPECT_TRUE(failed(failure(), EPROTO, "still using"));
}

TEST_F(Iwarp, TerminatesOnFramesThatBreakTheRules) {
    for (const auto& [frames, code] : std::initializer_list<std::pair<Blob, uint32_t>>{
             {send_frame(2, {}), 0x1203},
             {read_frame(2, 0, 0, 0), 0x1203},
             {send_frame(1, {}) + send_frame(2, {}), 0x1202},
             {send_frame(1, Blob(65)), 0x1205},
             {send_frame(1, {}, 0xbad), 0x0109},
             {fpdu(op_send | last, words({0, 1, 1, 0}), crc), 0x1201},
             {fpdu(op_send | last, words({0, 0, 1, 4}), crc), 0x1204},
             {fpdu(op_read_request | last, words({0, 1, 1, 0, 0}), crc), 0x0207},
             {fpdu(op_send | last, words({0}), crc) + Blob(20), 0x0207},
             {fpdu(op_read_response | last, words({1, 0, 0, 0}), crc), 0x0206},
             {fpdu(0x014f | last, words({0, 0, 1, 0}), crc), 0x0206},
             {fpdu(0x0243 | last, words({0, 0, 1, 0}), crc), 0x1206},
             {fpdu(0x8240 | last, words({0, 0, 0}), crc), 0x1104},
             {fpdu(0x0183 | last, words({0, 0, 1, 0}), crc), 0x0205}}) {
        SCOPED_TRACE(code);
        connect();
        post_receive(inbox);
        expect_terminate(frames, code);
    }
}

TEST_F(Iwarp, ReportsThePeersTerminateRaw) {
    connect();
    peer.write(fpdu(op_terminate | last, words({0, 2, 1, 0, 0x21020000}), crc));
    EXPECT_TRUE(failed(failure(), EPROTO, "control bytes 21 02 00 00"));
}

TEST_F(Iwarp, ACrcErrorAtThePeerIsNoViolation) {
    for (const uint32_t control : {0x20020000U, 0x02020000U}) {
        connect();
        peer.write(fpdu(op_terminate | last, words({0, 2, 1, 0, control}), crc));
        EXPECT_TRUE(failed(failure(), EBADMSG, "terminated"));
    }
}

} // namespace
} // namespace nfsrdma::test::iwarp
