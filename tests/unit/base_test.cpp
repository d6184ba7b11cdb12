// The text formats of lib/base: a mount's record, the mount table, and messages.
#include <gtest/gtest.h>

#include <sstream>

#include "lib/base/mount_record.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma::test {
namespace {

TEST(MountRecord, KeepsAnyTextAndRefusesOtherVersions) {
    const base::Fields fields{{{"source", "a b\n%0a\xff"}, {"address", "1"}, {"address", "2"}}};
    EXPECT_EQ(base::Fields::decode(fields.encode()).value_or(base::Fields()).values, fields.values);
    EXPECT_FALSE(base::Fields::decode("nfsrdma-mount 2\nsource a\n"));
    EXPECT_FALSE(base::Fields::decode("nfsrdma-mount 1\nsource cut sh"));
}

TEST(MountInfo, ReadsEscapesEmptySourcesAndContexts) {
    const auto mounts =
        base::read_mountinfo(std::istringstream("9 1 0:52 / /a\\040b rw,nodev shared:3 master:1 - fuse.x  "
                                                "ro,context=\"t:c1,c2\",user_id=7\nshort line\n"));
    ASSERT_EQ(mounts.size(), 1U);
    EXPECT_EQ(std::tuple(mounts[0].device, mounts[0].point, mounts[0].type, mounts[0].source),
              std::tuple(makedev(0, 52), "/a b", "fuse.x", ""));
    EXPECT_EQ(mounts[0].option("context"), "t:c1,c2");
    EXPECT_TRUE(mounts[0].has("ro") && mounts[0].has("nodev") && !mounts[0].has("user"));
}

TEST(Text, AMessageCannotDriveATerminal) {
    EXPECT_EQ(text::one_line("a\n\x1b[2J\x7fé"), "a\\x0a\\x1b[2J\\x7fé");
    // A C1 control, a line separator, an overlong form, a surrogate, and a character that is cut short.
    EXPECT_EQ(text::one_line("\u009b \u2028 \xc0\xaf \xed\xa0\x80 \U0001f600 \xe2\x82"),
              "\\xc2\\x9b \\xe2\\x80\\xa8 \\xc0\\xaf \\xed\\xa0\\x80 \U0001f600 \\xe2\\x82");
    EXPECT_EQ(text::one_line("\\x0a"), "\\x0a");
}

} // namespace
} // namespace nfsrdma::test
