// What an NFSv4 server holds for us: opens, locks, delegations with their callbacks, and unstable copies.
#include "lib/vfs/operations.hpp"
#include "tests/unit/nfs4_fixture.hpp"

namespace nfsrdma::test {
namespace {

constexpr uint32_t cb_recall = 4;
constexpr uint32_t cb_sequence = 11;
// Of an accepted reply's status, and of the CB_COMPOUND's.
constexpr size_t accept_status_at = 20;
constexpr size_t status_at = 24;

class Nfs4State : public Nfs4Test {
protected:
    static Blob callback(uint32_t count, const Blob& operations, uint32_t minor_version = 2) {
        return words({77, 0, 2, 0x4000'0000, 1, 1, 0, 0, 0, 0}) + words({0, minor_version, 0, count}) +
               operations;
    }
    Blob sequence(uint32_t number, uint32_t slot = 0) const {
        return words({cb_sequence}) + wide(server.session) + words({number, slot, 0, 0, 0});
    }
    Blob recall(uint32_t number) const {
        return callback(
            2, sequence(number) + words({cb_recall}) + wide(server.delegation) + words({0, 4, file_number}));
    }
    uint32_t answer_to(const Blob& message) { return word_at(link->call_back(message), status_at); }

    vfs::OpenFile& open_delegated() {
        server.delegates = true;
        vfs::OpenFile& file = open(O_RDONLY);
        EXPECT_TRUE(is_delegated());
        return file;
    }
};

TEST_F(Nfs4State, ALockWhoseReclaimIsRefusedBreaksItsFileAndIsNeverRetaken) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    ASSERT_TRUE(succeeded(run(file.write(0, buffer(bytes_of("guarded"))))));
    server.restart();
    server.refuse(op::lock, err::no_grace);
    EXPECT_TRUE(failed(run(file.sync()), EIO, "lost a lock"));
    EXPECT_TRUE(failed(run(read(file)), EIO, "lost a lock"));
    EXPECT_TRUE(failed(run(write(file, 0, "more")), EIO, "lost a lock"));
    EXPECT_TRUE(failed(lock(file, LockType::exclusive), EIO, "lost a lock"));
    server.restart();
    advance(Nfs4Server::lease, 60);
    EXPECT_EQ(server.asked[op::lock], 2);
    EXPECT_TRUE(contents.empty());
    EXPECT_TRUE(succeeded(run(read(open()))));
}

TEST_F(Nfs4State, AnOpenWhoseReclaimIsRefusedIsMadeAgain) {
    mount();
    vfs::OpenFile& file = open();
    server.restart();
    server.refuse(op::open, err::no_grace);
    EXPECT_TRUE(succeeded(run(write(file, 0, "data"))));
    EXPECT_EQ(contents, bytes_of("data"));
}

TEST_F(Nfs4State, ANameThatIsAnotherPrincipalsByNowIsGivenUp) {
    mount();
    vfs::OpenFile& file = open();
    server.another_principals_owner = server.owner;
    server.restart();
    EXPECT_TRUE(succeeded(run(write(file, 0, "data"))));
    EXPECT_EQ(contents, bytes_of("data"));
}

TEST_F(Nfs4State, ALockThatTheServerHasDroppedBreaksItsFile) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    server.stateids.erase(std::prev(server.stateids.end()));
    EXPECT_TRUE(failed(run(write(file, 0, "data")), EIO, "lost a lock"));
    EXPECT_TRUE(contents.empty());
    EXPECT_EQ(server.asked[op::lock], 1);
}

TEST_F(Nfs4State, AReadThatUnlocksKeepOvertakingStillEnds) {
    mount();
    contents = pattern(5);
    vfs::OpenFile& file = open();
    vfs::OpenFile& bystander = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::shared)));
    link->holds_calls = "READ";
    const auto count = launch(read(bystander));
    for (int round = 0; round < 20 && is_pending(*count); ++round) {
        ASSERT_TRUE(succeeded(lock(file, LockType::none)));
        ASSERT_TRUE(succeeded(lock(file, LockType::shared)));
        link->release();
        settle();
    }
    EXPECT_EQ(value_of(*count), 5U);
}

TEST_F(Nfs4State, AnUnlockWaitsForItsOwnersReadsAndDirectWrites) {
    mount();
    vfs::OpenFile& file = open();
    for (const char* held : {"READ", "WRITE"}) {
        ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
        link->holds_calls = held;
        const auto reading = launch(read(file));
        const auto writing = launch(file.write_through(0, buffer(bytes_of("guarded"))));
        const int unlocks = server.ran[op::locku];
        const auto unlocked = launch(vfs::set_lock(file, FileLock(), nullptr));
        settle();
        EXPECT_EQ(server.ran[op::locku], unlocks) << held;
        link->holds_calls = "";
        link->release();
        settle();
        EXPECT_TRUE(succeeded(*unlocked));
        EXPECT_EQ(server.ran[op::locku], unlocks + 1) << held;
    }
}

TEST_F(Nfs4State, AnUnlockWhoseReplyIsCutShortIsNotTakenForDone) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    server.refuse(op::locku, err::delay);
    link->damage = [](Blob& reply) { reply.resize(reply.size() - 4); };
    EXPECT_TRUE(failed(lock(file, LockType::none), EIO, "malformed"));
    EXPECT_TRUE(succeeded(lock(file, LockType::none)));
    EXPECT_EQ(server.ran[op::locku], 1);
}

TEST_F(Nfs4State, ALockWhoseUnlockIsUnansweredIsNotReclaimed) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    link->holds_replies = "LOCKU";
    const auto unlocking = launch(vfs::set_lock(file, FileLock(), nullptr));
    advance(1s);
    ASSERT_EQ(server.ran[op::locku], 1);
    link->holds_replies.clear();
    server.restart();
    break_connection();
    EXPECT_TRUE(succeeded(await(unlocking)));
    EXPECT_EQ(server.asked[op::lock], 1);
}

TEST_F(Nfs4State, ALockWhoseUnlockTimedOutIsNotReclaimed) {
    mount_soft();
    const auto closed = value_of(run(opening(O_RDWR)));
    ASSERT_TRUE(succeeded(lock(*closed, LockType::exclusive)));
    link->holds_replies = "LOCKU";
    EXPECT_TRUE(succeeded(run(closed->close())));
    server.restart();
    link->holds_replies.clear();
    vfs::OpenFile& file = open();
    EXPECT_EQ(server.asked[op::lock], 1);

    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    link->holds_replies = "LOCKU";
    EXPECT_TRUE(failed(lock(file, LockType::none), ETIMEDOUT));
    server.restart();
    link->holds_replies.clear();
    EXPECT_TRUE(failed(run(read(file)), EIO, "lost a lock"));
    EXPECT_EQ(server.asked[op::lock], 2);
}

TEST_F(Nfs4State, ALockWhoseDowngradeIsUnansweredIsReclaimedAsShared) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    link->holds_replies = "LOCK";
    const auto weakening = launch(vfs::set_lock(file, FileLock::of(LockType::shared, 0, 10), nullptr));
    advance(1s);
    link->holds_replies.clear();
    server.restart();
    break_connection();
    EXPECT_TRUE(succeeded(await(weakening)));
    constexpr uint32_t to_read = 1;
    constexpr uint32_t to_write = 2;
    EXPECT_EQ(server.lock_kinds, (std::vector{to_write, to_read, to_read, to_read}));
}

TEST_F(Nfs4State, WhatWasWrittenBeforeALockNoLongerCountsInTheSize) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(run(write(file, 0, "rather long"))));
    contents.clear();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    ASSERT_TRUE(succeeded(run(file.write(0, buffer(bytes_of("short"))))));
    EXPECT_EQ(value_of(run(stat())).size, 5U);
}

TEST_F(Nfs4State, ALockThatACloseCouldNotGiveUpIsFreedWhenTheServerIsBack) {
    mount_soft();
    const auto file = value_of(run(opening(O_RDWR)));
    ASSERT_TRUE(succeeded(lock(*file, LockType::exclusive)));
    link->holds_calls = "LOCKU";
    EXPECT_TRUE(succeeded(run(file->close())));
    advance(10s, 100);
    link->holds_calls.clear();
    advance(10s, 100);
    EXPECT_EQ(server.ran[op::locku], 1);
    EXPECT_TRUE(server.stateids.empty());
}

TEST_F(Nfs4State, SuchALockDoesNotTakeItsOwnersNextOneWithIt) {
    mount_soft();
    const auto file = value_of(run(opening(O_RDWR)));
    vfs::OpenFile& next = open();
    ASSERT_TRUE(succeeded(lock(*file, LockType::exclusive)));
    link->holds_calls = "LOCKU";
    EXPECT_TRUE(succeeded(run(file->close())));
    link->holds_calls.clear();
    ASSERT_TRUE(succeeded(lock(next, LockType::exclusive)));
    EXPECT_EQ(server.ran[op::locku], 1);
    advance(10s, 100);
    EXPECT_EQ(server.ran[op::locku], 1);
    EXPECT_TRUE(next.holds_locks({}));
}

TEST_F(Nfs4State, ACloseOutlastsAnAbortedReclaimOfItsLock) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    link->holds_calls = "LOCK";
    server.restart();
    break_connection();
    advance(2s, 20);
    ASSERT_EQ(link->unanswered(), 1U);
    client->close(Error(Layer::usage, ESHUTDOWN));
    const auto closed = launch(file.close());
    // The reclaim has yet to hear of its failure, and then looks at the open file.
    EXPECT_TRUE(is_pending(*closed));
    EXPECT_TRUE(succeeded(await(closed)));
    open_files.clear();
}

TEST_F(Nfs4State, WithoutABackchannelDelegationsAreDeclinedAndGivenBack) {
    server.offers_backchannel = false;
    server.delegates = true;
    mount();
    const vfs::OpenFile& file = open(O_RDONLY);
    EXPECT_EQ(server.last_share, 0x401U);
    EXPECT_FALSE(file.context().hears_of_unlocks);
    EXPECT_FALSE(is_delegated());
    EXPECT_EQ(server.ran[op::delegreturn], 1);
}

TEST_F(Nfs4State, ADelegationAnswersForTheServerUntilItIsRecalled) {
    mount();
    open_delegated();
    server.uses.clear();
    EXPECT_EQ(value_of(run(stat())).size, 0U);
    open(O_RDONLY);
    EXPECT_TRUE(server.uses.empty());

    EXPECT_EQ(answer_to(recall(1)), 0U);
    settle();
    EXPECT_EQ(server.ran[op::delegreturn], 1);
    contents = pattern(9);
    EXPECT_EQ(value_of(run(stat())).size, 9U);
}

TEST_F(Nfs4State, ADelegationIsNotTrustedWithoutAConnection) {
    mount();
    open_delegated();
    link->is_dead = true;
    break_connection();
    EXPECT_FALSE(is_delegated());
}

TEST_F(Nfs4State, ADelegationThatWentWithItsSessionIsNotTrusted) {
    mount();
    open_delegated();
    server.session = 0;
    server.stateids.erase(server.delegation);
    contents = pattern(9);
    break_connection();
    advance(2s, 20);
    EXPECT_EQ(server.ran[op::create_session], 1);
    EXPECT_EQ(value_of(run(stat())).size, 9U);
}

TEST_F(Nfs4State, ARecallThatOvertakesItsGrantIsHonoured) {
    mount();
    server.delegates = true;
    link->holds_replies = "OPEN";
    const auto opened = launch(opening(O_RDONLY));
    settle();
    EXPECT_EQ(answer_to(recall(1)), 0U);
    link->release();
    keep(await(opened));
    EXPECT_FALSE(is_delegated());
    EXPECT_EQ(server.ran[op::delegreturn], 1);
}

TEST_F(Nfs4State, AnOpenThatWaitsForOurOwnDelegationLetsItGoBack) {
    mount();
    open_delegated();
    server.refuse(op::open, err::delay, Nfs4Server::always);
    const auto opened = launch(opening(O_RDWR));
    settle();
    EXPECT_EQ(answer_to(recall(1)), 0U);
    advance(5s, 50);
    EXPECT_EQ(server.ran[op::delegreturn], 1);
    server.refuse(op::open, 0, 0);
    EXPECT_TRUE(succeeded(run(write(keep(await(opened)), 0, "data"))));
}

TEST_F(Nfs4State, ACallbackIsReplayedFromItsCacheAndRefusedOutOfOrder) {
    mount();
    open_delegated();
    EXPECT_EQ(answer_to(recall(0)), err::misordered);
    EXPECT_EQ(answer_to(recall(2)), err::misordered);
    EXPECT_TRUE(is_delegated());
    const Blob first = link->call_back(recall(1));
    settle();
    EXPECT_EQ(word_at(first, status_at), 0U);
    EXPECT_EQ(answer_to(recall(3)), err::misordered);
    EXPECT_EQ(link->call_back(recall(1)), first);
    EXPECT_EQ(answer_to(recall(2)), err::bad_stateid);
    EXPECT_EQ(server.asked[op::delegreturn], 1);
}

TEST_F(Nfs4State, ANewSessionStartsItsCallbacksAfresh) {
    mount();
    EXPECT_EQ(answer_to(callback(1, sequence(1))), 0U);
    const Blob of_old_session = callback(1, sequence(2));
    server.session = 0;
    ASSERT_TRUE(succeeded(run(stat())));
    EXPECT_EQ(answer_to(of_old_session), err::bad_session);
    EXPECT_EQ(answer_to(recall(1)), err::bad_stateid);
}

TEST_F(Nfs4State, MalformedCallbacksGetTheirErrors) {
    mount();
    EXPECT_EQ(answer_to(callback(1, sequence(1), 0)), err::minor_mismatch);
    EXPECT_EQ(answer_to(callback(UINT32_MAX, sequence(1))), err::too_many_operations);
    EXPECT_EQ(answer_to(callback(1, words({cb_recall}))), err::not_in_session);
    EXPECT_EQ(answer_to(callback(1, sequence(1, 1))), err::bad_slot);
    EXPECT_EQ(answer_to(callback(2, sequence(1) + sequence(2))), err::sequence_position);
    EXPECT_EQ(answer_to(callback(2, sequence(2) + words({999}))), err::illegal);
    EXPECT_EQ(answer_to(callback(2, sequence(3) + words({cb_recall}) + wide(1) + words({0, UINT32_MAX}))),
              err::bad_xdr);
    EXPECT_TRUE(succeeded(run(stat())));
}

TEST_F(Nfs4State, NoTruncationOfARecallSucceedsOrTakesEffect) {
    mount();
    open_delegated();
    const size_t sequenced = callback(2, sequence(1)).size();
    uint32_t number = 1;
    for (size_t size = 8; size < recall(1).size(); ++size) {
        const Blob reply = link->call_back(part(recall(number), 0, size));
        EXPECT_TRUE(reply.empty() || word_at(reply, accept_status_at) != 0 || word_at(reply, status_at) != 0)
            << size;
        if (size >= sequenced) ++number;
    }
    EXPECT_TRUE(is_delegated());
    EXPECT_EQ(answer_to(recall(number)), 0U);
}

TEST_F(Nfs4State, ACopyIsMadeAgainIfItsCommitHasAnotherVerifier) {
    mount();
    const Blob source = server.files[3] = pattern(1000);
    vfs::OpenFile& from = open(O_RDONLY, 3);
    vfs::OpenFile& to = open();
    int losses = 1;
    server.before_commit = [&] {
        if (losses-- <= 0) return;
        ++server.verifier;
        contents.clear();
    };
    EXPECT_EQ(value_of(run(vfs::copy_range(from, to, {.length = 5000}))), source.size());
    EXPECT_EQ(contents, source);
    EXPECT_EQ(server.ran[op::copy], 2);

    losses = Nfs4Server::always;
    EXPECT_TRUE(failed(run(vfs::copy_range(from, to, {.length = 5000})), EIO));
}

} // namespace
} // namespace nfsrdma::test
