// NFSv4.1's session: slots, replays, rare answers to SEQUENCE, damaged replies and unmounting.
#include <gmock/gmock.h>

#include "lib/proto/channel_ops.hpp"
#include "tests/unit/nfs4_fixture.hpp"

namespace nfsrdma::test {
namespace {

using testing::Each;

class Nfs4Session : public Nfs4Test {
protected:
    // How many of many calls are on the wire at once.
    size_t calls_at_once() {
        link->holds_replies = "GETATTR";
        std::vector<std::shared_ptr<Result<Attributes>>> outcomes(2 * size_t{Nfs4Server::slot_count});
        for (auto& outcome : outcomes) outcome = launch(stat());
        settle();
        const size_t count = link->unanswered();
        link->holds_replies.clear();
        link->release();
        for (const auto& outcome : outcomes) EXPECT_TRUE(succeeded(await(outcome)));
        return count;
    }

    // `hold` says whether the server sees the WRITE.
    void time_out_a_write(vfs::OpenFile& file, std::string& hold) {
        hold = "WRITE";
        EXPECT_TRUE(failed(run(write(file, 0, "old")), ETIMEDOUT));
        hold.clear();
    }
};

TEST_F(Nfs4Session, AfterAReconnectACallIsReplayedOnItsSlotAndRunsOnce) {
    mount();
    link->holds_replies = "SETATTR";
    const auto changed = launch(chmod());
    settle();
    link->holds_replies.clear();
    break_connection();
    EXPECT_TRUE(succeeded(await(changed)));
    ASSERT_EQ(server.uses.size(), 2U);
    EXPECT_EQ(server.uses[0], server.uses[1]);
    EXPECT_EQ(server.ran[op::setattr], 1);
    EXPECT_EQ(server.ran[op::bind_connection], 1);
}

TEST_F(Nfs4Session, DelayFromSequenceKeepsTheSlotAndItsNumber) {
    mount();
    server.refuse(op::sequence, err::delay, 3);
    EXPECT_TRUE(succeeded(run(chmod())));
    ASSERT_EQ(server.uses.size(), 4U);
    EXPECT_THAT(server.uses, Each(server.uses[0]));
    EXPECT_EQ(server.ran[op::setattr], 1);
}

TEST_F(Nfs4Session, AnUncachedReplyIsAskedForAgainWithTheNextNumber) {
    mount();
    link->holds_replies = "GETATTR";
    const auto attributes = launch(stat());
    settle();
    link->holds_replies.clear();
    server.slots[0].reply.clear();
    break_connection();
    EXPECT_TRUE(succeeded(await(attributes)));
    ASSERT_EQ(server.uses.size(), 3U);
    EXPECT_EQ(server.uses[2].sequence, server.uses[0].sequence + 1);

    // Linux says so on the operation after SEQUENCE.
    server.refuse(op::putfh, err::uncached);
    EXPECT_TRUE(succeeded(run(stat())));
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Session, MisorderWithNoUncertainCallMakesANewSession) {
    mount();
    server.slots[0].sequence += 5;
    EXPECT_TRUE(succeeded(run(chmod())));
    EXPECT_EQ(server.ran[op::create_session], 1);
    EXPECT_EQ(server.ran[op::setattr], 1);
}

TEST_F(Nfs4Session, MisorderAfterACallThatNeverArrivedStepsBack) {
    mount_soft();
    vfs::OpenFile& file = open();
    time_out_a_write(file, link->holds_calls);
    EXPECT_TRUE(succeeded(run(write(file, 0, "new"))));
    EXPECT_EQ(contents, bytes_of("new"));
    EXPECT_EQ(server.ran[op::write], 1);
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Session, SeveralCallsThatCouldStillArriveEndTheirSession) {
    mount_soft();
    vfs::OpenFile& file = open();
    for (int call = 0; call < 20; ++call) time_out_a_write(file, link->holds_calls);
    EXPECT_TRUE(succeeded(run(write(file, 0, "new"))));
    EXPECT_EQ(contents, bytes_of("new"));
    EXPECT_EQ(server.ran[op::write], 1);
    EXPECT_EQ(server.ran[op::create_session], 1);
}

TEST_F(Nfs4Session, AWriteWhoseLostCopyCouldStillRunGoesAgainOnlyInANewSession) {
    mount();
    vfs::OpenFile& file = open();
    link->holds_calls = "WRITE";
    const auto written = launch(write(file, 0, "data"));
    settle();
    link->holds_calls.clear();
    const uint32_t session = server.session;
    server.refuse(op::sequence, err::bad_slot);
    break_connection();
    EXPECT_TRUE(succeeded(await(written)));
    EXPECT_EQ(server.ran[op::destroy_session], 1);
    EXPECT_NE(server.session, session);
    EXPECT_EQ(server.ran[op::write], 1);
}

TEST_F(Nfs4Session, AChannelEndsItsSessionBeforeItLeavesSuchAWriteToTheBackend) {
    mount();
    const IoTarget target = backend->target_for(open().context()).value();
    const std::unique_ptr<ChannelOps> channel = backend->make_channel_ops(*client);
    ASSERT_TRUE(succeeded(run(channel->create_session(io::never))));
    channel->join_session();
    link->holds_calls = "WRITE";
    const auto written = launch(channel->write(target, 0, buffer(bytes_of("data")), Stability::file_sync));
    settle();
    link->holds_calls.clear();
    server.refuse(op::sequence, err::bad_slot);
    // The backend would answer its own lost binding with a new session.
    client->on_connection_lost = nullptr;
    break_connection();
    const Result<WriteReply> reply = await(written);
    ASSERT_FALSE(reply.has_value());
    EXPECT_EQ(reply.error().layer(), Layer::nfs);
    EXPECT_EQ(server.ran[op::destroy_session], 1);
}

TEST_F(Nfs4Session, ACallThatTimedOutButRanDoesNotAnswerTheNext) {
    mount_soft();
    vfs::OpenFile& file = open();
    time_out_a_write(file, link->holds_replies);
    EXPECT_TRUE(succeeded(run(write(file, 0, "new"))));
    EXPECT_EQ(contents, bytes_of("new"));
}

TEST_F(Nfs4Session, ACallThatTimedOutAndIsStillRunningDoesNotAnswerTheNext) {
    mount_soft();
    vfs::OpenFile& file = open();
    time_out_a_write(file, link->holds_replies);
    server.slots[0].is_running = true;
    const auto written = launch(write(file, 0, "new"));
    advance(500ms, 10);
    server.slots[0].is_running = false;
    EXPECT_TRUE(succeeded(await(written)));
    EXPECT_EQ(contents, bytes_of("new"));
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Session, ALostSessionIsReplacedAndALiveClientIdKeepsItsState) {
    mount();
    vfs::OpenFile& file = open();
    server.session = 0;
    EXPECT_TRUE(succeeded(run(write(file, 0, "data"))));
    EXPECT_EQ(server.ran[op::create_session], 1);
    EXPECT_EQ(server.asked[op::open], 1);
    EXPECT_EQ(server.asked[op::reclaim_complete], 0);
}

TEST_F(Nfs4Session, ALostClientIdHasItsOpensAndLocksReclaimed) {
    mount();
    vfs::OpenFile& file = open();
    ASSERT_TRUE(succeeded(lock(file, LockType::exclusive)));
    server.restart();
    EXPECT_TRUE(succeeded(run(write(file, 0, "data"))));
    EXPECT_EQ(contents, bytes_of("data"));
    EXPECT_EQ(server.reclaims, 2);
    EXPECT_EQ(server.ran[op::reclaim_complete], 1);
}

TEST_F(Nfs4Session, BadSessionForEverIsAnErrorEvenOnAHardMount) {
    mount();
    server.refuse(op::sequence, err::bad_session, Nfs4Server::always);
    EXPECT_TRUE(failed(run(stat()), EIO));
    server.refuse(op::sequence, 0, 0);
    EXPECT_TRUE(succeeded(run(stat())));
}

TEST_F(Nfs4Session, BadSessionForEverFailsAMount) {
    server.refuse(op::sequence, err::bad_session, Nfs4Server::always);
    EXPECT_TRUE(failed(try_mount(), EIO, "cannot recover"));
}

TEST_F(Nfs4Session, AMissingMinorVersionIsToldApart) {
    server.refuse(op::exchange_id, err::minor_mismatch);
    EXPECT_TRUE(failed(try_mount(), EPROTONOSUPPORT));
}

TEST_F(Nfs4Session, TheSlotTableFollowsTheTarget) {
    mount();
    for (const uint32_t target : {3U, 1U, 0U, 2U, UINT32_MAX}) {
        server.target_slot = target;
        ASSERT_TRUE(succeeded(run(stat())));
        EXPECT_EQ(calls_at_once(), std::min(target, Nfs4Server::slot_count - 1) + 1);
    }
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Session, ARetiredSlotStartsAfresh) {
    mount();
    calls_at_once();
    server.highest_slot = 0;
    ASSERT_TRUE(succeeded(run(stat())));
    EXPECT_EQ(calls_at_once(), 1U);
    std::fill(server.slots.begin() + 1, server.slots.end(), Nfs4Server::Slot{});
    server.highest_slot = Nfs4Server::slot_count - 1;
    ASSERT_TRUE(succeeded(run(stat())));
    EXPECT_EQ(calls_at_once(), Nfs4Server::slot_count);
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Session, ALateReplyThatRetiresALiveSlotCostsNoWrite) {
    mount();
    vfs::OpenFile& file = open();
    server.highest_slot = 0;
    link->holds_replies = "GETATTR";
    const auto late = launch(stat());
    settle();
    server.highest_slot = Nfs4Server::slot_count - 1;
    ASSERT_TRUE(succeeded(run(write(file, 0, "old"))));
    link->release();
    ASSERT_TRUE(succeeded(await(late)));

    ASSERT_TRUE(succeeded(run(chmod())));
    launch(stat()); // keeps slot 0 busy
    EXPECT_TRUE(succeeded(run(write(file, 0, "new"))));
    EXPECT_EQ(contents, bytes_of("new"));
}

TEST_F(Nfs4Session, DelayAndGraceOnAnOperationAreWaitedOutWithNewNumbers) {
    mount();
    for (const uint32_t status : {err::delay, err::grace}) {
        server.uses.clear();
        server.refuse(op::setattr, status, 3);
        EXPECT_TRUE(succeeded(run(chmod())));
        ASSERT_EQ(server.uses.size(), 4U);
        EXPECT_EQ(server.uses[3].sequence, server.uses[0].sequence + 3);
    }
    EXPECT_EQ(server.ran[op::setattr], 2);
}

TEST_F(Nfs4Session, ASoftMountGivesUpOnEndlessDelay) {
    mount_soft();
    server.refuse(op::setattr, err::delay, Nfs4Server::always);
    EXPECT_TRUE(failed(run(chmod()), ETIMEDOUT, "busy"));
}

TEST_F(Nfs4Session, DelayOnTheAttributesAfterAChangeDoesNotRepeatIt) {
    mount();
    contents = pattern(7);
    server.refuse(op::getattr, err::delay, 2);
    const vfs::Inode& changed = inode();
    EXPECT_TRUE(succeeded(run(chmod())));
    EXPECT_EQ(changed.attributes().size, 7U);
    EXPECT_EQ(server.asked[op::setattr], 1);
}

TEST_F(Nfs4Session, AnIdleClientRenewsItsLease) {
    mount();
    for (int round = 0; round < 4; ++round) {
        server.uses.clear();
        advance(Nfs4Server::lease / 2, 30);
        EXPECT_THAT(server.uses.size(), testing::AnyOf(1U, 2U));
    }
}

TEST_F(Nfs4Session, EveryTruncationOfAReplyFailsOnlyItsCall) {
    mount();
    size_t whole = 0;
    link->damage = [&](const Blob& reply) { whole = reply.size(); };
    ASSERT_TRUE(succeeded(run(stat())));
    ASSERT_GT(whole, 0U);
    for (size_t size = 0; size < whole; ++size) {
        link->damage = [size](Blob& reply) { reply.resize(size); };
        EXPECT_TRUE(failed(run(stat()), EIO, "malformed")) << size;
        EXPECT_TRUE(succeeded(run(stat())));
    }
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Session, AReplyThatContradictsItsCallFailsOnlyThatCall) {
    mount();
    // The status, tag length, count, SEQUENCE's opcode, status, session, number and slot, PUTFH's opcode
    // and status, then GETATTR's opcode, status, bitmap length, length of values and file type.
    for (const size_t word : {0U, 1U, 2U, 3U, 4U, 8U, 9U, 10U, 14U, 15U, 16U, 17U, 18U, 20U, 21U}) {
        link->damage = [word](Blob& reply) { reply.at(4 * word + 1) ^= std::byte{1}; };
        EXPECT_TRUE(failed(run(stat()), EIO)) << word;
        EXPECT_TRUE(succeeded(run(stat())));
    }
}

TEST_F(Nfs4Session, UnmountingEndsTheSessionAndTheClientId) {
    server.delegates = true;
    mount();
    open(O_RDONLY);
    EXPECT_TRUE(succeeded(run(open_files.back()->close())));
    open_files.clear();
    EXPECT_TRUE(succeeded(run(backend->unmount())));
    EXPECT_TRUE(server.stateids.empty());
    EXPECT_EQ(server.ran[op::destroy_session], 1);
    EXPECT_EQ(server.ran[op::destroy_clientid], 1);
}

TEST_F(Nfs4Session, UnmountingFromADeadServerEnds) {
    server.delegates = true;
    mount();
    open(O_RDONLY);
    link->is_dead = true;
    break_connection();
    advance(2 * Nfs4Server::lease, 60);
    EXPECT_TRUE(failed(run(backend->unmount()), ETIMEDOUT));
}

TEST_F(Nfs4Session, UnmountingFromAServerThatOnlySaysDelayEnds) {
    mount();
    server.refuse(op::destroy_session, err::delay, Nfs4Server::always);
    EXPECT_TRUE(failed(run(backend->unmount()), ETIMEDOUT));
}

TEST_F(Nfs4Session, AMountWhoseServerOnlySaysDelayEnds) {
    server.refuse(op::reclaim_complete, err::delay, Nfs4Server::always);
    EXPECT_TRUE(failed(try_mount(), ETIMEDOUT));
}

} // namespace
} // namespace nfsrdma::test
