// Cancelling calls and waits, and what each leaves behind.
#include "rpc/io/detachable.hpp"
#include "tests/unit/rdma_fixture.hpp"

namespace nfsrdma::test {
namespace {

class Cancelling : public RdmaTest {
protected:
    static io::Task<void> take_share(io::Semaphore& semaphore, size_t amount) {
        CO_TRY(co_await semaphore.acquire_unless_cancelled(amount));
        co_return {};
    }
    static io::Task<void> hold_until(io::Semaphore& semaphore, io::Condition& condition, bool& has_ended) {
        const auto share = co_await semaphore.acquire();
        CO_TRY(co_await condition.wait_unless_cancelled());
        has_ended = true;
        co_return {};
    }
    void cancel() {
        cancellation.cancel();
        settle();
    }

    io::Cancellation cancellation{*loop, loop->now() + 10s};
};

TEST_F(Cancelling, AnUnsentCallIsNeverSent) {
    connect();
    start();
    const TestCall& unsent = start({.cancellation = &cancellation});
    cancel();
    EXPECT_TRUE(failed(unsent.outcome, ECANCELED));
    answer(take());
    EXPECT_TRUE(failed(start({.cancellation = &cancellation}).outcome, ECANCELED));
    EXPECT_TRUE(device.sends.empty());
}

TEST_F(Cancelling, ACallOnPoolMemoryReleasesItsCallerAndKeepsItsCreditAndKey) {
    device.bounce_below = SIZE_MAX;
    connect();
    const TestCall& call = start({.sink = 9000, .cancellation = &cancellation});
    start();
    cancel();
    EXPECT_TRUE(failed(call.outcome, ECANCELED));
    EXPECT_EQ(device.valid_keys(), 1U);
    const Sent sent = take();
    EXPECT_TRUE(device.sends.empty());

    answer(sent, {.data = pattern(9000)});
    EXPECT_EQ(call.received, Blob(9000));
    EXPECT_EQ(device.valid_keys(), 0U);
    EXPECT_EQ(device.sends.size(), 1U);
    EXPECT_EQ(device.opens, 1);
    EXPECT_EQ(events("rpc_done").size(), 1U);
}

TEST_F(Cancelling, ACallOnItsCallersMemoryWaitsForItsReply) {
    connect();
    const TestCall& call = start({.sink = 9000, .cancellation = &cancellation});
    cancel();
    advance(9s, 9);
    EXPECT_TRUE(is_pending(call.outcome));
    answer(take(), {.data = pattern(9000)});
    EXPECT_TRUE(succeeded(call.outcome));
}

TEST_F(Cancelling, TheDeadlineFencesItByEndingTheConnectionAndOtherCallsGoOn) {
    connect_with_credits();
    const TestCall& reading = start({.sink = 9000, .cancellation = &cancellation});
    const TestCall& writing = start({.payload = 100, .cancellation = &cancellation});
    const TestCall& truncating =
        start({.retry = rpc::Retry::from_same_address, .cancellation = &cancellation});
    const TestCall& bystander = start();
    cancel();
    EXPECT_TRUE(is_pending(writing.outcome)) << "even an inline WRITE must not land later";
    EXPECT_TRUE(is_pending(truncating.outcome));
    advance(10s, 10);
    EXPECT_TRUE(failed(reading.outcome, ECANCELED));
    EXPECT_TRUE(failed(writing.outcome, ECANCELED));
    EXPECT_TRUE(failed(truncating.outcome, ECANCELED));
    EXPECT_EQ(device.valid_keys(), 0U);
    answer(take());
    EXPECT_TRUE(succeeded(bystander.outcome));
    EXPECT_TRUE(device.sends.empty());
}

TEST_F(Cancelling, AWaiterLeavesTheQueueAndThoseBehindItGoOn) {
    io::Semaphore semaphore(*loop, 2);
    io::Condition condition(*loop);
    bool has_ended = false;
    launch(hold_until(semaphore, condition, has_ended));
    const auto large = launch(take_share(semaphore, 2).under(&cancellation));
    const auto small = launch(take_share(semaphore, 1));
    advance(10s);
    EXPECT_TRUE(failed(*large, ETIMEDOUT));
    EXPECT_TRUE(succeeded(*small));
    condition.notify_all();
    settle();
    EXPECT_TRUE(has_ended);
    EXPECT_EQ(semaphore.used(), 0U);
}

TEST_F(Cancelling, DetachableWorkGoesOnWithoutItsCaller) {
    io::Semaphore semaphore(*loop, 1);
    io::Condition condition(*loop);
    io::TaskGroup group(*loop);
    bool has_ended = false;
    const auto outcome =
        launch(io::detachable(group, hold_until(semaphore, condition, has_ended)).under(&cancellation));
    cancel();
    EXPECT_TRUE(failed(*outcome, ECANCELED));
    EXPECT_EQ(group.running(), 1U);
    condition.notify_all();
    settle();
    EXPECT_TRUE(has_ended);
}

} // namespace
} // namespace nfsrdma::test
