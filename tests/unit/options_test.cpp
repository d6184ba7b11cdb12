// Sources and options as people type them, and what they are told when that fails.
#include "lib/config/options.hpp"

#include <gmock/gmock.h>
#include <sys/mount.h>

#include "lib/config/settings.hpp"
#include "tests/unit/options_support.hpp"

namespace nfsrdma::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Pair = std::pair<const char*, const char*>;

TEST(Options, ListAddressesAsPeopleTypeThem) {
    for (const char* list : {"remoteports=192.0.2.255-192.0.3.1", "RemotePorts = 192.0.2.255 - 192.0.3.1 ",
                             "remoteports=192.0.2.255~192.0.3.0-192.0.3.1~192.0.3.0~",
                             "remoteports=dns,remoteports=\"192.0.2.255, 192.0.3.0, 192.0.3.1\""}) {
        const Options options = with(list);
        std::string hosts;
        for (const io::Address& address : options.remote_addresses) hosts += address.host() + " ";
        EXPECT_EQ(hosts, "192.0.2.255 192.0.3.0 192.0.3.1 ") << list;
        EXPECT_FALSE(options.uses_every_address);
    }
    EXPECT_EQ(with("localports=[2001:db8::ff]-2001:db8::101").local_addresses.size(), 3U);
    EXPECT_TRUE(with("remoteports=DNS").uses_every_address);
    EXPECT_EQ(with("nconnect=16").connections, 16U);
    EXPECT_EQ(with("policy=RoundRobin").retry.path_policy, rpc::PathPolicy::round_robin);
    EXPECT_FALSE(with("max_reconnect_attempts=3,max_reconnect_attempts=-1").retry.max_reconnect_attempts);
}

TEST(Options, RefuseListsThatCannotBeMeant) {
    for (const auto& [list, cause] :
         std::initializer_list<Pair>{{"remoteports=192.0.2.1-8", "is not an IP address"},
                                     {"remoteports=192.0.2.9-192.0.2.1", "must rise"},
                                     {"remoteports=192.0.2.1-::1", "must rise"},
                                     {"localports=eth0", "is not an IP address"},
                                     {"localports=", "name an address"},
                                     {"nconnect=33", "32"},
                                     {"threads=0", "16"},
                                     {"threads=3,nconnect=11", "threads times nconnect"},
                                     {"policy=fast", "use inflight"}}) {
        EXPECT_TRUE(failed(parse_options("server:/", list), EINVAL, cause)) << list;
    }
}

TEST(Source, EverySpellingNamesTheSameExport) {
    for (const char* source :
         {"server:/a/b", "server:/a/b/", "server://a//b//", "server:/a/./b/.", "  server:/a/b\r\n",
          "\"server:/a/b\"", "'server:/a/b'", "\ufeffserver:/a/b\u00a0", "nfs://server/a/b",
          "NFS://server/a/b/", "nfs://server//a/b", "nfs://server:/a/b", "nfs://server/a/b?",
          "nfs://server/%61/%62"}) {
        SCOPED_TRACE(source);
        const Options options = value_of(parse_options(source, ""));
        EXPECT_EQ(options.source(), "server:/a/b");
        EXPECT_EQ(options.port, 0);
    }
}

TEST(Source, TakesAddressesRootsAndOddNames) {
    for (const auto& [typed, meant] :
         std::initializer_list<Pair>{{"server:", "server:/"},
                                     {"server:/", "server:/"},
                                     {"nfs://server", "server:/"},
                                     {"nfs://server?ro", "server:/"},
                                     {"nfs://server:2049", "server:/"},
                                     {"192.0.2.1:/x", "192.0.2.1:/x"},
                                     {"[2001:db8::1]:/x", "[2001:db8::1]:/x"},
                                     {"nfs://[2001:db8::1]:20049/x", "[2001:db8::1]:/x"},
                                     {"[fe80::1%eth0]:/x", "[fe80::1%eth0]:/x"},
                                     {"nfs://[fe80::1%25eth0]/x", "[fe80::1%eth0]:/x"},
                                     {"server:/My Files/a:b", "server:/My Files/a:b"},
                                     {"server:/a ", "server:/a "},
                                     {"server:/a\u00a0", "server:/a\u00a0"},
                                     {"server:/a \r\n", "server:/a "},
                                     {"'server:/a '\n", "server:/a "},
                                     {" server:/a ", "server:/a"},
                                     {"server: ", "server:/"},
                                     {"nfs://server/a ", "server:/a"},
                                     {"nfs://server/a%20", "server:/a "},
                                     {"server:/100%25?", "server:/100%25?"},
                                     {"nfs://server/My%20Files+%3f%C3%A9", "server:/My Files+?é"},
                                     {"nfs://server/100%2525", "server:/100%25"},
                                     {"nfs:/export", "nfs:/export"}}) {
        SCOPED_TRACE(typed);
        EXPECT_EQ(value_of(parse_options(typed, "")).source(), meant);
    }
    EXPECT_EQ(value_of(parse_options("[::1]:/x", "")).host, "::1");
}

TEST(Source, ErrorsQuoteItAndSayWhatToWrite) {
    for (const auto& [typed, advice] :
         std::initializer_list<Pair>{{"", "server:/export"},
                                     {"server", "server:/export"},
                                     {"server/export", "server:/export"},
                                     {"/export", "the server is missing"},
                                     {":/export", "the server is missing"},
                                     {"nfs:///export", "the server is missing"},
                                     {"server:export", "starts with /"},
                                     {"server:2049/export", "port="},
                                     {"server:2049:/export", "port="},
                                     {"192.0.2.1:2049:/export", "port="},
                                     {"2001:db8::1:/export", "brackets"},
                                     {"::1:/export", "brackets"},
                                     {"nfs://2001:db8::1/export", "brackets"},
                                     {"[2001:db8::1:/export", "] after"},
                                     {"nfs://[::1]x/export", "a / must follow"},
                                     {"me@server:/export", "uid"},
                                     {"smb://server/export", "nfs://"},
                                     {"nfs://server/100%", "%25"},
                                     {"nfs://server/%4", "%25"},
                                     {"nfs://server/%zz", "%25"},
                                     {"nfs://server/%-1", "%25"},
                                     {"nfs://server/a%00b", "cannot hold %00"}}) {
        const auto parsed = parse_options(typed, "");
        EXPECT_TRUE(failed(parsed, EINVAL, advice));
        EXPECT_TRUE(failed(parsed, EINVAL, "bad source '" + std::string(typed) + "'"));
    }
}

TEST(Source, AUrlCarriesOptionsThatTheListOverrides) {
    const Options options =
        value_of(parse_options("nfs://server:7/x?proto=tcp&&rsize=64%4b;uid=5,gid=6", "gid=8"));
    EXPECT_EQ(options.port, 7);
    EXPECT_EQ(options.protocol, Protocol::tcp);
    EXPECT_EQ(options.rsize, 65536U);
    EXPECT_EQ(options.uid, 5U);
    EXPECT_EQ(options.gid, 8U);
    EXPECT_TRUE(failed(parse_options("nfs://server:65536/x", ""), EINVAL, "0 to 65535"));
}

TEST(Options, DefaultToAHardRdmaMountWithCrc) {
    const Options options = with("");
    EXPECT_EQ(options.protocol, Protocol::rdma);
    EXPECT_EQ(options.effective_port(), 20049);
    EXPECT_TRUE(options.crc);
    EXPECT_FALSE(options.retry.soft_error);
    EXPECT_EQ(with("tcp,port=0").effective_port(), 2049);
    EXPECT_EQ(with("port=7,tcp").effective_port(), 7);
}

TEST(Options, EverySpellingOfAListMeansTheSame) {
    for (const char* list :
         {"proto=tcp,rsize=65536,ro", "PROTO=TCP,RSize=64K,RO", " proto = tcp ,\trsize = 64 KiB , ro ",
          ",,proto=tcp,,rsize=64kb,ro,", "proto=tcp\r\nrsize=64k\r\nro\r\n", "\"proto=tcp,rsize=64k,ro\"",
          "proto=\"tcp\",rsize='64k',ro", "\"proto=tcp\",\"rsize=64k\",\"ro\"",
          "\ufefftcp,\u00a0rsize=065536,ro", "rdma,rw,rsize=1M,tcp,tcp,rsize=64k,ro",
          "defaults,_netdev,x-systemd.automount,comment=\"a,b\",tcp,rsize=64k,ro,vers=3"}) {
        SCOPED_TRACE(list);
        const Options options = with(list);
        EXPECT_EQ(options.protocol, Protocol::tcp);
        EXPECT_EQ(options.rsize, 65536U);
        EXPECT_TRUE(options.read_only);
        EXPECT_THAT(options.warnings, ElementsAre());
    }
}

TEST(Options, TransferSizesAreRoundedAndClamped) {
    for (const char* most : {"1M", "1m", "1MB", "1 MiB", "1024k", "1048576", "1048576B", "0", "16M", "1G"})
        EXPECT_EQ(with(std::string("wsize=4k,wsize=") + most).wsize, 1048576U) << most;
    EXPECT_EQ(with("rsize=1").rsize, 1024U);
    EXPECT_EQ(with("rsize=9000").rsize, 8192U);
    EXPECT_EQ(with("inline=5000").rdma.inline_size, 4096U);
    EXPECT_EQ(with("maxdirty=8G").max_dirty, size_t{8} << 30);
}

TEST(Options, ASwitchTakesAPrefixOrAValue) {
    for (const char* off : {"nocrc", "crc=0", "crc=OFF", "crc=no", "crc=False", "nocrc=1", "crc,nocrc"})
        EXPECT_FALSE(with(off).crc) << off;
    for (const char* on : {"nocrc,crc", "nocrc,crc=1", "nocrc,crc=Yes", "nocrc,nocrc=0"})
        EXPECT_TRUE(with(on).crc) << on;
}

TEST(Options, ReachTheirFields) {
    const Options options = with(
        "proto=rdma6,provider=iWARP,credits=7,keys=9,noremoteinv,resvport,softerr,timeo=15,"
        "retrans=0,sec=none,sync,mounthost=Other,mountport=635,mountproto=udp");
    EXPECT_EQ(options.address_family, AF_INET6);
    EXPECT_EQ(options.provider, ProviderName::iwarp);
    EXPECT_EQ(options.rdma.credits, 7U);
    EXPECT_EQ(options.rdma.keys, 9U);
    EXPECT_FALSE(options.rdma.remote_invalidation);
    EXPECT_EQ(options.reserved_port, rpc::ReservedPort::required);
    EXPECT_EQ(options.retry.soft_error, ETIMEDOUT);
    EXPECT_EQ(options.retry.timeout, 1500ms);
    EXPECT_EQ(options.retry.retransmissions, 0U);
    EXPECT_TRUE(options.is_anonymous());
    EXPECT_TRUE(options.synchronous);
    EXPECT_EQ(options.mount_host, "Other");
    EXPECT_EQ(options.mount_port, 635);
    EXPECT_TRUE(options.mount_over_udp);
    EXPECT_EQ(with("hard,soft").retry.soft_error, EIO);
    EXPECT_FALSE(with("soft,hard").retry.soft_error);
}

TEST(Options, ErrorsQuoteTheOptionAndSayWhatToWrite) {
    for (const auto& [typed, advice] :
         std::initializer_list<Pair>{{"port", "0 to 65535"},
                                     {"port=", "0 to 65535"},
                                     {"port=-1", "0 to 65535"},
                                     {"port=0x50", "0 to 65535"},
                                     {"port=20049 ro", "0 to 65535"},
                                     {"credits=0", "from 1 to"},
                                     {"timeo=1.5", "whole number"},
                                     {"uid=4294967296", "whole number"},
                                     {"uid=99999999999999999999999", "whole number"},
                                     {"rsize=1.5M", "64K"},
                                     {"rsize=64x", "64K"},
                                     {"rsize=K", "64K"},
                                     {"maxdirty=17179869185G", "64K"},
                                     {"inline=512", "from 1K"},
                                     {"proto=udp", "use rdma or"},
                                     {"ro=0", "no value"},
                                     {"crc=maybe", "value"},
                                     {"mounthost=", "name a host"},
                                     {"sec=krb4", "use sys, krb5"},
                                     {"xprtsec=ssl", "use none or tls"},
                                     {"vers=2", "use vers=4.2"}}) {
        const auto parsed = parse_options("server:/export", typed);
        EXPECT_TRUE(failed(parsed, EINVAL, advice));
        EXPECT_TRUE(failed(parsed, EINVAL, "bad option '" + std::string(typed) + "'"));
    }
}

TEST(Options, VersAndMinorversionChooseWhatIsTried) {
    using enum Version;
    EXPECT_THAT(with("").versions, ElementsAre(v4_2, v4_1, v4_0, v3));
    EXPECT_THAT(with("vers=4").versions, ElementsAre(v4_2, v4_1, v4_0));
    for (const char* list : {"vers=4.0", "nfsvers=4,minorversion=0"})
        EXPECT_THAT(with(list).versions, ElementsAre(v4_0)) << list;
    for (const char* list : {"vers=4.1", "nfsvers=4.1", "minorversion=1", "vers=4,minorversion=1",
                             "minorversion=1,vers=4", "minorversion=2,vers=4.1", "vers=3,vers=4.1"}) {
        EXPECT_THAT(with(list).versions, ElementsAre(v4_1)) << list;
    }
    EXPECT_THAT(with("vers=4,minorversion=2").versions, ElementsAre(v4_2));
    EXPECT_THAT(with("minorversion=1,vers=3").versions, ElementsAre(v3));
    for (const char* list : {"vers=4.3", "minorversion=3"})
        EXPECT_TRUE(failed(parse_options("s:/", list), EINVAL, "not supported")) << list;
    EXPECT_TRUE(failed(parse_options("s:/", "vers=3,minorversion=1"), EINVAL, "goes with vers=4"));
}

TEST(Options, AnUnclosedQuoteCannotSwallowWhatFollows) {
    EXPECT_TRUE(failed(parse_options("server:/export", "comment=\"backup,ro"), EINVAL, "quote"));
}

TEST(Options, AnUnknownNameGetsASuggestionOnlyIfOneIsClose) {
    EXPECT_TRUE(
        failed(parse_options("s:/", "rszie=4k"), EINVAL, "unknown option 'rszie'; did you mean rsize?"));
    EXPECT_TRUE(failed(parse_options("s:/", "provder=verbs"), EINVAL, "did you mean provider?"));
    EXPECT_TRUE(failed(parse_options("s:/", "tls"), EINVAL, "write xprtsec=tls"));
    EXPECT_TRUE(failed(parse_options("s:/", "sec=krb5p,krb5i"), EINVAL, "join several by colons"));
    EXPECT_TRUE(failed(parse_options("s:/", "qqqqqqqqqq"), EINVAL, "see nfsrdma-options(5)"));
    EXPECT_TRUE(failed(parse_options("s:/", std::string(10'000, 'q')), EINVAL, "unknown option"));
}

TEST(Options, AWrongSeparatorIsNamed) {
    for (const char* list : {"vers=3 tcp", "vers=3;tcp"})
        EXPECT_TRUE(failed(parse_options("s:/", list), EINVAL, "between commas")) << list;
    EXPECT_TRUE(failed(parse_options("s:/", "remoteports=192.0.2.1,192.0.2.2"), EINVAL, "joined by ~"));
}

TEST(Options, TheKernelsOtherSpellingsWork) {
    EXPECT_THAT(with("v3").versions, ElementsAre(Version::v3));
    EXPECT_THAT(with("v4.1").versions, ElementsAre(Version::v4_1));
    EXPECT_TRUE(failed(parse_options("s:/", "v2"), EINVAL, "not supported"));
    EXPECT_THAT(with("v4.0").versions, ElementsAre(Version::v4_0));
    EXPECT_TRUE(with("rdirplus=force").mount.always_readdirplus);
    for (const char* list : {"rdirplus=none", "rdirplus=0", "nordirplus"})
        EXPECT_FALSE(with(list).mount.readdirplus) << list;
    EXPECT_TRUE(with("nosoftreval,nomigration,notrunkdiscovery").warnings.empty());
    EXPECT_THAT(with("write=eager").warnings, ElementsAre(HasSubstr("no effect")));
}

TEST(Options, AVersionAsANameTakesNoValue) {
    EXPECT_THAT(with("v4.1").versions, ElementsAre(Version::v4_1));
    EXPECT_TRUE(failed(parse_options("s:/", "v3=4.1"), EINVAL, "takes no value"));
    EXPECT_TRUE(failed(parse_options("s:/", "v2"), EINVAL, "not supported"));
    EXPECT_THAT(with("v4.0").versions, ElementsAre(Version::v4_0));
}

TEST(Options, FlavoursAreAListHoweverItIsTyped) {
    for (const char* typed : {"sec=krb5p:sys", "SEC = KRB5P : Sys", "sec=\"krb5p:sys\"",
                              "sec=krb5p::sys:krb5p:", "sec=none,sec=krb5p:sys"})
        EXPECT_EQ(rpc::names_of(with(typed).flavors), "krb5p:sys") << typed;
    EXPECT_TRUE(with("").flavors.empty());
    for (const char* typed : {"sec=", "sec=:", "sec", "sec=krb5 krb5i"})
        EXPECT_TRUE(failed(parse_options("s:/", typed), EINVAL, "between colons")) << typed;
}

TEST(Options, NoWayOfSayingWhoCallsIsIgnored) {
    EXPECT_EQ(rpc::names_of(with("uid=1").flavors), "sys");
    EXPECT_EQ(rpc::names_of(with("keytab=/a").flavors), "krb5p:krb5i:krb5");
    EXPECT_TRUE(failed(parse_options("s:/", "sec=sys:krb5,gid=54321"), EINVAL, "a ticket says who calls"));
    EXPECT_TRUE(failed(parse_options("s:/", "sec=sys,principal=a"), EINVAL, "go with sec=krb5"));
    EXPECT_EQ(with("ccache=KEYRING:persistent:1").kerberos.ticket_cache, "KEYRING:persistent:1");
    EXPECT_THAT(with("keytab=dir/a:b").kerberos.keytab, testing::MatchesRegex("/.*dir/a:b"));
}

TEST(Options, TlsMeansTcpAndNoneOfItsOptionsIsIgnored) {
    EXPECT_EQ(with("xprtsec=tls").protocol, Protocol::tcp);
    EXPECT_TRUE(failed(parse_options("s:/", "xprtsec=tls,rdma"), EINVAL, "krb5p"));
    EXPECT_TRUE(failed(parse_options("s:/", "xprtsec=mtls"), EINVAL, "tls_cert"));
    EXPECT_TRUE(failed(parse_options("s:/", "xprtsec=tls,tls_cert=a"), EINVAL, "xprtsec=mtls"));
    EXPECT_TRUE(failed(parse_options("s:/", "tls_ca=a"), EINVAL, "xprtsec=tls"));
}

TEST(Options, SloppyForgivesUnknownNamesButNeverSecurity) {
    EXPECT_THAT(with("frobnicate,Sloppy").warnings, ElementsAre(HasSubstr("frobnicate")));
    EXPECT_THAT(value_of(parse_options("s:/", "frobnicate", true)).warnings,
                ElementsAre(HasSubstr("frobnicate")));
    EXPECT_TRUE(failed(parse_options("s:/", "sloppy,sec=spkm3"), EINVAL, "use sys"));
    EXPECT_THAT(with("fsc").warnings, ElementsAre(HasSubstr("no effect")));
}

TEST(Options, TheLastWordOnAGenericFlagWins) {
    const MountOptions mount =
        with("exec,noexec,nosuid,suid,nosymfollow,dirsync,silent,loud,iversion,nomand").mount;
    EXPECT_EQ(mount.flags_on, uint64_t{MS_NOEXEC | MS_NOSYMFOLLOW | MS_DIRSYNC});
    EXPECT_EQ(mount.flags_off, uint64_t{MS_NOSUID | MS_SILENT});
    EXPECT_THAT(with("mand").warnings, ElementsAre(HasSubstr("no effect")));
}

TEST(Options, AContextKeepsItsCommasAndItsCase) {
    const Options options = with("context=\"u:r:Type_t:s0:c1,c2\",ro,rootcontext=u:r:t:s0");
    EXPECT_EQ(options.mount.labels.at("context"), "u:r:Type_t:s0:c1,c2");
    EXPECT_EQ(options.mount.labels.at("rootcontext"), "u:r:t:s0");
    EXPECT_TRUE(options.read_only);
    for (const char* list : {"sloppy,context", "fscontext=\"\"", "defcontext=a\",suid,b=\"c"})
        EXPECT_TRUE(failed(parse_options("s:/", list), EINVAL, "SELinux context")) << list;
}

TEST(Options, OnlyARemountTakesWhatTheMountTableAdds) {
    EXPECT_TRUE(asks_for_remount("ro, Remount"));
    EXPECT_FALSE(asks_for_remount("comment=\"a,remount,b\""));
    EXPECT_TRUE(failed(parse_options("s:/", "remount"), EINVAL, "leave it out"));
    EXPECT_TRUE(failed(parse_options("s:/", "default_permissions"), EINVAL, "unknown option"));
    EXPECT_TRUE(value_of(parse_remount_options({}, "s:/", "ro,user_id=0,seclabel,remount", false)).read_only);
}

} // namespace
} // namespace nfsrdma::test
