#include "lib/config/options.hpp"

#include <fmt/format.h>
#include <sys/mount.h>

#include "lib/config/address_list.hpp"
#include "lib/config/option_rules.hpp"
#include "lib/config/security_rules.hpp"
#include "lib/config/source.hpp"
#include "lib/config/text.hpp"
#include "trace/layout.hpp"
#include "xprtrdma/private_data.hpp"

namespace nfsrdma {
namespace {

using namespace option_rules;

constexpr uint16_t rdma_port = 20049;
constexpr uint64_t a_year = uint64_t{365} * 24 * 3600;

void add_connection_rules(Rules& rules, Options& options) {
    const auto protocol = [&options](Protocol chosen, int family) {
        return [&options, chosen, family] {
            options.protocol = chosen;
            options.names_protocol = true;
            options.address_family = family;
        };
    };
    const auto provider = [&options](ProviderName name) {
        return [&options, name] { options.provider = name; };
    };
    rules.insert(rules.end(), {{"proto", choice({{"rdma", protocol(Protocol::rdma, AF_UNSPEC)},
                                                 {"rdma6", protocol(Protocol::rdma, AF_INET6)},
                                                 {"tcp", protocol(Protocol::tcp, AF_UNSPEC)},
                                                 {"tcp6", protocol(Protocol::tcp, AF_INET6)}})},
                               {"rdma", flag(protocol(Protocol::rdma, AF_UNSPEC))},
                               {"tcp", flag(protocol(Protocol::tcp, AF_UNSPEC))},
                               {"port", number(options.port, 0, UINT16_MAX)},
                               {"nfsport", number(options.port, 0, UINT16_MAX)},
                               {"provider", choice({{"auto", provider(ProviderName::automatic)},
                                                    {"verbs", provider(ProviderName::verbs)},
                                                    {"iwarp", provider(ProviderName::iwarp)}})},

                               {"credits", number(options.rdma.credits, 1, 4096)},
                               {"keys", number(options.rdma.keys, 2, 16384)}});
    rules.emplace_back("inline", parsed(text::parse_size, 1024, size_t{256} << 10, [&options](uint64_t size) {
                           options.rdma.inline_size = size - size % rdma::PrivateData::size_unit;
                           options.rdma.chooses_inline_size = false;
                       }));
    rules.emplace_back("busypoll", parsed(text::parse_number, 0, 100'000,
                                          [&options](uint64_t time) { options.busy_poll.emplace(time); }));
    rules.emplace_back("coalesce", number(options.coalescing, 0, 100'000));
    rules.emplace_back("threads", [&options](const Value& value) -> Result<void> {
        options.mount.chooses_threads = text::lowercase(value.value_or("")) == "auto";
        if (options.mount.chooses_threads) return {};
        return number(options.rdma.threads, 1, trace::max_threads)(value);
    });
    rules.emplace_back("tos", parsed(text::parse_number, 0, UINT8_MAX, [&options](uint64_t type) {
                           options.type_of_service = static_cast<uint8_t>(type);
                       }));
    add_switch(rules, "crc", options.crc);
    add_switch(rules, "windows", options.rdma.memory_windows);
    add_switch(rules, "remoteinv", options.rdma.remote_invalidation);
    add_switch(rules, "resvport", [&options](bool on) {
        options.reserved_port = on ? rpc::ReservedPort::required : rpc::ReservedPort::no;
    });
}

void add_path_rules(Rules& rules, Options& options) {
    rpc::RetryPolicy& retry = options.retry;
    const auto policy = [&retry](rpc::PathPolicy chosen) {
        return [&retry, chosen] { retry.path_policy = chosen; };
    };
    using enum rpc::PathPolicy;
    rules.emplace_back("policy", choice({{"inflight", policy(least_in_flight)},
                                         {"roundrobin", policy(round_robin)},
                                         {"latency", policy(lowest_latency)}},
                                        "use inflight, roundrobin or latency"));
    rules.emplace_back("nconnect", parsed(text::parse_number, 1, max_connections,
                                          [&options](uint64_t count) { options.connections = count; }));
    add_switch(rules, "writefailover", retry.writes_may_move);
    rules.emplace_back("localports", [&options](const Value& value) -> Result<void> {
        TRY_ASSIGN(options.local_addresses, parse_address_list(value.value_or("")));
        return {};
    });
    rules.emplace_back("remoteports", [&options](const Value& value) -> Result<void> {
        options.remote_addresses.clear();
        options.uses_every_address = text::lowercase(value.value_or("")) == "dns";
        if (options.uses_every_address) return {};
        TRY_ASSIGN(options.remote_addresses, parse_address_list(value.value_or("")));
        return {};
    });
    rules.emplace_back("max_reconnect_attempts", [&retry](const Value& value) -> Result<void> {
        retry.max_reconnect_attempts.reset();
        if (value == "-1") return {};
        const auto limit = text::parse_number(value.value_or(""), 0, INT32_MAX);
        if (!limit) return limit.error().with_remedy("-1 means no limit");
        retry.max_reconnect_attempts = static_cast<unsigned>(*limit);
        return {};
    });
}

void add_retry_rules(Rules& rules, rpc::RetryPolicy& retry) {
    rules.emplace_back("hard", flag([&retry] { retry.soft_error.reset(); }));
    rules.emplace_back("soft", flag([&retry] { retry.soft_error = EIO; }));
    rules.emplace_back("softerr", flag([&retry] { retry.soft_error = ETIMEDOUT; }));
    rules.emplace_back("retrans", number(retry.retransmissions, 0, 1000));
    rules.emplace_back("timeo", parsed(text::parse_number, 1, 1'000'000, [&retry](uint64_t tenths) {
                           retry.timeout = std::chrono::milliseconds(100 * tenths);
                       }));
}

void add_protocol_rules(Rules& rules, Options& options) {
    const auto udp = [&options](bool on) { return [&options, on] { options.mount_over_udp = on; }; };
    // As in the kernel's client, 0 means the most, and so does any size beyond it.
    const auto transfer_size = [](size_t& field) {
        return parsed(text::parse_size, 0, UINT32_MAX, [&field](uint64_t size) {
            field =
                size == 0 ? largest_transfer : std::clamp<size_t>(size - size % 1024, 1024, largest_transfer);
        });
    };
    rules.insert(
        rules.end(),
        {{"mountport", number(options.mount_port, 0, UINT16_MAX)},
         {"mountproto",
          choice({{"tcp", udp(false)}, {"tcp6", udp(false)}, {"udp", udp(true)}, {"udp6", udp(true)}})},
         {"rsize", transfer_size(options.rsize)},
         {"wsize", transfer_size(options.wsize)},
         {"ro", flag([&options] { options.read_only = true; })},
         {"rw", flag([&options] { options.read_only = false; })},
         {"sync", flag([&options] { options.synchronous = true; })},
         {"async", flag([&options] { options.synchronous = false; })},
         {"maxdirty", parsed(text::parse_size, size_t{64} << 10, size_t{64} << 30,
                             [&options](uint64_t size) { options.max_dirty = size; })}});
    rules.emplace_back("mounthost", any_text(options.mount_host, "name a host"));
    rules.emplace_back("nlmport", number(options.nlm_port, 0, UINT16_MAX));
    rules.emplace_back("domain", any_text(options.domain, "name a domain"));
    add_switch(rules, "gather", [&options](bool on) { options.gather = on; });
    add_switch(rules, "sillyrename", options.silly_rename);
    add_switch(rules, "backchannel", options.backchannel);
    add_switch(rules, "pnfs", options.pnfs);
    add_switch(rules, "acl", options.acl);
}

void add_version_rules(Rules& rules, Options& options, std::optional<Version>& minor) {
    const auto only = [&options, &minor](const std::vector<Version>& versions) {
        return [&options, &minor, versions] {
            options.versions = versions;
            if (versions.size() == 1) minor.reset();
        };
    };
    const Handler version = choice({{"3", only({Version::v3})},
                                    {"4", only({Version::v4_2, Version::v4_1, Version::v4_0})},
                                    {"4.0", only({Version::v4_0})},
                                    {"4.1", only({Version::v4_1})},
                                    {"4.2", only({Version::v4_2})}},
                                   "that version is not supported; use vers=4.2, 4.1, 4.0 or 3");
    for (const char* name : {"vers", "nfsvers", "version"}) rules.emplace_back(name, version);
    for (const char* name : {"v2", "v3", "v4", "v4.0", "v4.1", "v4.2"}) {
        rules.emplace_back(name, [version, name](const Value& value) {
            return value ? text::invalid("it takes no value") : version(name + 1);
        });
    }
    rules.emplace_back("minorversion", choice({{"0", [&minor] { minor = Version::v4_0; }},
                                               {"1", [&minor] { minor = Version::v4_1; }},
                                               {"2", [&minor] { minor = Version::v4_2; }}},
                                              "that version is not supported; use minorversion=0, 1 or 2"));
}

void add_cache_rules(Rules& rules, Options& options) {
    MountOptions& mount = options.mount;
    const auto set_lifetimes = [&mount](uint64_t limit) {
        const std::chrono::seconds seconds(limit);
        mount.file_attributes = mount.directory_attributes = {seconds, seconds};
    };
    const auto cache = [&mount](LookupCache names) {
        return [&mount, names] { mount.lookup_cache = names; };
    };
    rules.emplace_back("actimeo", parsed(text::parse_number, 0, a_year, set_lifetimes));
    rules.emplace_back("acregmin", number(mount.file_attributes.least, 0, a_year));
    rules.emplace_back("acregmax", number(mount.file_attributes.most, 0, a_year));
    rules.emplace_back("acdirmin", number(mount.directory_attributes.least, 0, a_year));
    rules.emplace_back("acdirmax", number(mount.directory_attributes.most, 0, a_year));
    rules.emplace_back("lookupcache", choice({{"all", cache(LookupCache::all)},
                                              {"positive", cache(LookupCache::positive)},
                                              {"pos", cache(LookupCache::positive)},
                                              {"none", cache(LookupCache::none)}}));
    rules.emplace_back("forcerdirplus",
                       flag([&mount] { mount.readdirplus = mount.always_readdirplus = true; }));
    add_switch(rules, "ac", mount.cache_attributes);
    add_switch(rules, "cto", mount.close_to_open);
    Rules plain;
    add_switch(plain, "rdirplus", mount.readdirplus);
    const auto listing = [&mount](bool plus) {
        return [&mount, plus] { mount.readdirplus = mount.always_readdirplus = plus; };
    };
    const Handler by_word = choice({{"force", listing(true)}, {"none", listing(false)}});
    rules.emplace_back("rdirplus", [by_word, as_switch = plain.front().second](const Value& value) {
        return as_switch(value) ? Result<void>() : by_word(value);
    });
    rules.push_back(plain.back());
}

void add_mount_rules(Rules& rules, MountOptions& mount) {
    const auto local = [&mount](bool flocks, bool ranges) {
        return [&mount, flocks, ranges] {
            mount.local_flocks = flocks;
            mount.local_range_locks = ranges;
        };
    };
    rules.emplace_back("local_lock", choice({{"none", local(false, false)},
                                             {"flock", local(true, false)},
                                             {"posix", local(false, true)},
                                             {"all", local(true, true)}}));
    rules.emplace_back("bg", flag([&mount] { mount.retry_in_background = true; }));
    rules.emplace_back("fg", flag([&mount] { mount.retry_in_background = false; }));
    rules.emplace_back("retry", parsed(text::parse_number, 0, a_year / 60, [&mount](uint64_t minutes) {
                           mount.retry_for = std::chrono::minutes(minutes);
                       }));
    add_switch(rules, "lock", mount.server_locks);
    add_switch(rules, "allow_other", [&mount](bool on) { mount.allow_other = on; });
    add_switch(rules, "auto_unmount", mount.auto_unmount);
    rules.emplace_back("maxcrashes", number(mount.max_crashes, 1, 100'000));
    add_switch(rules, "foreground", mount.foreground);
    add_switch(rules, "io_uring", mount.io_uring);
}

// Those that mount(8) has for every file system.
void add_generic_rules(Rules& rules, MountOptions& mount) {
    const auto sets = [&mount](unsigned long bit) {
        return [&mount, bit](bool on) {
            (on ? mount.flags_on : mount.flags_off) |= bit;
            (on ? mount.flags_off : mount.flags_on) &= ~bit;
        };
    };
    const auto clears = [sets](unsigned long bit) { return [set = sets(bit)](bool on) { set(!on); }; };
    add_switch(rules, "suid", clears(MS_NOSUID));
    add_switch(rules, "dev", clears(MS_NODEV));
    add_switch(rules, "exec", clears(MS_NOEXEC));
    add_switch(rules, "symfollow", clears(MS_NOSYMFOLLOW));
    add_switch(rules, "atime", clears(MS_NOATIME));
    add_switch(rules, "diratime", clears(MS_NODIRATIME));
    add_switch(rules, "relatime", sets(MS_RELATIME));
    add_switch(rules, "strictatime", sets(MS_STRICTATIME));
    add_switch(rules, "lazytime", sets(MS_LAZYTIME));
    add_switch(rules, "dirsync", sets(MS_DIRSYNC));
    rules.emplace_back("silent", flag([set = sets(MS_SILENT)] { set(true); }));
    rules.emplace_back("loud", flag([set = sets(MS_SILENT)] { set(false); }));

    for (const char* name : {"context", "fscontext", "defcontext", "rootcontext"}) {
        rules.emplace_back(name, [&mount, name](const Value& value) -> Result<void> {
            // The kernel gets it between double quotes, and has no way to escape one.
            if (!value || value->empty() || value->find('"') != std::string::npos)
                return text::invalid("name an SELinux context, in double quotes if it has a comma");
            mount.labels[name] = *value;
            return {};
        });
    }
}

// What one option implies for others is settled last, so that their order does not matter.
void settle(Options& options) {
    MountOptions& mount = options.mount;
    if (!mount.server_locks) mount.local_flocks = mount.local_range_locks = true;
    options.synchronous = options.synchronous || !mount.cache_attributes;
    for (Lifetimes* lifetimes : {&mount.file_attributes, &mount.directory_attributes}) {
        if (!mount.cache_attributes) lifetimes->most = {};
        lifetimes->least = std::min(lifetimes->least, lifetimes->most);
    }
}

void add_inert_rules(Rules& rules, Options& options) {
    for (const char* name : {"defaults",  "auto",        "noauto",      "user",
                             "nouser",    "users",       "owner",       "group",
                             "_netdev",   "nofail",      "comment",     "sloppy",
                             "intr",      "nointr",      "iversion",    "noiversion",
                             "nomand",    "namlen",      "addr",        "clientaddr",
                             "mountaddr", "mountvers",   "sharecache",  "nosharecache",
                             "nofsc",     "nosoftreval", "nomigration", "notrunkdiscovery"}) {
        rules.emplace_back(name, [](const Value&) { return Result<void>(); });
    }
    for (const char* name : {"fsc", "max_connect", "trunkdiscovery", "softreval", "migration", "spread_reads",
                             "spread_writes", "write", "mand"}) {
        rules.emplace_back(name, [&options, name](const Value&) {
            options.warnings.push_back(fmt::format("the option {} has no effect", name));
            return Result<void>();
        });
    }
    rules.emplace_back(
        "udp", [](const Value&) { return Result<void>(text::invalid("it is not supported; leave it out")); });
    rules.emplace_back("remount", [](const Value&) {
        return Result<void>(text::invalid("it is only for the options of mount(8); leave it out"));
    });
}

// The first rule for a name counts, so `rules` overrides the usual ones.
Result<Options> parse_over(Options options, Rules rules, std::string_view source, std::string_view list,
                           bool sloppy) {
    TRY_ASSIGN(Source named, Source::parse(source));
    options.host = named.host;
    options.path = named.path;

    add_connection_rules(rules, options);
    add_path_rules(rules, options);
    add_retry_rules(rules, options.retry);
    add_protocol_rules(rules, options);
    std::optional<Version> minor;
    add_version_rules(rules, options, minor);
    add_security_rules(rules, options);
    add_cache_rules(rules, options);
    add_mount_rules(rules, options.mount);
    add_generic_rules(rules, options.mount);
    add_inert_rules(rules, options);

    TRY(apply(rules, std::move(named.options), list, sloppy, options.warnings));
    if (minor && options.versions == std::vector{Version::v3})
        return text::invalid("minorversion goes with vers=4, not vers=3");
    if (minor) options.versions = {*minor};
    if (options.connections.value_or(1) * options.rdma.threads > max_connections)
        return text::invalid(
            fmt::format("each thread has nconnect connections, so threads times nconnect may be at most {}",
                        max_connections));
    TRY(settle_security(options));
    settle(options);
    return options;
}

} // namespace

uint16_t Options::effective_port() const {
    if (port != 0) return port;
    return protocol == Protocol::rdma ? rdma_port : nfs_tcp_port;
}

std::string Options::source() const {
    return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + path;
}

Result<Options> parse_options(std::string_view source, std::string_view list, bool sloppy) {
    return parse_over({}, {}, source, list, sloppy);
}

bool asks_for_remount(std::string_view list) {
    return has_item(list, "remount");
}

Result<Options> parse_remount_options(Options running, std::string_view source, std::string_view list,
                                      bool sloppy) {
    Rules ignored;
    for (const char* name :
         {"remount", "user_id", "group_id", "default_permissions", "max_read", "seclabel", "idmapped"})
        ignored.emplace_back(name, [](const Value&) { return Result<void>(); });
    return parse_over(std::move(running), std::move(ignored), source, list, sloppy);
}

} // namespace nfsrdma
