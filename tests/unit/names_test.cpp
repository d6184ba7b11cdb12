// Resolving paths and listing directories.
#include <gmock/gmock.h>

#include "lib/proto/pathname.hpp"
#include "lib/vfs/directory.hpp"
#include "lib/vfs/superblock.hpp"
#include "tests/unit/fake_backend.hpp"

namespace nfsrdma::test {
namespace {

using testing::ElementsAre;

class Paths : public LoopTest {
protected:
    FileHandle link(const FileHandle& in, const std::string& name, const std::string& target) {
        return backend.add(in, name, FileType::symlink, target);
    }
    Result<Entry> find(const std::string& path, Follow follow = Follow::last_link) {
        return finish(resolve(mounted, {}, path, follow));
    }
    bool leads_to(const std::string& path, const FileHandle& handle, Follow follow = Follow::last_link) {
        return value_of(find(path, follow)).handle == handle;
    }

    FakeBackend backend{*loop};
    Root mounted{&backend, &backend.root(), "/export/top"};
    FileHandle root = backend.root().handle;
    FileHandle a = backend.add(root, "a", FileType::directory);
    FileHandle b = backend.add(a, "b", FileType::directory);
    FileHandle file = backend.add(b, "file", FileType::regular);
};

TEST_F(Paths, ARunOfNamesTakesOneWalk) {
    EXPECT_TRUE(leads_to("/a/b/file", file));
    EXPECT_EQ(backend.walks, 1);
}

TEST_F(Paths, DotsAndSlashesMeanWhatTheyDoLocallyAndStopAtTheRoot) {
    for (const char* path :
         {"a/b/file", "//a///b/./file", "a/b/../b/file", "/../../a/b/file", "a/../../a/b/file"})
        EXPECT_TRUE(leads_to(path, file)) << path;
    for (const char* path : {"/", ".", "..", "a/..", "a/b/../../../"})
        EXPECT_TRUE(leads_to(path, root)) << path;
}

TEST_F(Paths, LinksAreFollowedWithinTheRoot) {
    link(a, "relative", "b/file");
    link(b, "absolute", "/export/./top//a/relative");
    link(b, "climbing", "../../a/b/file");
    link(root, "deep", "a/b");
    for (const char* path : {"a/relative", "a/b/absolute", "a/b/climbing", "deep/file", "deep/../b/file"}) {
        EXPECT_TRUE(leads_to(path, file)) << path;
        EXPECT_EQ(value_of(finish(real_path(mounted, {}, path))), "/a/b/file") << path;
    }
}

TEST_F(Paths, ALinkThatLeadsOutFailsAndIsNamed) {
    for (const char* target :
         {"../a", "a/../../a", "..", "/a", "/", "/export", "/export/topper/a", "/export/top/../a"}) {
        link(root, "out", target);
        EXPECT_TRUE(failed(find("out"), EXDEV, std::string("'out' -> '") + target + "'")) << target;
        EXPECT_TRUE(failed(finish(destination_of_link(mounted, {}, "out")), EXDEV)) << target;
    }
    link(a, "top", "..");
    EXPECT_TRUE(failed(find("a/top/../a"), EXDEV));
}

TEST_F(Paths, TheDestinationOfALinkNeedNotExist) {
    link(root, "deep", "a/b");
    link(b, "dangling", "../new");
    EXPECT_EQ(value_of(finish(destination_of_link(mounted, {}, "deep/dangling"))), "/a/new");
}

TEST_F(Paths, ASourceDoesNotStopAtItsExport) {
    EXPECT_TRUE(failed(finish(resolve_source(mounted, {}, "/../a")), EXDEV));
}

TEST_F(Paths, ALastLinkIsKeptUnlessASlashFollowsIt) {
    const FileHandle deep = link(root, "deep", "a/b");
    EXPECT_TRUE(leads_to("deep", deep, Follow::not_last_link));
    EXPECT_TRUE(leads_to("deep/", b, Follow::not_last_link));
}

TEST_F(Paths, FortyLinksAreTheMost) {
    link(root, "1", "a");
    for (int i = 2; i <= 41; ++i) link(root, std::to_string(i), std::to_string(i - 1));
    link(root, "self", "self/self");
    EXPECT_TRUE(leads_to("40", a));
    EXPECT_TRUE(failed(find("41"), ELOOP));
    EXPECT_TRUE(failed(find("self"), ELOOP));
}

TEST_F(Paths, FailAsTheyWouldLocally) {
    link(root, "empty", "");
    for (const char* path : {"", "missing", "missing/..", "empty"})
        EXPECT_TRUE(failed(find(path), ENOENT)) << path;
    for (const char* path : {"a/b/file/", "a/b/file/..", "a/b/file/x"})
        EXPECT_TRUE(failed(find(path), ENOTDIR)) << path;
    EXPECT_TRUE(failed(find(std::string(255, 'n')), ENOENT));
    EXPECT_TRUE(failed(find(std::string(256, 'n')), ENAMETOOLONG));
    EXPECT_TRUE(failed(find(std::string(4096, '/')), ENAMETOOLONG));
    EXPECT_TRUE(failed(find(std::string("a\0b", 3)), EINVAL));
}

TEST_F(Paths, AParentIsFoundForANameThatNeedNotExist) {
    const auto parent_of = [&](const char* path) { return finish(resolve_parent(mounted, {}, path, EBUSY)); };
    const Parent parent = value_of(parent_of("a/b/new//"));
    EXPECT_TRUE(parent.directory.handle == b);
    EXPECT_EQ(parent.name, "new");
    EXPECT_TRUE(value_of(parent_of("new")).directory.handle == root);
    for (const char* path : {"/", "a/.", "a/../"}) EXPECT_TRUE(failed(parent_of(path), EBUSY)) << path;
    EXPECT_TRUE(failed(parent_of("a/b/file/new"), ENOTDIR));
}

class Listing : public LoopTest {
protected:
    using Names = std::vector<std::string>;

    static DirectoryPage page(const std::vector<std::pair<std::string, uint64_t>>& entries,
                              bool at_end = false) {
        DirectoryPage made{.at_end = at_end};
        for (const auto& [name, cookie] : entries) made.entries.push_back({.name = name, .cookie = cookie});
        return made;
    }
    // The page that the server gives for each cookie.
    void serve(const std::map<uint64_t, DirectoryPage>& pages) {
        backend.list = [this, pages](const DirectoryCursor& cursor) {
            cursors.push_back(cursor);
            return pages.at(cursor.cookie);
        };
    }
    // Takes at most `batch` entries at a time, and goes on from the last one's cookie.
    Result<Names> list(size_t batch = SIZE_MAX, uint64_t cookie = 0) {
        Names names;
        for (int round = 0; round < 200; ++round) {
            TRY_ASSIGN(const auto entries, finish(directory.entries_after(cookie, false)));
            if (entries.empty()) return names;
            for (const DirectoryEntry& entry : entries.first(std::min(batch, entries.size()))) {
                names.push_back(entry.name);
                cookie = entry.cookie;
            }
        }
        return Error(Layer::usage, EDEADLK, "the listing never ends");
    }

    FakeBackend backend{*loop};
    vfs::Superblock files{environment, backend, Options{}};
    vfs::Directory directory{files.root().ref(), nullptr};
    std::vector<DirectoryCursor> cursors;
};

TEST_F(Listing, LeavesOutDotsAndFetchesEachPageOnce) {
    DirectoryPage first = page({{".", 1}, {"a", 9}, {"b", 3}, {"..", 4}});
    first.verifier.fill(std::byte{7});
    serve({{0, first}, {4, page({{"c", 5}, {"d", 6}})}, {6, page({}, true)}});
    for (const size_t batch : {size_t{1}, SIZE_MAX}) {
        cursors.clear();
        EXPECT_THAT(value_of(list(batch)), ElementsAre("a", "b", "c", "d"));
        ASSERT_EQ(cursors.size(), 3U);
        EXPECT_EQ(cursors[0].verifier, Verifier{});
        EXPECT_EQ(cursors[1].verifier, first.verifier);
    }
}

TEST_F(Listing, GoesOnPastAPageOfDotsAndFromAnEarlierCookie) {
    serve({{0, page({{".", 1}, {"..", 2}})},
           {2, page({{"a", 3}})},
           {3, page({{"b", 4}})},
           {4, page({{"c", 5}}, true)}});
    EXPECT_THAT(value_of(list()), ElementsAre("a", "b", "c"));
    EXPECT_THAT(value_of(list(1, 3)), ElementsAre("b", "c"));
}

TEST_F(Listing, ACookieThatNeverAdvancesIsAnError) {
    serve({{0, page({{"a", 5}})}, {5, page({{"b", 5}})}});
    EXPECT_TRUE(failed(list(), ELOOP));
    serve({{0, page({{"a", 5}, {"b", 5}})}, {5, page({{"c", 5}, {"d", 5}})}});
    EXPECT_TRUE(failed(list(), ELOOP));
    serve({{0, page({})}});
    EXPECT_TRUE(failed(list(), EIO, "never gets anywhere"));
}

// Servers that use a hash of the name as its cookie have collisions.
TEST_F(Listing, EntriesThatShareACookieComeOnce) {
    serve({{0, page({{"a", 5}, {"b", 6}, {"c", 6}})}, {6, page({{"d", 7}, {"e", 7}}, true)}});
    EXPECT_THAT(value_of(list()), ElementsAre("a", "b", "c", "d", "e"));
}

TEST_F(Listing, ACookieThatMeansTheStartIsAnError) {
    serve({{0, page({{"a", 5}, {"b", 0}}, true)}});
    EXPECT_TRUE(failed(list(), ELOOP));
}

TEST_F(Listing, ACircleOfCookiesIsAnError) {
    backend.list = [](const DirectoryCursor& at) {
        return page({{"x", at.cookie == 20 ? 8 : at.cookie + 1}});
    };
    EXPECT_TRUE(failed(list(), ELOOP));
}

TEST_F(Listing, ANameThatCouldLeaveTheDirectoryIsAnError) {
    for (const std::string& name :
         {std::string("../x"), std::string(), std::string("a\0b", 3), std::string(256, 'n')}) {
        serve({{0, page({{name, 1}}, true)}});
        EXPECT_TRUE(failed(list(), EIO, "impossible name"));
    }
}

} // namespace
} // namespace nfsrdma::test
