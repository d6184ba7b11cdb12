// Reading and writing files: splitting, write-back, server restarts and where errors surface.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <random>

#include "lib/vfs/operations.hpp"
#include "lib/vfs/pathnames.hpp"
#include "tests/unit/fake_backend.hpp"
#include "trace/reader.hpp"

namespace nfsrdma::test {
namespace {

constexpr size_t dirty_cap = 64 << 10;

class Files : public LoopTest {
protected:
    explicit Files(bool gathers = true)
        : files(environment, backend, Options{.gather = gathers, .max_dirty = dirty_cap}) {}
    void TearDown() override { EXPECT_TRUE(succeeded(run(files.drain()))); }

    bool run_server_until(const std::function<bool()>& condition) {
        return run_until([&] {
            backend.release();
            return condition();
        });
    }
    template <class T>
    Result<T> run(io::Task<T> task) {
        const auto outcome = launch(std::move(task));
        run_server_until([&] { return !is_pending(*outcome); });
        return std::move(*outcome);
    }

    std::unique_ptr<vfs::OpenFile> open(int flags) {
        return value_of(run(vfs::open(*inode, nullptr, flags)));
    }
    // The source is overwritten afterwards, as a caller may do.
    Result<void> write(vfs::OpenFile& to, uint64_t offset, Blob data) {
        Result<void> written = run(to.write(offset, slice_of(data)));
        std::ranges::fill(data, std::byte{0xee});
        return written;
    }
    Blob read(uint64_t offset, size_t size) {
        Blob data(size, std::byte{0xee});
        data.resize(value_of(run(file->read(offset, slice_of(data)))));
        return data;
    }
    uint64_t size() { return value_of(run(vfs::get_attributes(*inode, {}))).size; }
    void truncate(uint64_t size) {
        const AttributeChanges changes{.size = size};
        ASSERT_TRUE(succeeded(run(vfs::set_attributes(*inode, {}, changes, nullptr))));
    }
    void restart_before_call(int number) {
        backend.before_call = [this, number]() mutable {
            if (--number == 0) backend.restart();
        };
    }

    FakeBackend backend{*loop};
    FileHandle handle = backend.add(backend.root().handle, "file", FileType::regular);
    FakeBackend::Node& server = backend.node(handle);
    vfs::Superblock files;
    vfs::InodeRef inode = files.inode_for({handle, {}});
    std::unique_ptr<vfs::OpenFile> file = open(O_RDWR);
};

TEST_F(Files, ASyncThatIsCancelledLosesNothingEvenIfTheServerRestarts) {
    trace::Reader reader(environment.tracer.path());
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(20'000))));
    EXPECT_EQ(size(), 20'000U);
    backend.restart();
    backend.delay = [] { return 3U; };
    io::Cancellation cancellation(*loop, io::never);
    const auto cancelled = launch(file->sync().under(&cancellation));
    cancellation.cancel();
    settle();
    EXPECT_TRUE(failed(*cancelled, ECANCELED));
    EXPECT_TRUE(succeeded(run(file->sync())));
    backend.restart();
    EXPECT_EQ(server.data, pattern(20'000));

    const auto events = [&](const char* name) {
        return std::ranges::count(reader.read(), name, &trace::DecodedEvent::name);
    };
    EXPECT_GT(events("nfs_rewrite"), 0);
    EXPECT_EQ(environment.tracer.counters().rewritten_bytes.get(), 20'000U);
}

TEST_F(Files, AReadIsShortOnlyAtTheEndOfTheFile) {
    server.data = pattern(20'000);
    for (const size_t most : {size_t{1000}, SIZE_MAX}) {
        backend.most_per_call = most;
        for (const size_t offset : {0U, 1U, 15'904U, 19'999U, 20'000U, 50'000U}) {
            for (const size_t count : {0U, 4096U, 4097U, 30'000U})
                EXPECT_EQ(read(offset, count), part(server.data, offset, count)) << offset << "+" << count;
        }
    }
}

TEST_F(Files, AFailedReadWaitsForAllItsPieces) {
    server.data = Blob(2 << 20);
    backend.delay = [next = 0U]() mutable { return ++next % 5; };
    backend.before_call = [&] { backend.read_errno = ESTALE; };
    Blob data(2 << 20, std::byte{1});
    EXPECT_TRUE(failed(run(file->read(0, slice_of(data))), ESTALE));
    backend.before_call = [] { ADD_FAILURE() << "a piece outlived its read"; };
    for (int step = 0; step < 10; ++step) {
        backend.release();
        settle();
    }
}

TEST_F(Files, AServerThatMakesNoProgressIsAnError) {
    server.data = pattern(10);
    backend.most_per_call = 0;
    Blob data(10);
    EXPECT_TRUE(failed(run(file->read(0, slice_of(data))), EIO, "empty READ"));
    EXPECT_TRUE(failed(run(file->write_through(0, slice_of(data))), EIO, "impossible count"));
}

TEST_F(Files, SmallSequentialWritesAreGathered) {
    const Blob data = pattern(16'000);
    for (size_t at = 0; at < data.size(); at += 100)
        ASSERT_TRUE(succeeded(write(*file, at, part(data, at, 100))));
    EXPECT_TRUE(succeeded(run(file->close())));
    EXPECT_EQ(server.stable, data);
    EXPECT_EQ(backend.writes, 4);
    EXPECT_EQ(backend.commits, 1);
    EXPECT_EQ(files.write_backs.bytes_held(), 0U);
}

TEST_F(Files, ALoneWriteNeedsACommitOnlyIfTheServerLeftItUnstable) {
    for (const int commits : {0, 1}) {
        backend.commits_only_when_asked = commits == 1;
        const Blob data = pattern(100, static_cast<uint32_t>(commits) + 1);
        ASSERT_TRUE(succeeded(write(*file, 0, data)));
        EXPECT_TRUE(succeeded(run(file->sync())));
        EXPECT_EQ(server.stable, data);
        EXPECT_EQ(backend.commits, commits);
    }
}

TEST_F(Files, DataBecomesStableWithinThreeSecondsUnasked) {
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(5000))));
    EXPECT_TRUE(server.stable.empty());
    advance(3s);
    EXPECT_EQ(server.stable, pattern(5000));
}

TEST_F(Files, ARestartAtAnyPointOfShortWritesLosesNothing) {
    backend.most_per_call = 1500;
    for (const int flags : {O_RDWR, O_RDWR | O_SYNC}) {
        for (int call = 1; call <= 10; ++call) {
            const auto writer = open(flags | O_TRUNC);
            restart_before_call(call);
            EXPECT_TRUE(succeeded(write(*writer, 0, pattern(10'000))));
            if (flags == O_RDWR) {
                EXPECT_TRUE(succeeded(run(writer->sync())));
            }
            EXPECT_TRUE(server.stable == pattern(10'000)) << "restart before call " << call;
        }
    }
}

TEST_F(Files, DataSentAgainNeverUndoesANewerWrite) {
    Blob newer = pattern(100, 2);
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(4096))));
    ASSERT_TRUE(succeeded(write(*file, 1000, newer)));
    backend.restart();
    ASSERT_TRUE(succeeded(run(file->write_through(2000, slice_of(newer)))));
    EXPECT_TRUE(succeeded(run(file->sync())));
    const Blob older = pattern(4096);
    EXPECT_EQ(server.stable,
              part(older, 0, 1000) + newer + part(older, 1100, 900) + newer + part(older, 2100));
}

TEST_F(Files, AnOpenByPathOutlastsAPassingFaultOfTheServerButNotALastingOne) {
    vfs::Pathnames pathnames(files, nullptr, "/");
    backend.opens_to_fault = 2;
    const auto opened = value_of(run(pathnames.open("file", O_RDONLY, 0)));
    EXPECT_TRUE(succeeded(run(opened->close())));
    backend.opens_to_fault = 100;
    EXPECT_TRUE(failed(run(pathnames.open("file", O_RDONLY, 0)), EREMOTEIO));
}

TEST_F(Files, AVerifierThatChangesOnEveryReplyMakesWritesStable) {
    backend.before_call = [&] { backend.restart(); };
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(8192))));
    EXPECT_TRUE(succeeded(run(file->sync())));
    EXPECT_EQ(server.stable, pattern(8192));
}

TEST_F(Files, CommitsAreTrustedAgainAfterTenMinutes) {
    backend.before_call = [&] { backend.restart(); };
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(8192))) && succeeded(run(file->sync())));
    backend.before_call = [] {};
    const auto commits_for_a_write = [&] {
        backend.commits = 0;
        EXPECT_TRUE(succeeded(write(*file, 0, pattern(8192))) && succeeded(run(file->sync())));
        return backend.commits;
    };
    advance(599s);
    EXPECT_EQ(commits_for_a_write(), 0);
    advance(2s);
    EXPECT_EQ(commits_for_a_write(), 1);
}

TEST_F(Files, AVerifierThatChangesOnEveryReplyIsAnErrorIfNoWriteIsStable) {
    backend.commits_only_when_asked = true;
    backend.before_call = [&] { backend.restart(); };
    for (const size_t most : {size_t{1000}, SIZE_MAX}) {
        backend.most_per_call = most;
        ASSERT_TRUE(succeeded(write(*file, 0, pattern(8192))));
        EXPECT_TRUE(failed(run(file->sync()), EIO, "verifier changed"));
        EXPECT_TRUE(failed(write(*open(O_WRONLY | O_SYNC), 0, pattern(8192)), EIO, "verifier changed"));
    }
    EXPECT_LT(backend.writes, 200);
    EXPECT_EQ(files.write_backs.bytes_held(), 0U);
    EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("did not reach the server")));
}

TEST_F(Files, AFailedWriteIsReportedToTheNextWriteAndStillToTheNextSync) {
    backend.write_errno = ENOSPC;
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(4096))));
    backend.write_errno = 0;
    EXPECT_TRUE(failed(write(*file, 0, pattern(10)), ENOSPC));
    EXPECT_TRUE(succeeded(write(*file, 0, pattern(10))));
    EXPECT_TRUE(failed(run(file->sync()), ENOSPC));
    EXPECT_TRUE(succeeded(run(file->sync())));
}

TEST_F(Files, AFailedCommitIsReportedAtCloseToEveryoneWhoHadTheFileOpen) {
    const auto other = open(O_WRONLY);
    backend.commit_errno = EDQUOT;
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(8192))));
    advance(5s);
    EXPECT_TRUE(failed(run(file->close()), EDQUOT));
    EXPECT_TRUE(failed(run(other->close()), EDQUOT));
    EXPECT_EQ(backend.closes, 2);
}

TEST_F(Files, ALossThatNoSyncHasReportedReachesLaterOpens) {
    backend.write_errno = ENOSPC;
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(4096))));
    EXPECT_TRUE(failed(run(file->close()), ENOSPC));
    file.reset();
    backend.write_errno = 0;
    EXPECT_TRUE(failed(run(open(O_WRONLY)->flush()), ENOSPC));
    EXPECT_TRUE(succeeded(run(open(O_WRONLY)->flush())));
    vfs::Pathnames pathnames(files, nullptr, "/");
    EXPECT_TRUE(failed(run(pathnames.link("file", pathnames, "link")), ENOSPC));
    EXPECT_TRUE(failed(run(open(O_RDONLY)->sync()), ENOSPC));
    EXPECT_TRUE(succeeded(run(open(O_WRONLY)->sync())));
    EXPECT_TRUE(succeeded(run(pathnames.link("file", pathnames, "link"))));
}

TEST_F(Files, OneOpensRefusalCostsAnotherNoData) {
    const auto other = open(O_WRONLY);
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(4096))));
    ASSERT_TRUE(succeeded(write(*other, 4096, pattern(4096, 2))));
    backend.restart();
    backend.commit_errno = EACCES;
    backend.before_call = [&] { backend.commit_errno = 0; };
    ASSERT_TRUE(succeeded(run(other->commit())));
    EXPECT_TRUE(succeeded(write(*other, 8192, pattern(10, 3))));
    EXPECT_TRUE(failed(write(*file, 0, pattern(10)), EACCES));
    EXPECT_TRUE(failed(run(other->sync()), EACCES));
    EXPECT_EQ(part(server.stable, 4096), pattern(4096, 2) + pattern(10, 3));
}

TEST_F(Files, ARefusedCommitByAnOpenThatHasNoDataLeftLosesNothing) {
    const auto other = open(O_WRONLY);
    ASSERT_TRUE(succeeded(write(*other, 4096, pattern(4096, 2))));
    backend.restart();
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(4096))));
    backend.before_call = [&] { backend.commit_errno = backend.commits == 1 ? EACCES : 0; };
    EXPECT_TRUE(succeeded(run(other->sync())));
    EXPECT_EQ(backend.commits, 3);
    EXPECT_EQ(server.stable, pattern(4096) + pattern(4096, 2));
}

TEST_F(Files, WithNoKernelAWriteInProgressDoesNotChangeTheSize) {
    server.data = pattern(5000);
    EXPECT_EQ(size(), 5000U);
    server.data.clear();
    backend.delay = [first = true]() mutable { return std::exchange(first, false) ? 1U : 0U; };
    Blob data = pattern(100);
    const auto written = launch(file->write_through(0, slice_of(data)));
    EXPECT_EQ(value_of(finish(vfs::get_attributes(*inode, {}))).size, 0U);
    EXPECT_TRUE(run_server_until([&] { return !is_pending(*written); }));
    EXPECT_EQ(size(), 100U);
}

TEST_F(Files, WithNoKernelAttributesAreNeverOlderThanTheCallForThem) {
    server.data = pattern(20);
    backend.delay = [] { return 1U; };
    const auto found = launch(vfs::get_attributes(*inode, {}));
    inode->note_changed();
    EXPECT_TRUE(run_server_until([&] { return !is_pending(*found); }));
    EXPECT_EQ(value_of(std::move(*found)).size, 20U);
}

TEST_F(Files, AWriteThatIsRefusedAtOnceStillDropsTheKernelsPages) {
    struct Kernel : vfs::KernelCache {
        void expire_pages(const vfs::Inode& /*inode*/) override { ++expiries; }
        int expiries = 0;
    } kernel;
    files.attach_kernel(kernel, {});
    file->context().broken = lost_lock();
    EXPECT_TRUE(failed(write(*file, 0, pattern(10)), EIO));
    EXPECT_EQ(kernel.expiries, 1);
    files.detach_kernel();
}

TEST_F(Files, GatheredDataIsCommittedOnceTheWriterPauses) {
    for (uint64_t at = 0; at < 1000; at += 100) {
        ASSERT_TRUE(succeeded(write(*file, at, part(pattern(1000), at, 100))));
        advance(30ms);
    }
    EXPECT_EQ(backend.writes, 0);
    for (int tick = 0; tick < 2; ++tick) advance(40ms);
    EXPECT_EQ(server.stable, pattern(1000));
}

class StripedFiles : public Files {
protected:
    StripedFiles() {
        backend.stripe_size = 3000;
        backend.boots.resize(3, 1);
    }
};

TEST_F(StripedFiles, EachServerGetsItsOwnPiecesAndItsOwnCommit) {
    ASSERT_TRUE(succeeded(write(*open(O_WRONLY | O_SYNC), 100, pattern(20'000))));
    EXPECT_EQ(server.stable, Blob(100) + pattern(20'000));
    EXPECT_EQ(backend.writes, 7);
    EXPECT_EQ(backend.commits, 3);
    EXPECT_EQ(read(50, 30'000), Blob(50) + pattern(20'000));
}

TEST_F(StripedFiles, ARestartOfOneServerCostsOnlyItsOwnData) {
    for (const uint64_t offset : {0U, 6000U, 3000U})
        ASSERT_TRUE(succeeded(write(*file, offset, pattern(3000))));
    EXPECT_EQ(size(), 9000U);
    backend.restart(FakeBackend::server_numbered(1));
    EXPECT_TRUE(succeeded(run(file->sync())));
    EXPECT_EQ(server.stable, pattern(3000) + pattern(3000) + pattern(3000));
    EXPECT_EQ(environment.tracer.counters().rewritten_bytes.get(), 3000U);
}

TEST_F(StripedFiles, ARestartOfAnyServerAtAnyPointLosesNothing) {
    for (int call = 1; call <= 12; ++call) {
        const auto writer = open(O_RDWR | O_TRUNC | (call % 2 == 0 ? O_SYNC : 0));
        backend.before_call = [this, call, left = call]() mutable {
            if (--left == 0) backend.restart(FakeBackend::server_numbered(static_cast<uint64_t>(call % 3)));
        };
        EXPECT_TRUE(succeeded(write(*writer, 0, pattern(20'000))));
        EXPECT_TRUE(succeeded(run(writer->sync())));
        EXPECT_TRUE(server.stable == pattern(20'000)) << "restart before call " << call;
    }
}

class AnsweredWrites : public Files {
protected:
    AnsweredWrites() : Files(false) {}
};

TEST_F(AnsweredWrites, EndOnceTheServerHasThemAndOutliveItsRestart) {
    backend.delay = [] { return 2U; };
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(10'000))));
    EXPECT_EQ(server.data, pattern(10'000));
    EXPECT_EQ(backend.commits, 0);
    backend.restart();
    EXPECT_TRUE(succeeded(run(file->sync())));
    EXPECT_EQ(server.stable, pattern(10'000));
}

TEST_F(AnsweredWrites, FailByThemselves) {
    backend.write_errno = ENOSPC;
    EXPECT_TRUE(failed(write(*file, 0, pattern(10'000)), ENOSPC));
    backend.write_errno = 0;
    EXPECT_EQ(size(), 0U);
    EXPECT_TRUE(succeeded(write(*file, 0, pattern(10))));
    EXPECT_TRUE(succeeded(run(file->close())));
    EXPECT_EQ(server.stable, pattern(10));
}

TEST_F(AnsweredWrites, ThatFailNeverHideTheLossOfWhatTheyWereToReplace) {
    for (const bool restarts : {false, true}) {
        ASSERT_TRUE(succeeded(write(*file, 0, pattern(100))));
        backend.write_errno = ENOSPC;
        EXPECT_TRUE(failed(write(*file, 0, pattern(100, 2)), ENOSPC));
        backend.write_errno = 0;
        if (restarts) backend.restart();
        EXPECT_EQ(run(file->sync()).has_value(), !restarts);
        EXPECT_EQ(server.stable, pattern(100));
    }
}

TEST_F(Files, AWriterWaitsAtTheDirtyCap) {
    backend.delay = [] { return 3U; };
    Blob data = pattern(10 * dirty_cap);
    const auto written = launch(file->write(0, slice_of(data)));
    settle();
    EXPECT_TRUE(is_pending(*written));
    size_t most_held = 0;
    run_server_until([&] {
        most_held = std::max(most_held, files.write_backs.bytes_held());
        return !is_pending(*written);
    });
    EXPECT_EQ(most_held, dirty_cap);
    EXPECT_TRUE(succeeded(run(file->close())));
    EXPECT_TRUE(server.stable == data);
}

TEST_F(Files, AnIdleFileGivesUpTheCapToABusyOne) {
    const FileHandle other = backend.add(backend.root().handle, "other", FileType::regular);
    const auto busy = value_of(run(vfs::open(*files.inode_for({other, {}}), nullptr, O_WRONLY)));
    backend.transfer_limits.max_write = 1 << 20;
    ASSERT_TRUE(succeeded(write(*file, 0, pattern(10))));
    EXPECT_TRUE(succeeded(write(*busy, 0, pattern(4 * dirty_cap))));
    EXPECT_EQ(server.stable, pattern(10));
}

TEST_F(Files, ReadsAndSizesSeeBufferedDataAndTheHoleBeforeIt) {
    ASSERT_TRUE(succeeded(write(*file, 9000, pattern(10))));
    EXPECT_EQ(open(O_RDONLY)->inode().attributes().size, 9010U);
    EXPECT_EQ(read(100, 50), Blob(50));
    ASSERT_TRUE(succeeded(write(*file, 9010, pattern(10, 2))));
    EXPECT_EQ(size(), 9020U);
    backend.restart();
    EXPECT_EQ(read(9000, 100), pattern(10) + pattern(10, 2));
}

TEST_F(Files, MisuseFailsAsItWouldLocally) {
    Blob data(1);
    EXPECT_TRUE(failed(write(*open(O_RDONLY), 0, data), EBADF));
    EXPECT_TRUE(failed(run(open(O_WRONLY)->read(0, slice_of(data))), EBADF));
    EXPECT_TRUE(failed(write(*file, INT64_MAX, data), EFBIG));
    EXPECT_TRUE(failed(run(file->read(UINT64_MAX, slice_of(data))), EINVAL));
    vfs::Superblock read_only(environment, backend, Options{.read_only = true});
    EXPECT_TRUE(
        failed(run(vfs::open(*read_only.inode_for({handle, {}}), nullptr, O_RDONLY | O_TRUNC)), EROFS));
}

// The parameter is a seed.
class FilesAgainstAModel : public Files, public testing::WithParamInterface<uint32_t> {
protected:
    FilesAgainstAModel() : Files(GetParam() % 4 < 2) {}

    uint32_t below(uint32_t limit) { return static_cast<uint32_t>(random_() % limit); }

    void write_somewhere(vfs::OpenFile& to, uint32_t offset, uint32_t count, bool from_pool) {
        const Blob data = pattern(count, below(UINT32_MAX));
        model.resize(std::max<size_t>(model.size(), offset + count));
        std::ranges::copy(data, model.begin() + offset);
        if (!from_pool) {
            ASSERT_TRUE(succeeded(write(to, offset, data)));
            return;
        }
        io::Buffer buffer = value_of(environment.buffers.acquire(count));
        const io::Payload source = buffer.first(count);
        source.copy_from(data);
        ASSERT_TRUE(succeeded(run(to.write(offset, source, std::move(buffer)))));
    }

    Blob model;

private:
    std::mt19937 random_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Seed, FilesAgainstAModel, testing::Range(0U, 12U));

TEST_P(FilesAgainstAModel, RandomOperationsWithRestartsAndReorderingAgree) {
    const auto second = open(O_WRONLY);
    const auto synchronous = open(O_WRONLY | O_SYNC);
    backend.delay = [&] { return below(2) * below(8); };
    backend.before_call = [&] {
        if (below(150) == 0) backend.restart();
    };
    backend.most_per_call = GetParam() % 2 == 0 ? SIZE_MAX : 3000;
    uint32_t end = 0;
    for (int step = 0; step < 600 && !HasFailure(); ++step) {
        SCOPED_TRACE(step);
        const uint32_t offset = below(2) == 0 ? end % 50'000 : below(50'000);
        const uint32_t count = 1 + below(below(2) == 0 ? 300 : 10'000);
        end = offset + count;
        switch (below(20)) {
        case 0:
        case 1: EXPECT_TRUE(read(offset, count) == part(model, offset, count)); break;
        case 2: EXPECT_EQ(size(), model.size()); break;
        case 3:
            truncate(offset);
            model.resize(offset);
            break;
        case 4:
            EXPECT_TRUE(succeeded(run(file->sync())));
            EXPECT_TRUE(server.stable == model);
            break;
        case 5: advance(3s); break;
        case 6: write_somewhere(*synchronous, offset, count, false); break;
        default: write_somewhere(below(4) == 0 ? *second : *file, offset, count, below(4) == 0);
        }
        EXPECT_LE(files.write_backs.bytes_held(), dirty_cap);
    }
    EXPECT_TRUE(succeeded(run(file->close())));
    EXPECT_TRUE(server.stable == model);
}

} // namespace
} // namespace nfsrdma::test
