// Calls whose keys another thread registers and deregisters.
#include "tests/unit/rdma_fixture.hpp"

namespace nfsrdma::test {
namespace {

using namespace std::chrono_literals;

class RdmaRegistration : public RdmaTest {
protected:
    RdmaRegistration() {
        device.fast_registration = false;
        device.registers_aside = true;
    }

    void finish_key_jobs(size_t count) {
        device.key_jobs_allowed = count;
        advance(1ms);
    }
};

TEST_F(RdmaRegistration, ACallIsSentOnceAllItsKeysAreValidAndEndsOnceNoneIs) {
    connect_with_credits();
    const TestCall& call = start({.payload = 9000, .sink = 9000});
    finish_key_jobs(1);
    EXPECT_TRUE(device.sends.empty());
    finish_key_jobs(1);
    const Sent sent = take();
    EXPECT_EQ(pull(sent), call.message());
    answer(sent, {.data = pattern(9000, 5)});
    finish_key_jobs(1);
    EXPECT_FALSE(call.outcome);
    finish_key_jobs(1);
    EXPECT_TRUE(succeeded(call.outcome));
    EXPECT_EQ(call.received, pattern(9000, 5));
    EXPECT_EQ(device.valid_keys(), 0U);
}

TEST_F(RdmaRegistration, OthersPassItWithinTheCreditsAndALoweredGrantHoldsItBack) {
    connect_with_credits(3);
    start({.sink = 9000});
    for (int count = 0; count < 3; ++count) start();
    ASSERT_EQ(device.sends.size(), 2U);
    answer(take(), {.credits = 1});
    finish_key_jobs(1);
    ASSERT_EQ(device.sends.size(), 1U);
    answer(take(), {.credits = 1});
    EXPECT_EQ(take().write.size(), 1U);
    EXPECT_TRUE(device.sends.empty());
}

TEST_F(RdmaRegistration, ACallThatIsGivenUpMeanwhileIsNeverSentAndFreesItsCredit) {
    connect_with_credits(1);
    const TestCall& call = start({.sink = 9000, .deadline = loop->now() + 1s});
    const TestCall& next = start();
    advance(1s);
    EXPECT_TRUE(failed(call.outcome, ETIMEDOUT));
    finish_key_jobs(1);
    EXPECT_EQ(take().xid, next.xid());
    EXPECT_EQ(device.valid_keys(), 0U);
    EXPECT_EQ(device.opens, 1);
}

TEST_F(RdmaRegistration, MemoryThatCannotBePinnedIsCopied) {
    device.map_errno = [](const io::Slice& memory) { return memory.region == nullptr ? EFAULT : 0; };
    connect_with_credits();
    const TestCall& call = start({.payload = 9000});
    finish_key_jobs(1);
    EXPECT_EQ(pull(take()), call.message());
    EXPECT_EQ(device.valid_keys(), 1U);
}

TEST_F(RdmaRegistration, ALostConnectionLosesNoCallAtEitherStep) {
    connect_with_credits();
    const TestCall& answered = start({.sink = 9000});
    finish_key_jobs(1);
    answer(take(), {.data = pattern(9000)});
    const TestCall& unsent = start({.sink = 9000});
    break_connection();
    for (int call = 0; call < 2; ++call) {
        advance(1s);
        finish_key_jobs(1);
        answer(take(), {.data = pattern(9000), .credits = 1});
        finish_key_jobs(1);
    }
    EXPECT_TRUE(succeeded(answered.outcome));
    EXPECT_TRUE(succeeded(unsent.outcome));
    EXPECT_FALSE(unsent.has_lost_copy);
}

TEST_F(RdmaRegistration, APageGoesInlineIfTheServerAllows) {
    device.private_data = private_data(8, 8);
    connect_with_credits();
    start({.payload = 4096, .sink = 4096});
    EXPECT_TRUE(take().write.empty());
    EXPECT_TRUE(device.key_jobs.empty());
}

} // namespace
} // namespace nfsrdma::test
