// An RPC client on the fake device, and the server's side of RPC-over-RDMA.
//
// The server has a header codec of its own, so that a mistake in the product's cannot cancel out.
#pragma once

#include "tests/unit/fake_provider.hpp"
#include "tests/unit/test_call.hpp"
#include "trace/reader.hpp"
#include "xprtrdma/transport.hpp"

namespace nfsrdma::test {

using Segments = std::vector<rdma::Segment>;

inline constexpr uint32_t rdma_msg = 0;
inline constexpr uint32_t rdma_nomsg = 1;
inline constexpr uint32_t rdma_error = 4;

struct Sent {
    explicit Sent(const Blob& bytes) : size(bytes.size()) {
        WordReader in(bytes);
        const auto segment = [&] {
            rdma::Segment next{in.word(), in.word(), uint64_t{in.word()} << 32};
            next.offset |= in.word();
            return next;
        };
        const auto chunk = [&](Segments& segments) {
            for (uint32_t left = in.word(); left > 0; --left) segments.push_back(segment());
        };
        xid = in.word();
        EXPECT_EQ(in.word(), 1U) << "the version";
        credits = in.word();
        type = in.word();
        while (in.word() == 1) {
            position = in.word();
            read.push_back(segment());
        }
        while (in.word() == 1) chunk(write);
        if (in.word() == 1) chunk(reply);
        body = in.rest();
    }

    size_t size;
    uint32_t xid = 0, credits = 0, type = 0, position = 0;
    Segments read, write, reply;
    Blob body;
};

inline Blob encoded_chunk(const Segments& segments) {
    if (segments.empty()) return {};
    Blob bytes = words({1, static_cast<uint32_t>(segments.size())});
    for (const rdma::Segment& s : segments) bytes = bytes + words({s.handle, s.length}) + hyper(s.offset);
    return bytes;
}

inline Blob transport_header(uint32_t xid, uint32_t type, const Segments& write = {},
                             const Segments& reply = {}, uint32_t credits = 32) {
    return words({xid, 1, credits, type, 0}) + encoded_chunk(write) + words({0}) +
           (reply.empty() ? words({0}) : encoded_chunk(reply));
}

inline Blob private_data(uint32_t send_kib, uint32_t receive_kib, uint32_t flags = 0) {
    return words({0xf6ab0e18, 1U << 24 | flags << 16 | (send_kib - 1) << 8 | (receive_kib - 1)});
}

struct Answer {
    std::optional<Blob> data;
    Blob results;
    uint32_t credits = 32;
    std::optional<uint32_t> invalidate;
};

class RdmaTest : public ClientTest {
protected:
    RdmaTest() {
        device.private_data = private_data(4, 4);
        for (size_t event = 0; event < reader_.schema().size(); ++event) reader_.enable(event);
    }

    rdma::ProviderChoice choice(const char* name, FakeDevice& on) {
        return {name, [this, &on] { return std::make_unique<FakeProvider>(*loop, on); }};
    }
    void create_client(std::vector<rdma::ProviderChoice> choices) {
        const io::Address peer = loopback().with_port(20049);
        client = std::make_unique<rpc::Client>(
            environment, std::make_unique<rdma::Transport>(environment, peer, settings, std::move(choices)),
            policy);
    }
    void create_client() { create_client({choice("fake", device)}); }
    void connect() {
        create_client();
        ASSERT_TRUE(succeeded(finish(client->connect())));
    }
    // One exchange, which lifts the limit of one credit.
    void connect_with_credits(uint32_t credits = 32) {
        connect();
        start();
        answer(take(), {.credits = credits});
    }
    void break_connection() {
        device.listener->on_failed(Error(Layer::transport, ECONNRESET));
        settle();
    }

    Sent take() {
        if (device.sends.empty()) throw std::logic_error("the client has sent nothing");
        Sent sent(device.sends.front());
        device.sends.pop_front();
        return sent;
    }

    // The RPC message, with its Read chunk pulled into place.
    Blob pull(const Sent& sent) {
        Blob data;
        for (const rdma::Segment& segment : sent.read)
            data = data + part(device.memory_of(segment, rdma::Access::remote_read), 0);
        if (sent.type == rdma_nomsg) return data + sent.body;
        data.resize(xdr::padded(data.size()));
        return part(sent.body, 0, sent.position) + data + part(sent.body, sent.position);
    }

    // Gives the segments with the lengths that were used.
    Segments push(Segments chunk, const Blob& data) {
        size_t done = 0;
        for (rdma::Segment& segment : chunk) {
            const Blob piece = part(data, done, segment.length);
            std::ranges::copy(piece, device.memory_of(segment, rdma::Access::remote_write).begin());
            segment.length = static_cast<uint32_t>(piece.size());
            done += piece.size();
        }
        EXPECT_EQ(done, data.size()) << "the chunk is too small";
        return chunk;
    }

    // Like Linux's server, it uses every chunk that it is offered.
    void answer(const Sent& sent, const Answer& with = {}) {
        Blob message = reply_header(sent.xid);
        if (with.data) message = message + part(counted(*with.data), 0, sent.write.empty() ? SIZE_MAX : 4);
        message = message + with.results;
        const Segments written =
            sent.write.empty() ? Segments() : push(sent.write, with.data.value_or(Blob()));
        deliver(sent.reply.empty() ? transport_header(sent.xid, rdma_msg, written, {}, with.credits) + message
                                   : transport_header(sent.xid, rdma_nomsg, written,
                                                      push(sent.reply, message), with.credits),
                with.invalidate);
    }
    void deliver(const Blob& message, std::optional<uint32_t> invalidate = {}) {
        device.deliver(message, invalidate);
        settle();
    }

    // Every event so far that is called NAME or xprtrdma_NAME.
    std::vector<trace::DecodedEvent> events(const std::string& name) {
        std::ranges::move(reader_.read(), std::back_inserter(events_));
        std::vector<trace::DecodedEvent> found;
        std::ranges::copy_if(events_, std::back_inserter(found), [&](const auto& event) {
            return event.name == name || event.name == "xprtrdma_" + name;
        });
        return found;
    }

    FakeDevice device;
    rdma::Settings settings;

private:
    trace::Reader reader_{environment.tracer.path()};
    std::vector<trace::DecodedEvent> events_;
};

} // namespace nfsrdma::test
