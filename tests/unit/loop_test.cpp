// The loop, and the tasks, waits and buffers that live on it.
#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include <deque>

#include "rpc/io/offload.hpp"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Action {
public:
    explicit Action(std::function<void()> body) : body_(std::move(body)) {}
    io::Callback callback() { return io::Callback::to<&Action::run>(this); }

private:
    void run() { body_(); }
    std::function<void()> body_;
};

class Loop : public LoopTest {
protected:
    io::Callback doing(std::function<void()> body) {
        return actions_.emplace_back(std::move(body)).callback();
    }
    io::Callback noting(int mark) {
        return doing([this, mark] { marks.push_back(mark); });
    }
    static io::Descriptor readable_descriptor() { return io::Descriptor(eventfd(1, EFD_CLOEXEC)); }

    io::Task<void> wait_then(int mark, int code = 0) {
        co_await condition.wait();
        marks.push_back(mark);
        if (code != 0) co_return Error(Layer::usage, code);
        co_return {};
    }
    io::Task<void> sleep_then(io::Duration time, int mark) {
        co_await condition.wait_at_most(time);
        marks.push_back(mark);
        co_return {};
    }
    io::Task<io::Semaphore::Permit> take(size_t amount) {
        auto permit = co_await semaphore.acquire(amount);
        marks.push_back(static_cast<int>(amount));
        co_return permit;
    }
    static io::Task<void> join(io::TaskGroup& group, size_t leave_running) {
        co_return co_await group.join(leave_running);
    }

    std::vector<int> marks;
    io::Condition condition{*loop};
    io::Semaphore semaphore{*loop, 10};

private:
    std::deque<Action> actions_;
};

TEST_F(Loop, RunsWorkOnceInOrderAndFlushesLast) {
    io::Work flush(noting(3));
    io::Work first(noting(1));
    io::Work second(noting(2));
    loop->post_flush(flush);
    loop->post(first);
    loop->post(second);
    loop->post(first);
    {
        io::Work cancelled(noting(9));
        loop->post(cancelled);
    }
    settle();
    EXPECT_THAT(marks, ElementsAre(1, 2, 3));
}

TEST_F(Loop, FiresTimersInOrderAndNeverEarly) {
    io::Timer late(*loop, noting(2));
    io::Timer early(*loop, noting(1));
    io::Timer stopped(*loop, noting(9));
    late.start_after(1s);
    late.start_after(3s);
    early.start_after(2s);
    stopped.start_after(1s);
    stopped.stop();
    advance(2s - 1ns);
    EXPECT_THAT(marks, IsEmpty());
    advance(1h);
    EXPECT_THAT(marks, ElementsAre(1, 2));
    EXPECT_FALSE(late.running());
}

TEST_F(Loop, WorkThatRequeuesItselfStarvesNoDescriptor) {
    std::unique_ptr<io::Work> busy;
    int runs = 0;
    busy = std::make_unique<io::Work>(doing([&] {
        if (++runs < 100'000) loop->post(*busy);
    }));
    const io::Descriptor fd = readable_descriptor();
    io::Watch watch(*loop, noting(1));
    ASSERT_TRUE(succeeded(watch.start(fd.get(), EPOLLIN)));
    loop->post(*busy);
    loop->turn();
    loop->turn();
    EXPECT_THAT(marks, ElementsAre(1));
    EXPECT_LT(runs, 1000);
}

TEST_F(Loop, AWatchDestroyedInMidBatchIsNotCalled) {
    const std::array fds{readable_descriptor(), readable_descriptor()};
    std::array<std::unique_ptr<io::Watch>, 2> watches;
    for (size_t i = 0; i < 2; ++i) {
        watches[i] = std::make_unique<io::Watch>(*loop, doing([&, i] {
            marks.push_back(1);
            watches[1 - i].reset();
        }));
        ASSERT_TRUE(succeeded(watches[i]->start(fds[i].get(), EPOLLIN)));
    }
    loop->turn_without_waiting();
    EXPECT_THAT(marks, ElementsAre(1));
}

TEST_F(Loop, PollsOnceMoreAfterArming) {
    struct Racing final : io::Poller {
        bool poll() override {
            seen = seen || armed;
            return std::exchange(armed, false);
        }
        void arm() override { armed = !seen; }
        bool armed = false;
        bool seen = false;
    } poller;
    loop->add(poller);
    loop->prepare_to_be_polled();
    EXPECT_TRUE(poller.seen);
}

TEST_F(Loop, AnOffloadedJobRunsOnAnotherThreadAndReportsBack) {
    std::thread::id worker = std::this_thread::get_id();
    const auto job = [&]() -> Result<void> {
        worker = std::this_thread::get_id();
        return Error(Layer::usage, EDOM);
    };
    EXPECT_TRUE(failed(finish(io::offload(*loop, job)), EDOM));
    EXPECT_NE(worker, std::this_thread::get_id());
}

io::Task<int> at_once(int value) {
    if (value < 0) throw std::bad_alloc();
    co_return value;
}

io::Task<int> sum_of(int count, int value) {
    int sum = 0;
    for (int i = 0; i < count; ++i) {
        CO_ASSIGN(const int term, co_await at_once(value));
        sum += term;
    }
    co_return sum;
}

io::Task<int> holding(std::shared_ptr<int> token) {
    co_return *token;
}

TEST_F(Loop, AMillionAwaitsThatEndAtOnceFitTheStack) {
    EXPECT_EQ(value_of(io::run(*loop, sum_of(1'000'000, 1))), 1'000'000);
}

TEST_F(Loop, ATaskOutOfMemoryFailsItsCallers) {
    EXPECT_TRUE(failed(finish(sum_of(3, -1)), ENOMEM));
}

TEST_F(Loop, ATasksFrameIsGoneBeforeItsEndIsReported) {
    const auto token = std::make_shared<int>(7);
    {
        const auto never_started = holding(token);
    }
    long owners = 0;
    auto task = holding(token);
    io::start(std::move(task), [&](const Result<int>&) { owners = token.use_count(); });
    EXPECT_EQ(owners, 1);
}

TEST_F(Loop, AConditionWakesAllInOrderButNeverInsideItsWaker) {
    launch(wait_then(1));
    launch(wait_then(2));
    condition.notify_all();
    EXPECT_THAT(marks, IsEmpty());
    settle();
    EXPECT_THAT(marks, ElementsAre(1, 2));
}

TEST_F(Loop, ATimedWaitEndsOnceWhicheverComesFirst) {
    launch(sleep_then(1s, 1));
    launch(sleep_then(2s, 2));
    advance(1s);
    EXPECT_THAT(marks, ElementsAre(1));
    condition.notify_all();
    settle();
    EXPECT_THAT(marks, ElementsAre(1, 2));
    advance(1h);
    EXPECT_THAT(marks, ElementsAre(1, 2));
}

TEST_F(Loop, ASemaphoreLetsNoSmallRequestOvertake) {
    auto first = launch(take(6));
    const auto large = launch(take(7));
    const auto small = launch(take(1));
    settle();
    EXPECT_THAT(marks, ElementsAre(6));
    first.reset();
    settle();
    EXPECT_THAT(marks, ElementsAre(6, 7, 1));
    EXPECT_EQ(semaphore.used(), 8U);
}

TEST_F(Loop, ASemaphoreGrantsAnOversizeRequestAlone) {
    auto first = launch(take(1));
    auto huge = launch(take(50));
    auto last = launch(take(2));
    first.reset();
    settle();
    EXPECT_THAT(marks, ElementsAre(1, 50));
    huge.reset();
    settle();
    EXPECT_THAT(marks, ElementsAre(1, 50, 2));
    last.reset();
    EXPECT_EQ(semaphore.used(), 0U);
}

TEST_F(Loop, AGroupWaitsForAllAndKeepsTheFirstError) {
    io::TaskGroup group(*loop);
    EXPECT_TRUE(succeeded(*launch(join(group, 0))));
    group.spawn(wait_then(1, EDOM));
    group.spawn(wait_then(2, ERANGE));
    group.spawn(wait_then(3));
    const auto joined = launch(join(group, 0));
    settle();
    EXPECT_TRUE(is_pending(*joined));
    condition.notify_all();
    settle();
    EXPECT_THAT(marks, ElementsAre(1, 2, 3));
    EXPECT_TRUE(failed(*joined, EDOM));
}

TEST_F(Loop, AGroupCanLeaveSomeRunning) {
    io::TaskGroup group(*loop);
    for (const int seconds : {1, 2, 3}) group.spawn(sleep_then(seconds * 1s, seconds));
    const auto joined = launch(join(group, 1));
    advance(1s);
    EXPECT_TRUE(is_pending(*joined));
    advance(1s);
    EXPECT_TRUE(succeeded(*joined));
    EXPECT_EQ(group.running(), 1U);
    advance(1s);
}

TEST_F(Loop, BuffersAreAlignedAndLargeEnoughEvenWhenRecycled) {
    for (size_t power = 1; power <= size_t{4} << 20; power *= 2) {
        for (const size_t size : {power - 1, power, power + 1, power + 8192, power + 8193}) {
            const io::Buffer buffer = value_of(environment.buffers.acquire(size));
            EXPECT_GE(buffer.capacity(), size);
            EXPECT_EQ(buffer.capacity(), io::BufferPool::capacity_for(size));
            EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.slice().data) % io::page_size, 0U);
        }
    }
    EXPECT_LT(io::BufferPool::capacity_for((1 << 20) + 4096), size_t{2} << 20);
}

TEST_F(Loop, ABufferKeepsItsRegistrationUntilItHasLainIdle) {
    struct Watched final : io::Registration {
        explicit Watched(bool& flag) : Registration(&flag), gone(flag) {}
        ~Watched() override { gone = true; }
        bool& gone;
    };
    bool gone = false;
    value_of(environment.buffers.acquire(5000)).slice().region->adopt(*new Watched(gone));
    {
        const io::Buffer again = value_of(environment.buffers.acquire(8192));
        const io::Buffer other = value_of(environment.buffers.acquire(8192));
        EXPECT_NE(again.slice().region->registration_in(&gone), nullptr);
        EXPECT_EQ(other.slice().region->registration_in(&gone), nullptr);
        advance(1min, 60);
        EXPECT_FALSE(gone);
    }
    advance(1min, 60);
    EXPECT_TRUE(gone);
}

TEST(Payload, EverySubrangeOfScatteredSlicesHoldsTheRightBytes) {
    Blob data = pattern(12);
    const io::Slice all = slice_of(data);
    const std::array slices{all.sub(0, 0), all.sub(0, 5), all.sub(5, 0), all.sub(5, 1), all.sub(6, 6)};
    for (size_t offset = 0; offset <= data.size(); ++offset) {
        for (size_t size = 0; offset + size <= data.size(); ++size) {
            Blob copy(size);
            io::Payload(slices).after(offset).sub(0, size).copy_to(copy);
            EXPECT_EQ(copy, part(data, offset, size));
        }
    }
}

} // namespace
} // namespace nfsrdma::test
