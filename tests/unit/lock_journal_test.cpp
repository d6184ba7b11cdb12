// The records from which a dead client's NFSv3 locks are freed.
#include "lib/nfs3/lock_journal.hpp"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "tests/unit/support.hpp"

namespace nfsrdma::test {
namespace {

namespace fs = std::filesystem;
using nfs3::JournalEntry;
using nfs3::LockJournal;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

class Journal : public LoopTest {
protected:
    void SetUp() override {
        ASSERT_NE(mkdtemp(place.data()), nullptr);
        // As long as a record gets.
        record.file.assign(Blob(64, std::byte{0xf7}));
        record.identity.groups.assign(rpc::Credential::max_groups, 7);
    }
    void TearDown() override { fs::remove_all(place); }

    JournalEntry leave_behind() { return value_of(LockJournal(environment, {place}).add(record)); }
    std::vector<JournalEntry> found() { return LockJournal(environment, {place}).entries_of_dead_clients(); }
    auto is_only_the_record() const { return ElementsAre(Field(&JournalEntry::record, record)); }

    std::string place = testing::TempDir() + "nfsrdma-test.XXXXXX";
    nfs3::LockRecord record{.server = io::Address::parse("2001:db8::1")->with_port(4045),
                            .source = *io::Address::parse("2001:db8::2"),
                            .network_namespace = 1,
                            .host = std::string(64, 'h'),
                            .process = 1 << 30,
                            .identity = {1001, 1002, {}}};
};

TEST_F(Journal, ARecordIsFoundOnlyOnceItsClientIsGoneAndUntilItIsErased) {
    {
        LockJournal live(environment, {place});
        value_of(live.add(record));
        value_of(live.add(record)).erase();
        EXPECT_THAT(found(), IsEmpty());
    }
    ASSERT_THAT(found(), is_only_the_record());
    found().front().erase();
    EXPECT_THAT(found(), IsEmpty());
    EXPECT_TRUE(fs::is_empty(place));
}

TEST_F(Journal, AClientThatUnlocksEverythingLeavesNothing) {
    {
        LockJournal journal(environment, {place});
        value_of(journal.add(record)).erase();
    }
    EXPECT_TRUE(fs::is_empty(place));
}

TEST_F(Journal, OnlyAPrivateFolderIsWrittenOrBelieved) {
    const fs::path folder = leave_behind().folder;
    EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
    fs::permissions(folder, fs::perms::others_write, fs::perm_options::add);
    EXPECT_THAT(found(), IsEmpty());

    fs::permissions(folder, fs::perms::owner_all);
    fs::rename(folder, place + "/elsewhere");
    fs::create_directory_symlink("elsewhere", folder);
    EXPECT_THAT(found(), IsEmpty());
}

TEST_F(Journal, ADamagedRecordIsPassedOver) {
    const JournalEntry entry = leave_behind();
    const std::string text = fs::read_symlink(entry.folder + "/" + entry.name);
    fs::create_symlink(text.substr(0, text.size() / 2), entry.folder + "/short");
    fs::create_symlink("zz" + text.substr(2), entry.folder + "/garbled");
    EXPECT_THAT(found(), is_only_the_record());
}

TEST_F(Journal, RecordsThatNobodyCanUseGoInTheEnd) {
    const std::string mark = leave_behind().folder + "/dead";
    EXPECT_THAT(found(), is_only_the_record());
    EXPECT_THAT(found(), is_only_the_record());
    const timespec long_ago{time(nullptr) - (LockJournal::kept_for + 1h) / 1s, 0};
    const std::array times{long_ago, long_ago};
    ASSERT_EQ(utimensat(AT_FDCWD, mark.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), 0);
    EXPECT_THAT(found(), is_only_the_record());
    EXPECT_TRUE(fs::is_empty(place));
}

TEST_F(Journal, AFileSizeLimitOfZeroIsNoObstacle) {
    rlimit former{};
    getrlimit(RLIMIT_FSIZE, &former);
    const rlimit none{0, former.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &none), 0);
    const Result<JournalEntry> added = LockJournal(environment, {place}).add(record);
    setrlimit(RLIMIT_FSIZE, &former);
    EXPECT_TRUE(succeeded(added));
    EXPECT_THAT(found(), is_only_the_record());
}

TEST_F(Journal, ARemovedFolderIsMadeAgain) {
    {
        LockJournal journal(environment, {place});
        fs::remove_all(value_of(journal.add(record)).folder);
        value_of(journal.add(record));
    }
    EXPECT_THAT(found(), is_only_the_record());
}

TEST_F(Journal, APlaceThatRefusesIsPassedOverAloudAndWithNoneTheLockFails) {
    const std::string missing = place + "/missing";
    value_of(LockJournal(environment, {missing, place}).add(record));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(missing)));
    EXPECT_THAT(found(), is_only_the_record());
    EXPECT_TRUE(failed(LockJournal(environment, {missing}).add(record), ENOLCK, missing));
}

} // namespace
} // namespace nfsrdma::test
