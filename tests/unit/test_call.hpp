// A call of any shape, and a client to make it with.
#pragma once

#include <deque>

#include "rpc/client.hpp"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {

inline constexpr size_t call_header_size = 40;        // with AUTH_NONE
inline constexpr size_t largest_reply_header = 432;   // with a verifier of 400 bytes
inline constexpr uint32_t after_payload = 0x7a7a7a7a; // shows where a call goes on after its payload

struct CallSpec {
    size_t arguments = 0;
    size_t payload = 0;
    size_t results = 0;
    size_t sink = 0;
    size_t pieces = 1; // of the payload, and of the sink
    rpc::Retry retry = rpc::Retry::freely;
    io::TimePoint deadline = io::never;
    io::Cancellation* cancellation = nullptr;
};

class TestCall final : public rpc::Call {
public:
    TestCall(const CallSpec& spec, const rpc::Credential& credential)
        : Call({7, 8, 9, "TEST"}, spec.retry, {&credential, spec.deadline}),
          arguments(pattern(spec.arguments, 2)),
          payload(pattern(spec.payload, 3)),
          received(spec.sink),
          max_results_(spec.results),
          payload_slices_(slices_of(payload, spec.pieces)),
          sink_slices_(slices_of(received, spec.pieces)) {
        sink = io::Payload(sink_slices_);
    }

    // What the server should end up with.
    Blob message() const {
        const Blob head = words({xid(), 0, 2, 7, 8, 9, 0, 0, 0, 0}) + arguments;
        return payload.empty() ? head : head + counted(payload) + words({after_payload});
    }

    Blob arguments;
    Blob payload;
    Blob received;
    size_t received_length = 0;
    Blob results;
    Result<void> outcome = unfinished();

private:
    void encode_arguments(xdr::Encoder& encoder) const override {
        encoder.raw(arguments);
        encoder.when(!payload.empty(), xdr::Placed{io::Payload(payload_slices_)}, after_payload);
    }
    void decode_results(xdr::Decoder& decoder) override {
        xdr::Placed data{sink};
        decoder.when(!sink.empty(), data);
        received_length = data.length;
        results = part(decoder.rest(), 0);
    }
    size_t max_results() const override { return max_results_ + (sink.empty() ? 0 : 4); }

    size_t max_results_;
    std::vector<io::Slice> payload_slices_;
    std::vector<io::Slice> sink_slices_;
};

inline Blob reply_header(uint32_t xid) {
    return words({xid, 1, 0, 0, 0, 0});
}

class ClientTest : public LoopTest {
protected:
    // Ends the calls that a test left waiting, and closes the connection while its peer still exists.
    void TearDown() override {
        if (client) client->close(Error(Layer::usage, ESHUTDOWN));
        settle();
        client.reset();
    }

    TestCall& start(const CallSpec& spec = {}) {
        TestCall& call = calls.emplace_back(spec, credential_);
        io::start(exchange(*client, call).under(spec.cancellation),
                  [&call](Result<void> result) { call.outcome = std::move(result); });
        settle();
        return call;
    }

    rpc::RetryPolicy policy;
    std::deque<TestCall> calls;
    std::unique_ptr<rpc::Client> client;

private:
    static io::Task<void> exchange(rpc::Client& through, TestCall& call) {
        co_return co_await through.call(call);
    }

    rpc::Credential credential_{rpc::AuthFlavor::none, {}};
};

} // namespace nfsrdma::test
