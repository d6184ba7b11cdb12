#include "lib/config/settings.hpp"

#include <fmt/format.h>

#include "lib/config/text.hpp"

namespace nfsrdma {
namespace {

// Each setting has its place in the list, so two lists can be compared item by item.
class Settings {
public:
    struct Item {
        std::string option; // empty where no option says it
        bool applies = true;
    };

    explicit Settings(const Options& options) {
        add_protocol(options);
        add_transport(options);
        add_paths(options);
        add_security(options);
        add_caching(options);
    }

    std::vector<Item> items;

private:
    void word(std::string option, bool applies = true) { items.push_back({std::move(option), applies}); }
    void value(const char* name, const auto& given, bool applies = true) {
        const std::string written = fmt::format("{}", given);
        const char* quote = written.find_first_of(",\n") != std::string::npos ? "\"" : "";
        word(written.empty() ? "" : fmt::format("{}={}{}{}", name, quote, written, quote), applies);
    }
    template <class T>
    void value(const char* name, const std::optional<T>& given) {
        value(name, given ? fmt::format("{}", *given) : "");
    }
    void toggle(const std::string& name, std::optional<bool> is_on, bool applies = true) {
        word(!is_on ? "" : *is_on ? name : "no" + name, applies);
    }
    void port(const char* name, uint16_t number) { value(name, number != 0 ? std::to_string(number) : ""); }

    static std::string joined(const std::vector<io::Address>& addresses) {
        std::string list;
        for (const io::Address& address : addresses) list += (list.empty() ? "" : "~") + address.host();
        return list;
    }

    static const char* versions_in(const Options& options) {
        if (options.versions.size() > 1) return options.versions.back() == Version::v3 ? "" : "4";
        return name_of(options.versions.front());
    }

    void add_protocol(const Options& options) {
        const rpc::RetryPolicy& retry = options.retry;
        const bool may_have_session = options.versions.front() < Version::v4_0;
        value("vers", versions_in(options));
        value("rsize", options.rsize);
        value("wsize", options.wsize);
        word(!retry.soft_error ? "hard" : *retry.soft_error == EIO ? "soft" : "softerr");
        value("timeo", retry.timeout / std::chrono::milliseconds(100));
        value("retrans", retry.retransmissions);
        toggle("backchannel", options.backchannel, may_have_session);
        toggle("pnfs", options.pnfs, may_have_session);
        value("domain", options.domain);
        value("mounthost", options.mount_host);
        port("mountport", options.mount_port);
        value("mountproto", options.mount_over_udp ? "udp" : "tcp", options.versions.back() == Version::v3);
        port("nlmport", options.nlm_port);
    }

    void add_transport(const Options& options) {
        const bool is_rdma = options.protocol == Protocol::rdma;
        const bool may_be_iwarp = is_rdma && options.provider != ProviderName::verbs;
        value("proto",
              fmt::format("{}{}", is_rdma ? "rdma" : "tcp", options.address_family == AF_INET6 ? "6" : ""));
        value("port", options.effective_port());
        value("provider",
              options.provider == ProviderName::automatic ? "auto"
              : options.provider == ProviderName::verbs   ? "verbs"
                                                          : "iwarp",
              is_rdma);
        toggle("crc", options.crc, may_be_iwarp);
        toggle("remoteinv", options.rdma.remote_invalidation, is_rdma);
        word(options.rdma.memory_windows ? "" : "nowindows");
        value("tos", options.type_of_service);
        value("credits", options.rdma.credits, is_rdma);
        value("keys", options.rdma.keys, is_rdma);
        value("inline", options.rdma.inline_size, is_rdma);
        value("coalesce", options.coalescing.count(), !is_rdma);
        value("busypoll", options.busy_poll ? std::to_string(options.busy_poll->count()) : "");
        value("threads", options.rdma.threads);
        word(options.mount.io_uring ? "io_uring" : "");
        word(options.reserved_port == rpc::ReservedPort::if_permitted ? ""
             : options.reserved_port == rpc::ReservedPort::required   ? "resvport"
                                                                      : "noresvport");
    }

    void add_paths(const Options& options) {
        const rpc::RetryPolicy& retry = options.retry;
        const bool may_be_several = options.connections != 1;
        value("nconnect", options.connections);
        value("remoteports", options.uses_every_address ? "dns" : joined(options.remote_addresses));
        value("localports", joined(options.local_addresses));
        value("policy",
              retry.path_policy == rpc::PathPolicy::least_in_flight ? "inflight"
              : retry.path_policy == rpc::PathPolicy::round_robin   ? "roundrobin"
                                                                    : "latency",
              may_be_several);
        toggle("writefailover", retry.writes_may_move, may_be_several);
        value("max_reconnect_attempts", retry.max_reconnect_attempts);
    }

    void add_security(const Options& options) {
        value("keytab", options.kerberos.keytab);
        value("ccache", options.kerberos.ticket_cache);
        value("principal", options.kerberos.principal);
        value("spn", options.kerberos.server_principal);
        const tls::Settings& tls = options.tls;
        if (tls.mode != tls::Mode::none) value("xprtsec", name_of(tls.mode));
        value("tls_ca", tls.trust_store);
        value("tls_cert", tls.certificate);
        value("tls_key", tls.private_key);
        value("tls_name", tls.server_name);
        value("uid", options.uid);
        value("gid", options.gid);
        value("sec", rpc::names_of(options.flavors));
        toggle("acl", options.acl);
        toggle("allow_other", options.mount.allow_other);
        word(options.mount.auto_unmount ? "auto_unmount" : "");
        const uint32_t crashes = options.mount.max_crashes;
        value("maxcrashes", crashes != MountOptions().max_crashes ? std::to_string(crashes) : "");
        const auto& labels = options.mount.labels;
        for (const char* name : {"context", "fscontext", "defcontext", "rootcontext"})
            value(name, labels.contains(name) ? labels.at(name) : "");
    }

    void add_caching(const Options& options) {
        const MountOptions& mount = options.mount;
        toggle("ac", mount.cache_attributes);
        value("acregmin", mount.file_attributes.least.count());
        value("acregmax", mount.file_attributes.most.count());
        value("acdirmin", mount.directory_attributes.least.count());
        value("acdirmax", mount.directory_attributes.most.count());
        toggle("cto", mount.close_to_open);
        value("lookupcache", mount.lookup_cache == LookupCache::all        ? "all"
                             : mount.lookup_cache == LookupCache::positive ? "positive"
                                                                           : "none");
        word(!mount.readdirplus ? "nordirplus" : mount.always_readdirplus ? "forcerdirplus" : "rdirplus");
        toggle("gather", options.gather);
        word(options.silly_rename ? "" : "nosillyrename");
        value("maxdirty", options.max_dirty);
        toggle("lock", mount.server_locks);
        value("local_lock", mount.local_flocks ? (mount.local_range_locks ? "all" : "flock")
                                               : (mount.local_range_locks ? "posix" : "none"));
    }
};

} // namespace

std::string list_settings(const Options& options) {
    std::string list;
    for (const auto& [option, applies] : Settings(options).items) {
        if (applies && !option.empty()) list += (list.empty() ? "" : ",") + option;
    }
    return list;
}

Result<void> check_settings_kept(Options wanted, const Options& asked, const Options& agreed) {
    if (wanted.source() != asked.source())
        return text::invalid(fmt::format("it is a mount of {}, not of {}", asked.source(), wanted.source()));
    // A choice that is left open is met by the one that was made.
    if (std::ranges::count(wanted.versions, agreed.versions.front()) > 0) wanted.versions = agreed.versions;
    if (wanted.flavors.empty() ||
        std::ranges::find_first_of(wanted.flavors, agreed.flavors) != wanted.flavors.end())
        wanted.flavors = agreed.flavors;
    if (wanted.provider == ProviderName::automatic) wanted.provider = agreed.provider;

    const Settings first(asked);
    const Settings now(agreed);
    const Settings next(wanted);
    for (size_t i = 0; i < next.items.size(); ++i) {
        const std::string& option = next.items[i].option;
        const auto& [present, applies] = now.items[i];
        if (!applies || option == present || option == first.items[i].option) continue;
        const std::string change = option.empty()    ? "drop " + present
                                   : present.empty() ? "add " + option
                                                     : fmt::format("change {} to {}", present, option);
        return text::invalid("a remount cannot " + change).with_remedy("unmount it, and mount it again");
    }
    return {};
}

} // namespace nfsrdma
