// The event ring and the counters, from their writer to their readers.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <random>
#include <thread>

#include "tests/unit/support.hpp"
#include "trace/reader.hpp"
#include "trace/registry.hpp"
#include "trace/sample.hpp"

namespace nfsrdma::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using trace::Event;
using trace::Histogram;
using trace::RingFile;

constexpr auto reply_event = static_cast<size_t>(Event::xprtrdma_reply);

class Trace : public testing::Test {
protected:
    void emit_numbered(uint32_t count) {
        for (uint32_t i = 0; i < count; ++i, ++next_)
            tracer.emit<Event::xprtrdma_err_vers>({.xid = next_}, next_, next_);
    }
    void overwrite(size_t offset, const Blob& bytes) const {
        const io::Descriptor file(open(tracer.path().c_str(), O_WRONLY | O_CLOEXEC));
        ASSERT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)),
                  std::ssize(bytes));
    }
    static void expect_refusal(const std::string& path, const char* text) {
        EXPECT_THAT([&] { const trace::Reader refused(path); },
                    ThrowsMessage<std::runtime_error>(HasSubstr(text)));
    }

    trace::Tracer tracer;
    trace::Reader reader{tracer.path()};

private:
    uint32_t next_ = 0;
};

TEST_F(Trace, AnEventIsOnWhileAnyReaderWantsIt) {
    tracer.emit<Event::xprtrdma_reply>({}, 1);
    {
        trace::Reader first(tracer.path());
        first.enable(reply_event);
        trace::Reader(tracer.path()).enable(reply_event);
        tracer.emit<Event::xprtrdma_reply>({}, 2);
        EXPECT_FALSE(tracer.enabled(Event::xprtrdma_marshal));
    }
    tracer.emit<Event::xprtrdma_reply>({}, 3);
    const auto events = reader.read();
    ASSERT_EQ(events.size(), 1U);
    EXPECT_EQ(events[0].text, "credits=2");
    EXPECT_TRUE(reader.read().empty());
}

TEST_F(Trace, RareEventsAreKeptForAReaderThatComesLater) {
    trace::Reader(tracer.path()).enable(static_cast<size_t>(Event::xprtrdma_err_vers));
    emit_numbered(2);
    trace::Reader late(tracer.path());
    EXPECT_EQ(late.read().size(), 2U);
    reader.skip_to_now();
    EXPECT_TRUE(reader.read().empty());
}

TEST_F(Trace, DecodesEveryStyleOfField) {
    tracer.emit<Event::xprtrdma_mr_recycle>({1, 2, 3}, 4, 4096, 0x1'0000'0000, 0xabc, 1);
    tracer.emit<Event::xprtrdma_disconnect>({}, ECONNRESET, "peer", std::string(500, 'x'));
    const auto events = reader.read();
    ASSERT_EQ(events.size(), 2U);
    EXPECT_EQ(events[0].name, "xprtrdma_mr_recycle");
    EXPECT_EQ(events[0].text, "mr.id=4 4096@0x100000000:0x00000abc (FROM_DEVICE)");
    EXPECT_EQ(std::tuple(events[0].path, events[0].task, events[0].xid), std::tuple(1, 2U, 3U));
    EXPECT_EQ(events[1].text, "rc=ECONNRESET peer=peer " + std::string(83, 'x'));
}

TEST_F(Trace, TheRingDescribesItsClientAndAllItsEvents) {
    tracer.set_source("a much longer source");
    tracer.set_source("server:/export");
    tracer.set_transport(std::string(1000, 't'));
    EXPECT_EQ(reader.source(), "server:/export");
    EXPECT_EQ(reader.transport(), std::string(256, 't'));
    EXPECT_EQ(reader.pid(), static_cast<uint32_t>(getpid()));
    ASSERT_EQ(reader.schema().size(), trace::event_table.size());
    for (size_t i = 0; i < trace::event_table.size(); ++i)
        EXPECT_EQ(reader.schema().name(i), trace::event_table[i].name);
}

TEST_F(Trace, ARingGoesWithItsClient) {
    auto other = std::make_unique<trace::Tracer>();
    const std::string path = other->path();
    const trace::Reader watcher(path);
    EXPECT_TRUE(watcher.client_is_alive());
    EXPECT_THAT(trace::ring_files(), testing::Contains(path));
    other.reset();
    EXPECT_FALSE(watcher.client_is_alive());
    EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(Trace, OverwrittenRecordsAreCounted) {
    emit_numbered(trace::ring_records + 10);
    const auto events = reader.read();
    ASSERT_EQ(events.size(), trace::ring_records + 1);
    EXPECT_EQ(events[0].name, "lost");
    EXPECT_EQ(events[0]["count"].number, 10U);
    EXPECT_EQ(events[1].xid, 10U);
}

TEST_F(Trace, ARecordBeingWrittenCountsAsLost) {
    emit_numbered(3);
    overwrite(offsetof(RingFile, cells) + sizeof(trace::Cell), Blob(8));
    const auto events = reader.read();
    ASSERT_EQ(events.size(), 3U);
    EXPECT_EQ(events[1].name, "lost");
    EXPECT_EQ(events[2].xid, 2U);
}

TEST_F(Trace, ARacingReaderAccountsForEveryRecordAndSeesNoneTorn) {
    constexpr uint32_t total = 100'000;
    uint64_t expected = 0;
    const auto check = [&] {
        for (const trace::DecodedEvent& event : reader.read()) {
            const bool lost = event.name == "lost";
            ASSERT_TRUE(lost || (event.xid == expected && event["max"].number == expected)) << event.text;
            expected += lost ? event["count"].number : 1;
        }
    };
    std::thread writer([&] { emit_numbered(total); });
    for (int round = 0; round < 100; ++round) check();
    writer.join();
    check();
    EXPECT_EQ(expected, total);
}

TEST_F(Trace, AKilledReadersEventsGoOff) {
    overwrite(offsetof(RingFile, switches) + reply_event, {std::byte{0x80}});
    reader.enable(static_cast<size_t>(Event::rpc_done));
    EXPECT_TRUE(tracer.enabled(Event::xprtrdma_reply));
    emit_numbered(trace::ring_records);
    EXPECT_FALSE(tracer.enabled(Event::xprtrdma_reply));
    EXPECT_TRUE(tracer.enabled(Event::rpc_done));
}

TEST_F(Trace, OneReaderTooManyIsToldSo) {
    std::list<trace::Reader> readers;
    for (int i = 1; i < trace::slot_count; ++i) readers.emplace_back(tracer.path()).enable(reply_event);
    EXPECT_THAT([&] { reader.enable(reply_event); },
                ThrowsMessage<std::runtime_error>(HasSubstr("stop one")));
    readers.pop_back();
    EXPECT_NO_THROW(reader.enable(reply_event));
}

TEST_F(Trace, ACrashedRingIsKeptForADayHoweverLongItsClientRan) {
    namespace fs = std::filesystem;
    const auto two_days_ago = fs::file_time_type::clock::now() - std::chrono::days(2);
    const std::string name = trace::own_ring_folder() + "/crashed-" + std::to_string(getpid());
    const std::string ring = name + ".ring";
    std::ofstream(name) << "records";
    fs::last_write_time(name, two_days_ago);
    fs::rename(name, ring);
    trace::remove_stale_rings();
    ASSERT_TRUE(fs::exists(ring));
    fs::last_write_time(ring, two_days_ago);
    trace::remove_stale_rings();
    EXPECT_FALSE(fs::exists(ring));
}

TEST_F(Trace, CorruptFilesAreRefused) {
    expect_refusal(tracer.path() + ".missing", "No such file");
    overwrite(offsetof(RingFile, schema), bytes_of("e\t{a}{a}{a}{a}{a}{a}{a}{a}{a}{a}{a}{a}{a}\n"));
    expect_refusal(tracer.path(), "schema is corrupt");
    overwrite(offsetof(RingFile, schema), Blob(1));
    expect_refusal(tracer.path(), "schema is corrupt");
    overwrite(offsetof(RingFile, version), words({99}));
    expect_refusal(tracer.path(), "another version");
    overwrite(0, bytes_of("garbage"));
    expect_refusal(tracer.path(), "not a ring file");
    std::filesystem::resize_file(tracer.path(), sizeof(RingFile) - 1);
    expect_refusal(tracer.path(), "truncated");
}

TEST_F(Trace, ScribblingSpoilsOnlyTheTrace) {
    emit_numbered(1);
    overwrite(offsetof(RingFile, cells) + offsetof(trace::Cell, record),
              Blob(sizeof(trace::Record), std::byte{0xff}));
    EXPECT_EQ(reader.read().at(0).name, "unknown");
    overwrite(offsetof(RingFile, written), Blob(8, std::byte{0xff}));
    EXPECT_EQ(reader.read().at(0).name, "lost");
    emit_numbered(1);
    EXPECT_EQ(trace::Reader(tracer.path()).read().at(1).xid, 1U);
}

TEST_F(Trace, AReaderCarriesOnWhereItWasAfterAScribbledCount) {
    emit_numbered(2);
    EXPECT_EQ(reader.read().size(), 2U);
    for (const std::byte filling : {std::byte{0}, std::byte{0x55}}) {
        overwrite(offsetof(RingFile, written), Blob(8, filling));
        EXPECT_EQ(reader.read().at(0).text, "1 records were overwritten");
        EXPECT_TRUE(reader.read().empty());
        emit_numbered(1);
        EXPECT_EQ(reader.read().size(), 1U);
    }
}

TEST_F(Trace, BothSidesSurviveNoiseOverTheWholeRing) {
    reader.enable(reply_event);
    EXPECT_TRUE(reader.is_intact());
    std::mt19937 random(1);
    Blob noise(sizeof(RingFile));
    std::ranges::generate(noise, [&] { return static_cast<std::byte>(random()); });
    overwrite(0, noise);
    EXPECT_FALSE(reader.is_intact());
    EXPECT_EQ(reader.read().at(0).name, "lost");

    EXPECT_EQ(tracer.take_request(), std::nullopt);
    tracer.procedure("READ").calls.add();
    const uint16_t path = tracer.claim_path("peer");
    tracer.counters().paths[path].state.set(static_cast<uint64_t>(trace::PathState::connected));
    const trace::Sample sample = trace::take_sample(reader.rings());
    EXPECT_TRUE(sample.is_corrupt);
    EXPECT_TRUE(sample.procedures.empty());
    ASSERT_EQ(sample.paths.size(), 1U);
    EXPECT_EQ(sample.paths[0].peer, "peer");

    reader.enable(reply_event);
    tracer.emit<Event::xprtrdma_reply>({}, 7);
    EXPECT_EQ(reader.read().at(0).text, "credits=7");
}

TEST_F(Trace, ADifferenceKeepsLevelsAndNeverGoesBelowZero) {
    trace::PathCounters& path = tracer.counters().paths[tracer.claim_path("first")];
    const auto sample_with = [&](uint64_t calls) {
        path.state.set(static_cast<uint64_t>(trace::PathState::connected));
        path.calls.set(calls);
        path.keys_in_use.set(calls);
        return trace::take_sample(reader.rings());
    };
    const trace::Sample earlier = sample_with(10);
    const trace::PathSample risen = difference(earlier, sample_with(14)).paths.at(0);
    EXPECT_EQ(std::pair(risen.calls, risen.keys_in_use), std::pair(uint64_t{4}, uint64_t{14}));
    EXPECT_EQ(difference(earlier, sample_with(3)).paths.at(0).calls, 0U);
    EXPECT_TRUE(sample_with(UINT64_MAX).paths.empty());

    tracer.release_path(0);
    EXPECT_TRUE(trace::take_sample(reader.rings()).paths.empty());
    tracer.claim_path("second");
    EXPECT_EQ(difference(earlier, sample_with(12)).paths.at(0).calls, 12U);
}

TEST_F(Trace, FieldsAreFoundByName) {
    const trace::Schema& schema = reader.schema();
    EXPECT_EQ(schema.number_of("xprtrdma_reply"), reply_event);
    EXPECT_EQ(schema.word_of("xprtrdma_mr_map", "handle"), 3U);
    EXPECT_THROW(schema.word_of("rpc_done", "procedure"), std::runtime_error);
    EXPECT_THROW(schema.number_of("reply"), std::runtime_error);
    EXPECT_THROW(schema.decode({.event = reply_event})["procedure"], std::runtime_error);
}

TEST(Latencies, EachBucketBeginsWhereTheLastEnds) {
    EXPECT_EQ(Histogram::bucket_of(0), 0U);
    for (size_t bucket = 0; bucket + 1 < Histogram::size; ++bucket) {
        EXPECT_EQ(Histogram::bucket_of(Histogram::end_of(bucket) - 1), bucket);
        EXPECT_EQ(Histogram::bucket_of(Histogram::end_of(bucket)), bucket + 1);
    }
    EXPECT_EQ(Histogram::bucket_of(UINT64_MAX), Histogram::size - 1);
}

TEST(Latencies, PercentilesOfAnEvenSpreadAreClose) {
    trace::Latencies latencies{};
    EXPECT_EQ(trace::Histogram::percentile(latencies, 0.5), 0U);
    for (uint64_t microseconds = 1; microseconds <= 1024; ++microseconds)
        ++latencies[Histogram::bucket_of(microseconds * 1024 - 1)];
    for (const double fraction : {0.1, 0.5, 0.9, 0.99, 1.0})
        EXPECT_NEAR(static_cast<double>(trace::Histogram::percentile(latencies, fraction)),
                    fraction * (1 << 20), 1024);
}

TEST(Latencies, AnOutlierMovesOnlyTheTail) {
    trace::Latencies latencies{};
    latencies[Histogram::bucket_of(50'000)] = 995;
    latencies[Histogram::bucket_of(2'000'000'000)] = 5;
    EXPECT_NEAR(static_cast<double>(trace::Histogram::percentile(latencies, 0.99)), 50e3, 50e3 / 4);
    EXPECT_NEAR(static_cast<double>(trace::Histogram::percentile(latencies, 0.999)), 2e9, 2e9 / 4);
}

// Long enough for it to learn the counter's rate, and then to follow the counter.
TEST(TraceClock, NeverGoesBackAndStaysNearTheSystems) {
    constexpr uint64_t slack = 1'000'000;
    const auto system_time = [] {
        return static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    };
    trace::Clock clock;
    uint64_t last = 0;
    for (const uint64_t end = system_time() + 150'000'000; system_time() < end;) {
        const uint64_t before = system_time();
        const uint64_t time = clock.now();
        ASSERT_GE(time, std::exchange(last, time));
        ASSERT_GE(time + slack, before);
        ASSERT_LE(time, system_time() + slack);
    }
}

} // namespace
} // namespace nfsrdma::test
