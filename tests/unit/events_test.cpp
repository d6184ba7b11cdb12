// The events and counters that no test of a behaviour has cause to look at, with failures by injection.
#include <gmock/gmock.h>

#include "tests/unit/rdma_fixture.hpp"

namespace nfsrdma::test {
namespace {

using testing::HasSubstr;

class Events : public RdmaTest {
protected:
    const trace::PathCounters& counters() { return environment.tracer.counters().paths[0]; }

    void fail_work(rdma::WorkRequest::Kind kind, rdma::Status status) {
        device.arrivals.push_back(
            {.id = rdma::WorkId::of_request(kind, 1000), .status = status, .vendor_error = 7});
        advance(3s, 3);
    }
};

TEST_F(Events, FollowACallFromItsBufferToItsEnd) {
    connect();
    const TestCall& call = start({.sink = 9000});
    answer(take(), {.data = pattern(8000), .credits = 17});
    for (const auto& of_call :
         {events("op_allocate"), events("post_send"), events("reply"), events("decode_seg"),
          events("mr_localinv"), events("wc_li_wake"), events("mr_unmap"), events("op_free"),
          events("createmrs"), events("rpc_time"), events("rpc_done")}) {
        ASSERT_EQ(of_call.size(), 1U);
        EXPECT_EQ(of_call[0].xid, call.xid()) << of_call[0].name;
    }
    EXPECT_EQ(events("reply")[0]["credits"].number, 17U);
    EXPECT_EQ(events("decode_seg")[0]["length"].number, 8000U);
    EXPECT_THAT(events("wc_receive").at(0).text, HasSubstr("SUCCESS"));
    EXPECT_THAT(events("rpc_done")[0].text, HasSubstr("direction=read invalidated_by=client TEST"));
}

TEST_F(Events, CountersNeedNoReader) {
    device.bounce_below = 10'000;
    connect();
    start({.payload = 20'000, .sink = 9000});
    start();
    EXPECT_EQ(counters().calls_in_flight.get(), 2U);
    EXPECT_EQ(counters().keys_in_use.get(), 2U);
    EXPECT_EQ(counters().credit_waits.get(), 1U);
    const Sent sent = take();
    answer(sent, {.data = pattern(8000), .credits = 17, .invalidate = sent.read.at(0).handle});
    answer(take(), {.credits = 17});
    EXPECT_EQ(counters().read_chunks.get(), 1U);
    EXPECT_EQ(counters().write_chunks.get(), 1U);
    EXPECT_EQ(counters().keys_invalidated_by_server.get(), 1U);
    EXPECT_EQ(counters().keys_invalidated_by_client.get(), 1U);
    EXPECT_EQ(counters().copied_bytes.get(), 8000U);
    EXPECT_EQ(counters().credits_granted.get(), 17U);
    EXPECT_EQ(counters().calls_in_flight.get(), 0U);
    EXPECT_EQ(counters().keys_in_use.get(), 0U);
    EXPECT_EQ(counters().requests_in_use.get(), 0U);
    EXPECT_EQ(environment.tracer.counters().procedures[0].calls.get(), 2U);
}

TEST_F(Events, FollowAConnectionFromItsCreationToItsEnd) {
    device.answers_connect = false;
    create_client();
    start();
    advance(5s, 5);
    device.answers_connect = true;
    advance(10s, 20);
    TearDown();
    for (const auto& once : {events("create"), events("conn_tout"), events("inline_thresh"),
                             events("op_close"), events("op_destroy")}) {
        ASSERT_EQ(once.size(), 1U);
        EXPECT_EQ(once[0]["peer"].text, "127.0.0.1:20049");
    }
    EXPECT_EQ(events("op_connect").size(), 2U);
    EXPECT_EQ(events("conn_start").size(), 2U);
}

TEST_F(Events, NameTheStatusOfEachKindOfFailedWork) {
    using enum rdma::WorkRequest::Kind;
    connect();
    start();
    fail_work(register_key, rdma::Status::bind_failed);
    fail_work(invalidate_key, rdma::Status::flushed);
    fail_work(send, rdma::Status::retries_exceeded);
    EXPECT_EQ(events("wc_fastreg").at(0).text, "MW_BIND_ERR vendor_err=0x00000007");
    EXPECT_EQ(events("wc_li").at(0)["status"].text, "WR_FLUSH_ERR");
    EXPECT_EQ(events("wc_send").at(0)["status"].text, "RETRY_EXC_ERR");
}

TEST_F(Events, AKeyThatCannotBeReleasedCostsTheConnection) {
    device.fast_registration = false;
    connect();
    const TestCall& call = start({.sink = 9000});
    device.unmap_errno = EBUSY;
    answer(take(), {.data = pattern(9000)});
    EXPECT_EQ(events("frwr_dereg").at(0)["error"].text, "EBUSY");
    EXPECT_TRUE(is_pending(call.outcome));
    EXPECT_EQ(device.opens, 2);
}

TEST_F(Events, BuffersThatCannotBeRegisteredFailTheConnection) {
    device.register_errno = ENOMEM;
    create_client();
    EXPECT_TRUE(failed(finish(client->connect()), ENOMEM));
    EXPECT_THAT(events("dma_maperr").at(0).text, HasSubstr("mapped=0 of "));
}

TEST_F(Events, AMalformedHeaderIsNamed) {
    connect();
    start();
    deliver(transport_header(take().xid, rdma_nomsg));
    EXPECT_THAT(events("reply_hdr_err").at(0).text, HasSubstr("RDMA_NOMSG"));
}

TEST_F(Events, AnInjectedDisconnectTakesEffectAtTheNextCall) {
    connect();
    trace::Reader(environment.tracer.path()).request_disconnect(trace::every_path);
    const TestCall& call = start();
    EXPECT_EQ(events("op_inject_dsc").size(), 1U);
    answer(take());
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(device.opens, 2);
}

TEST_F(Events, ADeviceLeavesAndReturns) {
    connect();
    start();
    device.open_error = Error(Layer::transport, ENODEV);
    device.listener->on_failed(*device.open_error);
    advance(5s, 20);
    EXPECT_EQ(events("remove").size(), 1U);
    EXPECT_TRUE(events("reinsert").empty());
    device.open_error.reset();
    advance(5s, 20);
    EXPECT_EQ(events("reinsert").size(), 1U);
}

} // namespace
} // namespace nfsrdma::test
