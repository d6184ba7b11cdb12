// Which paths may join an NFSv4.1 session.
#include <gmock/gmock.h>

#include "tests/unit/nfs4_fixture.hpp"

namespace nfsrdma::test {
namespace {

using testing::HasSubstr;

class Nfs4Trunking : public Nfs4Test {
protected:
    void add_path_to(Nfs4Server& reached) {
        auto transport = std::make_unique<ScriptedTransport>(*loop, reached);
        second_link = transport.get();
        more_links.push_back(std::move(transport));
    }
    size_t usable_paths() {
        return static_cast<size_t>(std::ranges::count_if(client->paths(), &rpc::Path::is_usable));
    }

    Nfs4Server twin;
    ScriptedTransport* second_link = nullptr;
};

TEST_F(Nfs4Trunking, EachNewConnectionIsIdentifiedAndBound) {
    add_path_to(server);
    mount();
    EXPECT_EQ(usable_paths(), 2U);
    second_link->break_off();
    advance(1s, 10);
    EXPECT_EQ(usable_paths(), 2U);
    EXPECT_EQ(server.ran[op::exchange_id], 1);
    EXPECT_GE(server.ran[op::bind_connection], 1);
    EXPECT_EQ(server.ran[op::create_session], 0);
}

TEST_F(Nfs4Trunking, AnotherServerOfTheSameNameFailsTheMount) {
    add_path_to(twin);
    EXPECT_TRUE(failed(try_mount(), EXDEV, "is not the same server"));
    EXPECT_EQ(twin.asked[op::sequence] + twin.asked[op::create_session], 0);
}

TEST_F(Nfs4Trunking, OneThatAppearsLaterIsReportedAndCarriesNothing) {
    add_path_to(twin);
    second_link->is_dead = true;
    mount();
    second_link->is_dead = false;
    advance(20s, 200);
    for (int call = 0; call < 4; ++call) EXPECT_TRUE(succeeded(run(stat())));
    EXPECT_EQ(twin.asked[op::sequence], 0);
    EXPECT_THAT(warnings, testing::Contains(HasSubstr("is not the same server")));
}

TEST_F(Nfs4Trunking, BothPathsOutliveARestartWithOneNewSession) {
    add_path_to(server);
    mount();
    vfs::OpenFile& file = open();
    server.restart();
    break_connection();
    second_link->break_off();
    EXPECT_TRUE(succeeded(run(write(file, 0, "after"))));
    advance(5s, 50);
    EXPECT_EQ(usable_paths(), 2U);
    EXPECT_EQ(server.ran[op::create_session], 1);
    EXPECT_EQ(contents, bytes_of("after"));
}

TEST_F(Nfs4Trunking, AServerThatReturnsUnderAnotherNameIsTakenAsALonePathWouldTakeIt) {
    add_path_to(server);
    mount();
    server.restart();
    server.minor_id = 7;
    break_connection();
    second_link->break_off();
    EXPECT_TRUE(succeeded(run(stat())));
    advance(40s, 200);
    EXPECT_EQ(usable_paths(), 2U);
}

TEST_F(Nfs4Trunking, ASessionIsMadeOnAnotherPathIfItsOwnBreaks) {
    add_path_to(server);
    mount();
    server.restart();
    link->holds_calls = second_link->holds_calls = "CREATE_SESSION";
    const auto outcome = launch(stat());
    advance(300ms, 6);
    ScriptedTransport* holder = link->unanswered() > 0 ? link : second_link;
    ASSERT_EQ(holder->unanswered(), 1U);
    link->holds_calls = second_link->holds_calls = "";
    holder->is_dead = true;
    holder->break_off();
    EXPECT_TRUE(succeeded(await(outcome)));
}

} // namespace
} // namespace nfsrdma::test
