// What a program can learn about its client: settings, counters and the log.
#include <fmt/core.h>

#include "lib/api/operation.hpp"
#include "lib/config/text.hpp"
#include "trace/sample.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

// A round trip or an age means nothing as a sum over paths.
constexpr std::string_view unsummable = "_nanoseconds";

// Every name that a call can have, which tests/test_events.py checks.
constexpr std::string_view procedure_names =
    "ACCESS ALLOCATE BIND_CONN_TO_SESSION CLONE CLOSE COMMIT COPY CREATE CREATE_SESSION DEALLOCATE "
    "DELEGRETURN DESTROY_CLIENTID DESTROY_SESSION EXCHANGE_ID FREE_STATEID FSINFO FSSTAT GETACL GETATTR "
    "GETDEVICEINFO GETXATTR GSS_DESTROY GSS_INIT LAYOUTCOMMIT LAYOUTERROR LAYOUTGET LAYOUTRETURN LAYOUTSTATS "
    "LINK LISTXATTRS LOCK LOCKT LOCKU LOOKUP LOOKUPP MKDIR MKNOD NLM_LOCK NLM_NULL NLM_TEST "
    "NLM_UNLOCK NULL OPEN OPEN_CONFIRM OPEN_DOWNGRADE PATHCONF PROBE PUTROOTFH READ READDIR READDIRPLUS "
    "READLINK RECLAIM_COMPLETE RELEASE_LOCKOWNER REMOVE REMOVEXATTR RENAME RENEW RMDIR SECINFO "
    "SECINFO_NO_NAME SEEK SEQUENCE SETACL "
    "SETATTR SETCLIENTID SETCLIENTID_CONFIRM SETXATTR SYMLINK TEST_STATEID WRITE ";

std::string versions_in(const Options& options) {
    std::string list;
    for (const Version version : options.versions) {
        list += list.empty() ? "" : ",";
        list += name_of(version);
    }
    return list;
}

std::string provider_of(const Options& options, const Mount* mount) {
    if (options.protocol == Protocol::tcp) return "";
    if (mount != nullptr) return mount->provider();
    if (options.provider == ProviderName::automatic) return "auto";
    return options.provider == ProviderName::verbs ? "verbs" : "iwarp";
}

Result<std::string> setting_of(const nfsrdma_client& client, std::string_view name) {
    Mount* mount = client.mount.get();
    const Options& options = mount != nullptr ? mount->options() : client.options;
    const Limits limits =
        mount != nullptr ? mount->superblock().limits() : Limits{options.rsize, options.wsize};
    if (name == "host") return options.host;
    if (name == "path") return options.path;
    if (name == "port") return std::to_string(options.effective_port());
    if (name == "proto") return std::string(options.protocol == Protocol::tcp ? "tcp" : "rdma");
    if (name == "provider") return provider_of(options, mount);
    if (name == "vers") return mount != nullptr ? mount->superblock().version() : versions_in(options);
    if (name == "sec")
        return rpc::names_of(mount != nullptr ? mount->agreed_options().flavors : options.flavors);
    if (name == "xprtsec") return std::string(name_of(options.tls.mode));
    if (name == "rsize") return std::to_string(limits.max_read);
    if (name == "wsize") return std::to_string(limits.max_write);
    return Error(Layer::usage, ENOENT, fmt::format("there is no setting '{}'", name));
}

template <class Row, size_t size>
const trace::Metric<Row>* find_metric(const std::array<trace::Metric<Row>, size>& metrics,
                                      std::string_view name) {
    const auto found = std::ranges::find(metrics, name, &trace::Metric<Row>::name);
    return found != metrics.end() && !name.ends_with(unsummable) ? &*found : nullptr;
}

// A procedure that was never called has no row yet, and counts 0.
Result<uint64_t> counter_in(const trace::Sample& sample, std::string_view name) {
    uint64_t sum = 0;
    if (const auto* metric = find_metric(trace::client_metrics, name)) return sample.client.*metric->value;
    if (const auto* metric = find_metric(trace::path_metrics, name)) {
        for (const trace::PathSample& path : sample.paths) sum += path.*metric->value;
        return sum;
    }
    const size_t dot = name.rfind('.');
    const auto* metric = find_metric(trace::procedure_metrics, name.substr(dot + 1));
    if (metric != nullptr &&
        (dot == std::string_view::npos ||
         std::ranges::count(text::split(procedure_names, " "), name.substr(0, dot)) > 0)) {
        for (const trace::ProcedureSample& procedure : sample.procedures) {
            if (dot == std::string_view::npos || procedure.name == name.substr(0, dot))
                sum += procedure.*metric->value;
        }
        return sum;
    }
    return Error(Layer::usage, ENOENT, fmt::format("there is no counter '{}'", name));
}

} // namespace

int nfsrdma_get_handle(nfsrdma_file* file, void* handle, size_t size) {
    return with_client(client_of(file), {handle}, [&]() -> Result<size_t> {
        const io::ConstBytes bytes = file->file->inode().handle.bytes();
        if (bytes.size() > size) return Error(Layer::usage, ERANGE, "the buffer is too small");
        io::copy_bytes(bytes, static_cast<std::byte*>(handle));
        return bytes.size();
    });
}

int nfsrdma_describe(nfsrdma_client* client, char* text, size_t size) {
    return on_loop(client, {}, [&]() -> Result<uint64_t> {
        if (!client->mount) return not_mounted();
        return copy_text(client->mount->describe(), text, size);
    });
}

int nfsrdma_setting(nfsrdma_client* client, const char* name, char* text, size_t size) {
    return on_loop(client, {name}, [&]() -> Result<uint64_t> {
        TRY_ASSIGN(const std::string value, setting_of(*client, name));
        return copy_text(value, text, size);
    });
}

int nfsrdma_counter(nfsrdma_client* client, const char* name, uint64_t* value) {
    return on_loop(client, {name, value}, [&]() -> Result<uint64_t> {
        TRY_ASSIGN(*value, counter_in(trace::take_sample(client->environment.tracer.rings()), name));
        return 0;
    });
}

// The names are literals, and so end in NUL.
const char* nfsrdma_counter_name(size_t index) {
    if (index < trace::client_metrics.size()) return trace::client_metrics[index].name.data();
    index -= trace::client_metrics.size();
    for (const auto& metric : trace::path_metrics) {
        if (!metric.name.ends_with(unsummable) && index-- == 0) return metric.name.data();
    }
    return nullptr;
}

int nfsrdma_set_log(nfsrdma_client* client, void (*log)(const char*, void*), void* user_data) {
    return on_loop(client, {}, [&]() -> Result<uint64_t> {
        client->environment.warn = [log, user_data](const std::string& line) {
            if (log != nullptr) log(text::one_line(line).c_str(), user_data);
        };
        return 0;
    });
}
