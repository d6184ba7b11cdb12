// doctor: mounts the URL, then goes through the steps on the way and says which of them failed, and why.
// The mount is the judge. What sysfs and the routing table say only explains it, so a setup that works
// never fails a check.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "cli/findings.hpp"
#include "cli/host.hpp"
#include "cli/mounted.hpp"
#include "cli/options.hpp"
#include "cli/output.hpp"
#include "cli/servers.hpp"
#include "cli/tracing.hpp"
#include "lib/base/host.hpp"

namespace nfsrdma::cli {
namespace {

constexpr std::chrono::seconds patience_for_checks{20};
constexpr uint16_t nfs_tcp_port = 2049;
constexpr uint64_t ample_lockable_bytes = uint64_t{8} << 20;
constexpr size_t exports_named = 8;
constexpr const char* check_path = "check the path against the server's exports";
constexpr const char* raise_memlock =
    "raise it with `ulimit -l`, memlock in /etc/security/limits.conf, LimitMEMLOCK= in a systemd unit, or "
    "--ulimit memlock=-1 for a container";

// Which part of a mount failed.
enum class Stage : uint8_t { device, memory, connection, security, version, path, none };

// The library describes several paths as in "vers=3 1 of 2 paths".
bool lacks_a_path(const std::string& summary) {
    std::string version, usable, of, all;
    std::istringstream(summary) >> version >> usable >> of >> all;
    return of == "of" && usable != all;
}

// The library's messages are a cause, then perhaps "; " and a remedy.
std::string cause_of(const Failure& failure) {
    const std::string message = failure.what();
    return message.substr(0, message.find("; "));
}

std::string remedy_of(const Failure& failure, const std::string& otherwise) {
    const std::string message = failure.what();
    const size_t split = message.find("; ");
    return split == std::string::npos ? otherwise : message.substr(split + 2);
}

// NFSv3's MOUNT service fails with the errnos of a connection, but only after NFS has answered.
Stage stage_of(const Failure& failure) {
    const std::string_view message = failure.what();
    const auto mentions = [&](const char* words) { return message.find(words) != std::string_view::npos; };
    if (failure.code != ENOENT && failure.code != ENOTDIR &&
        (mentions("Kerberos") || mentions("TLS") || mentions(" sec=") || mentions("security flavour")))
        return Stage::security;
    if (mentions("the MOUNT ") || mentions("mounthost")) return Stage::path;
    if (message.starts_with("cannot resolve")) return Stage::connection;
    if (failure.code == ENODEV) return Stage::device;
    if (failure.code == ENOMEM || mentions("RLIMIT_MEMLOCK")) return Stage::memory;
    if (failure.code == EPROTONOSUPPORT) return Stage::version;
    return is_about_path(failure.code) ? Stage::path : Stage::connection;
}

class Doctor {
public:
    explicit Doctor(const Invocation& invocation)
        : invocation_(invocation),
          servers_(invocation.options),
          address_(servers_.parse(with_path(invocation.operands.front()))),
          asked_(address_.url, invocation.options),
          is_tcp_(asked_.setting("proto").starts_with("tcp")),
          provider_(asked_.setting("provider")) {}

    bool run() {
        try_to_mount();
        if (const std::optional<Finding> finding = own_tracing_problem()) report("tracing", *finding);
        return report("device", device()) && report("route", route()) && report("memlock", memlock()) &&
               report("listener", listener()) && report("security", security()) &&
               report("versions", versions()) && report("export", exported());
    }

private:
    void try_to_mount() {
        try {
            const Deadline deadline(patience_for_checks);
            Found found = servers_.locate(address_, Follow::yes);
            // It was reached from the folder above, whose security flavour may be another.
            if (found.is_folder() && found.path != "/")
                found = {servers_.mount(address_, found.path_on_server()), "/", found.attributes};
            found_ = std::move(found);
        } catch (const Failure& failure) {
            check_interruption();
            failure_ = failure;
            stage_ = stage_of(failure);
        }
    }

    bool report(const char* check, const Finding& finding) const {
        return print_finding(invocation_, check, finding);
    }

    bool wants_device() const { return !is_tcp_ && provider_ != "iwarp"; }
    bool has_used(const char* provider) const {
        return found_ && found_->remote->setting("provider") == provider;
    }

    Finding device() {
        if (!wants_device()) return fine(is_tcp_ ? "TCP needs none" : "software iWARP needs none");
        const auto lacking = [this](const std::string& detail, const std::string& remedy) {
            const char* instead =
                ", so software iWARP is used: it is slower, and cannot reach RoCE or InfiniBand";
            const bool is_fatal = stage_ == Stage::device;
            return problem(is_fatal, detail + (provider_ == "auto" && !is_fatal ? instead : ""), remedy);
        };
        ports_ = rdma_ports();
        std::vector<std::string> described;
        described.reserve(ports_.size());
        for (const RdmaPort& port : ports_) {
            described.push_back(fmt::format("{} ({}, {}{}{})", port.name(), port.fabric, port.state,
                                            port.interfaces.empty() ? "" : ", on ",
                                            fmt::join(port.interfaces, " ")));
        }
        const std::string all = fmt::format("{}", fmt::join(described, ", "));
        if (!has_used("verbs")) {
            if (ports_.empty()) {
                return lacking(
                    "this host has no RDMA device",
                    "load the adapter's driver, or add soft-RoCE: rdma link add rxe0 type rxe netdev NAME");
            }
            if (std::ranges::none_of(ports_, &RdmaPort::is_active)) {
                return lacking("no port is active: " + all,
                               "check the cable and `ip link`; InfiniBand also needs a subnet manager");
            }
            try {
                check_device_nodes();
            } catch (const Failure& failure) {
                return lacking(failure.what(),
                               "load rdma_ucm and ib_uverbs, install rdma-core for its udev rules, "
                               "and give a container /dev/infiniband");
            }
        }
        has_device_ = true;
        return fine(all.empty() ? "one works, though sysfs does not show it" : all);
    }

    Finding route() {
        try {
            route_ = route_to(asked_.setting("host"));
        } catch (const Failure& failure) {
            // Under remoteports, the name is not used.
            return problem(
                stage_ <= Stage::connection, failure.what(),
                failure.code == ENXIO
                    ? "check the server's name, or give its address; for a mount point, write ./NAME"
                    : "check the address, and this host's `ip route`");
        }
        const std::string way = fmt::format("{} from {}{}{}", route_.server, route_.source,
                                            route_.interface.empty() ? "" : " on ", route_.interface);
        if (!has_device_) return fine(way);
        const auto port =
            std::ranges::find_if(ports_, [this](const RdmaPort& each) { return route_.leaves_by(each); });
        const bool has_port = port != ports_.end();
        if (stage_ != Stage::device && !has_used("iwarp") &&
            (has_port ? port->is_active() : has_used("verbs"))) {
            is_by_device_ = true;
            return fine(has_port ? way + ", by " + port->name() : way);
        }
        const bool is_fatal = stage_ == Stage::device;
        const std::string outcome = is_fatal              ? ": " + cause_of(*failure_)
                                    : provider_ == "auto" ? ", so software iWARP is used"
                                                          : "";
        if (!has_port) {
            return problem(
                is_fatal, way + ", which has no RDMA device" + outcome,
                "name the server by its address on the RDMA network, or choose ours with localports=");
        }
        return problem(
            is_fatal,
            fmt::format("{}, but {} ({}) does not reach it{}", way, port->name(), port->state, outcome),
            "check that the link is up, that the server answers ping, and that ibv_devinfo lists the "
            "device, which takes ibverbs-providers");
    }

    Finding memlock() const {
        if (stage_ == Stage::memory) return failed(cause_of(*failure_), raise_memlock);
        if (!is_by_device_) return fine("only a device needs locked memory");
        const std::optional<uint64_t> limit = base::lockable_bytes();
        if (!limit) return fine("no limit");
        const std::string detail = fmt::format("RLIMIT_MEMLOCK is {} KiB", *limit / 1024);
        if (*limit >= ample_lockable_bytes) return fine(detail);
        return problem(false, detail + ", so calls will wait for each other's memory", raise_memlock);
    }

    Finding listener() const {
        const std::string port = asked_.setting("port");
        if (stage_ > Stage::connection)
            return fine(fmt::format("the server answers over {} on port {}", is_tcp_ ? "TCP" : "RDMA", port));
        const std::string cause = cause_of(*failure_);
        if (is_tcp_) return failed(cause, "start the NFS server, and check the option port and any firewall");
        if (port == std::to_string(nfs_tcp_port))
            return failed(cause, "2049 is the port for TCP: leave it out for RDMA's 20049, or add proto=tcp");
        const std::string enable = fmt::format(
            "set rdma=y and rdma-port={0} under [nfsd] in the server's /etc/nfs.conf and restart it, until "
            "its "
            "/proc/fs/nfsd/portlist has `rdma {0}`{1}",
            port, is_by_device_ ? "" : "; a RoCE or InfiniBand server also takes a device on this host");
        if (accepts_tcp(route_.server, nfs_tcp_port))
            return failed(cause + "; TCP port 2049 does answer",
                          enable + "; or do without RDMA: -o proto=tcp");
        return failed(cause + "; nor does TCP port 2049 answer",
                      "check that the server is up, runs NFS and is behind no firewall; then " + enable);
    }

    Finding security() const {
        if (stage_ == Stage::security)
            return failed(cause_of(*failure_),
                          remedy_of(*failure_, "compare the options sec and xprtsec with the export's"));
        const std::string flavor = (found_ ? *found_->remote : asked_).setting("sec");
        const std::string transport = asked_.setting("xprtsec");
        Finding finding = fine(fmt::format("{}{}", flavor.empty() ? "any flavour would do" : "sec=" + flavor,
                                           transport == "none" ? "" : " with xprtsec=" + transport));
        finding.more = {{"sec", flavor}, {"xprtsec", transport}};
        return finding;
    }

    bool speaks(const std::string& version) const {
        try {
            const Deadline deadline(patience_for_checks);
            Remote(address_.url, invocation_.options + ",vers=" + version).mount(address_.path);
            return true;
        } catch (const Failure& failure) {
            return stage_of(failure) == Stage::path || stage_of(failure) == Stage::security;
        } catch (const UsageError&) {
            return false; // another option rules it out
        }
    }

    // The others are tried only if need be: NFSv3's MOUNT service is often behind a silent firewall.
    Finding versions() const {
        const std::string asked = asked_.setting("vers");
        if (found_)
            return fine(fmt::format("NFS {}, having asked for {}", found_->remote->setting("vers"), asked));
        if (stage_ != Stage::version) return fine("the server speaks a version that was asked for: " + asked);
        for (const std::string version : {"4.2", "4.1", "4.0", "3"}) {
            if (speaks(version))
                return failed(cause_of(*failure_), "the server speaks another: use vers=" + version);
        }
        return failed(cause_of(*failure_), "enable NFS 3 or 4 on the server: see its /proc/fs/nfsd/versions");
    }

    std::string remedy_for_missing_path() const {
        std::vector<std::string> paths;
        try {
            for (const Export& each : asked_.exports()) paths.push_back(each.path);
        } catch (const Failure&) {
            return check_path;
        }
        for (const std::string& path : paths) {
            if (path != "/" && address_.path.starts_with(path + "/"))
                return fmt::format("the export {} is there: check the rest of the path", path);
        }
        if (paths.size() > exports_named) {
            paths.resize(exports_named);
            paths.emplace_back("...");
        }
        if (paths.empty()) paths.emplace_back("nothing");
        return fmt::format("{}; it exports {}", check_path, fmt::join(paths, ", "));
    }

    Finding exported() const {
        if (failure_) {
            const std::string cause = cause_of(*failure_);
            const bool needs_list = failure_->code == ENOENT && cause.find("it exports") == std::string::npos;
            return failed(cause, needs_list ? remedy_for_missing_path() : remedy_of(*failure_, check_path));
        }
        const std::string name = found_->place().describe();
        if (!found_->attributes) return failed(name + " does not exist", remedy_for_missing_path());
        const Remote& remote = *found_->remote;
        const Deadline deadline(patience_for_checks);
        const auto try_access = [&](int mode) { return remote.client().access(found_->path, mode).wait(); };
        const bool is_writable = static_cast<bool>(try_access(W_OK));
        if (const Result<> readable = try_access(R_OK); !readable && !is_writable) {
            return failed(
                Failure(readable.error().code, "read", name).what(),
                "check its permissions; a server takes root for nobody unless it has no_root_squash");
        }
        const std::string summary = remote.summary();
        const char* rights = is_writable      ? "writable"
                             : geteuid() == 0 ? "read-only to root, whom a server may take for nobody"
                                              : "read-only to this user";
        const std::string detail = fmt::format("{} is {}; {}", name, rights, summary);
        Finding finding =
            lacks_a_path(summary)
                ? problem(false, detail, "check the addresses in remoteports and localports, and their links")
                : fine(detail);
        for (const char* setting : {"vers", "proto", "provider"})
            finding.more.emplace_back(setting, remote.setting(setting));
        for (const char* setting : {"rsize", "wsize"})
            finding.more.emplace_back(setting, uint64_t{std::stoull(remote.setting(setting))});
        return finding;
    }

    const Invocation& invocation_;
    Servers servers_;
    Address address_;
    // Never mounted, so its settings are those that were asked for.
    Remote asked_;
    bool is_tcp_;
    std::string provider_;

    std::optional<Found> found_;
    std::optional<Failure> failure_;
    Stage stage_ = Stage::none;
    std::vector<RdmaPort> ports_;
    Route route_;
    bool has_device_ = false;
    bool is_by_device_ = false;
};

Finding judge(const Mounted& mounted) {
    const Condition condition = condition_of(mounted);
    const std::string detail =
        fmt::format("{} from {}: {}", mounted.info.point, mounted.source(), condition.detail);
    Finding finding = condition.remedy.empty() ? fine(detail) : failed(detail, condition.remedy);
    finding.more.emplace_back("state", condition.state);
    return finding;
}

// The daemon comes last: if its server is away, the steps before say why.
bool diagnose_mount(const Invocation& invocation) {
    const Mounted mounted = mount_holding(invocation.operands.front());
    if (const std::optional<Finding> finding = tracing_problem(mounted))
        print_finding(invocation, "tracing", *finding);
    if (mounted.record) {
        Invocation as_mounted = invocation;
        as_mounted.operands = {mounted.record->source};
        as_mounted.options =
            join_options((mounted.info.has("ro") ? "ro," : "") + mounted.record->asked, invocation.options);
        if (!Doctor(as_mounted).run()) return false;
    }
    return print_finding(invocation, "mount", judge(mounted));
}

} // namespace

bool diagnose(const Invocation& invocation) {
    return names_mount(invocation.operands.front()) ? diagnose_mount(invocation) : Doctor(invocation).run();
}

} // namespace nfsrdma::cli
