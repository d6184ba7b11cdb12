// The ledger, as its next reader finds it.
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <random>

#include "lib/proto/takeover.hpp"

namespace nfsrdma::test {
namespace {

struct Note {
    static constexpr uint32_t kind = 1;
    uint64_t number = 0;
    xdr::String<UINT16_MAX> text;
    XDR_FIELDS { codec(self.number, self.text); }
};

class LedgerTest : public testing::Test {
protected:
    rpc::Heritage heritage() const { return rpc::Heritage::read(ledger->descriptor(), "test 1").value(); }
    std::vector<uint64_t> numbers() const {
        const std::vector<Note> notes = heritage().all<Note>().value();
        std::vector<uint64_t> found(notes.size());
        std::ranges::transform(notes, found.begin(), &Note::number);
        return found;
    }
    blkcnt_t blocks() const {
        struct stat status{};
        fstat(ledger->descriptor(), &status);
        return status.st_blocks;
    }

    const std::unique_ptr<rpc::Ledger> ledger = std::move(rpc::Ledger::create("test 1").value());
};

TEST_F(LedgerTest, RecordsKeepTheirOrderWhateverTheirSizeBecomes) {
    std::array<stored::Record, 3> records;
    for (uint64_t number = 0; number < records.size(); ++number)
        records.at(number).store(*ledger, Note{number});
    records[0].store(*ledger, Note{7, {std::string(9000, 'x')}});
    records[1].erase();
    EXPECT_THAT(numbers(), testing::ElementsAre(7, 2));
    EXPECT_EQ(heritage().all<Note>()->front().text.value.size(), 9000U);
}

TEST_F(LedgerTest, AnotherFormatAndAnIncompleteLedgerAreRefused) {
    EXPECT_THAT(rpc::Heritage::read(ledger->descriptor(), "test 2").error().message(),
                testing::HasSubstr("has the format 'test 1'"));
    int failures = 0;
    ledger->on_failure = [&failures](const Error&) { ++failures; };
    stored::Record record;
    for (int attempt = 0; attempt < 2; ++attempt)
        record.store(*ledger, Note{0, {std::string(rpc::Ledger::largest_record, 'x')}});
    EXPECT_EQ(failures, 1);
    EXPECT_EQ(rpc::Heritage::read(ledger->descriptor(), "test 1").error().code(), ENOSPC);
}

TEST_F(LedgerTest, TrimmingGivesPagesBackAndLosesNothing) {
    std::vector<stored::Record> records(50'000);
    for (int round = 0; round < 2; ++round) {
        for (uint64_t number = 0; number < records.size(); ++number)
            records[number].store(*ledger, Note{number});
        EXPECT_EQ(numbers().size(), records.size());
        const blkcnt_t full = blocks();
        for (stored::Record& record : std::span(records).subspan(1)) record.erase();
        ledger->trim();
        EXPECT_LT(blocks(), full / 4);
        EXPECT_THAT(numbers(), testing::ElementsAre(0));
    }
}

// The writer keeps two records in step, the first ahead, and gives each a length that follows from its
// number.
TEST(Ledger, AWriterThatIsKilledLeavesEachRecordWholeAndOnce) {
    constexpr uint64_t lengths = 700;
    for (unsigned round = 0; round < 100; ++round) {
        const std::unique_ptr<rpc::Ledger> ledger = std::move(rpc::Ledger::create("test 1").value());
        std::array<stored::Record, 2> records;
        for (stored::Record& record : records) record.store(*ledger, Note{});
        const pid_t writer = fork();
        const uint64_t stores = writer == 0 ? 100'000'000 : 0;
        for (uint64_t number = 1; number < stores; ++number) {
            for (stored::Record& record : records)
                record.store(*ledger,
                             Note{number, {std::string(number % lengths, static_cast<char>(number))}});
        }
        if (writer == 0) _exit(0);
        ASSERT_GT(writer, 0);
        usleep(500 + round * 10);
        kill(writer, SIGKILL);
        waitpid(writer, nullptr, 0);
        const auto notes = rpc::Heritage::read(ledger->descriptor(), "test 1")->all<Note>().value();
        ASSERT_EQ(notes.size(), 2U);
        EXPECT_LE(notes[0].number - notes[1].number, 1U);
        for (const Note& note : notes)
            EXPECT_EQ(note.text.value, std::string(note.number % lengths, static_cast<char>(note.number)));
    }
}

TEST_F(LedgerTest, LockRangesComeBackFromABoundedNumberOfChanges) {
    std::mt19937 dice(1); // NOLINT(*-msc32-c,*-msc51-cpp,*-random-generator-seed): a fixed history
    LockRanges ranges(ledger.get());
    const auto shown = [](const LockRanges& held) {
        std::vector<std::tuple<uint64_t, uint64_t, LockType>> all;
        for (const FileLock& lock : held.all()) all.emplace_back(lock.start, lock.end, lock.type);
        return all;
    };
    for (int step = 0; step < 500; ++step) {
        ranges.apply(FileLock::of(static_cast<LockType>(dice() % 3), dice() % 100, dice() % 9 + 1));
        const std::vector<stored::LockChange> changes = heritage().all<stored::LockChange>().value();
        LockRanges restored;
        for (const stored::LockChange& change : changes) restored.apply(FileLock::of(change.lock));
        ASSERT_EQ(shown(restored), shown(ranges));
        ASSERT_LE(changes.size(), 2 * ranges.all().size() + 8);
    }
}

} // namespace
} // namespace nfsrdma::test
