// What a mount lists as its settings, and which of them a remount may repeat.
#include "lib/config/settings.hpp"

#include <gmock/gmock.h>

#include "lib/base/mountinfo.hpp"
#include "tests/unit/options_support.hpp"

namespace nfsrdma::test {
namespace {

Result<void> remount(const std::string& asked, const std::string& negotiated, const std::string& list) {
    const Options first = with(list_settings(with(asked)));
    TRY_ASSIGN(const Options wanted, parse_remount_options(first, "server:/export/", list, false));
    return check_settings_kept(wanted, first, with(list_settings(with(asked + "," + negotiated))));
}

TEST(Settings, EachIsListedAndCannotBeChanged) {
    for (const std::string option : {"vers=4.1",
                                     "rsize=4096",
                                     "wsize=4096",
                                     "soft",
                                     "softerr",
                                     "timeo=7",
                                     "retrans=9",
                                     "nobackchannel",
                                     "domain=\"a,b\"",
                                     "mounthost=h",
                                     "mountport=1",
                                     "mountproto=udp",
                                     "nlmport=1",
                                     "proto=tcp",
                                     "proto=rdma6",
                                     "port=1",
                                     "provider=verbs",
                                     "nocrc",
                                     "noremoteinv",
                                     "credits=1",
                                     "keys=2",
                                     "inline=1024",
                                     "busypoll=0",
                                     "threads=2",
                                     "io_uring",
                                     "resvport",
                                     "noresvport",
                                     "nconnect=2",
                                     "remoteports=dns",
                                     "remoteports=192.0.2.1~2001:db8::1",
                                     "localports=192.0.2.1",
                                     "policy=latency",
                                     "writefailover",
                                     "max_reconnect_attempts=1",
                                     "sec=none",
                                     "sec=krb5p:sys",
                                     "keytab=/a",
                                     "ccache=KCM:1",
                                     "principal=a@B",
                                     "spn=nfs/a",
                                     "nosillyrename",
                                     "uid=1",
                                     "gid=1",
                                     "allow_other",
                                     "noallow_other",
                                     "auto_unmount",
                                     "maxcrashes=1",
                                     "context=\"a,b\"",
                                     "fscontext=a",
                                     "defcontext=a",
                                     "rootcontext=a",
                                     "noac",
                                     "acregmin=1",
                                     "acregmax=9",
                                     "acdirmin=1",
                                     "acdirmax=99",
                                     "nocto",
                                     "lookupcache=none",
                                     "nordirplus",
                                     "forcerdirplus",
                                     "nogather",
                                     "maxdirty=65536",
                                     "nolock",
                                     "local_lock=flock"}) {
        SCOPED_TRACE(option);
        EXPECT_THAT(base::split_options(list_settings(with(option))), testing::Contains(option));
        EXPECT_TRUE(failed(remount("", "", option), EINVAL, option));
        EXPECT_TRUE(succeeded(remount(option, "", option)));
        EXPECT_TRUE(succeeded(remount(option, "", "ro,noexec,sync,bg,retry=5")));
    }
    EXPECT_TRUE(failed(remount("tcp", "", "coalesce=1"), EINVAL, "change coalesce=500 to coalesce=1"));
    EXPECT_TRUE(failed(remount("auto_unmount", "", "noauto_unmount"), EINVAL, "drop auto_unmount"));
}

TEST(Settings, MayBeRepeatedAsTheyWereAskedForOrAgreed) {
    const std::string negotiated = "vers=4.1,provider=iwarp,rsize=64k";
    for (const char* list :
         {"", "vers=4", "vers=4.1", "provider=auto", "provider=iwarp", "rsize=1M", "rsize=65536"})
        EXPECT_TRUE(succeeded(remount("", negotiated, list))) << list;
    for (const char* list : {"vers=4.2", "vers=3", "provider=verbs", "rsize=4096"})
        EXPECT_TRUE(failed(remount("", negotiated, list), EINVAL, list));
    EXPECT_TRUE(failed(check_settings_kept(value_of(parse_options("server:/other", "")), with(""), with("")),
                       EINVAL, "not of server:/other"));
}

} // namespace
} // namespace nfsrdma::test
