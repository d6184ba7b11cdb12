// libnfs's setters and URLs.
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "lib/libnfs/context.hpp"

using namespace nfsrdma::libnfs;

// Programs only pass it on, but libnfs's header shows its start.
struct AUTH { // NOLINT(readability-identifier-naming): libnfs names it.
    std::array<void*, 7> shown{};
    bool is_anonymous = false;
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::vector<uint32_t> groups;
};

namespace {

constexpr std::array<std::string_view, 8> inert_parameters{
    "tcp-syncnt", "readahead", "pagecache",      "pagecache_ttl",
    "debug",      "dircache",  "readdir-buffer", "auto-traverse-mounts"};

std::string_view name_of(std::string_view parameter) {
    return parameter.substr(0, parameter.find('='));
}

std::string_view value_of(std::string_view parameter) {
    return parameter.substr(std::min(name_of(parameter).size() + 1, parameter.size()));
}

// Takes what precedes the first of `separators`, and leaves the rest with its separator.
std::string_view take_until(std::string_view& text, const char* separators) {
    const std::string_view start = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(start.size());
    return start;
}

// A % that no two digits follow stays as it is.
std::string decode(std::string_view text) {
    std::string decoded;
    for (size_t index = 0; index < text.size(); ++index) {
        const std::string_view digits = text.substr(index + 1, 2);
        unsigned char byte = 0;
        const bool is_escape = dialect.decodes_urls && text[index] == '%' && digits.size() == 2 &&
                               std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end() &&
                               byte != 0;
        decoded += is_escape ? static_cast<char>(byte) : text[index];
        if (is_escape) index += 2;
    }
    return decoded;
}

enum class Form : uint8_t { full, directory, incomplete };

struct UrlParts {
    std::optional<std::string> server, path, file;
};

// Gives what is wrong with the URL, or null.
const char* split_url(std::string_view text, Form form, Settings& settings, UrlParts& parts) {
    constexpr std::string_view scheme = "nfs://";
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    text = text.substr(0, text.find_last_not_of("\r\n") + 1);
    const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
    if (!std::ranges::equal(text.substr(0, scheme.size()), scheme, {}, lower, lower))
        return "a URL starts with nfs://";
    text.remove_prefix(scheme.size());

    const bool is_bracketed = text.starts_with('[');
    std::string_view host = take_until(text, is_bracketed ? "]" : "/?");
    std::string_view port;
    if (is_bracketed) {
        if (text.empty()) return "the ] after the URL's IPv6 address is missing";
        host.remove_prefix(1);
        port = take_until(text, "/?").substr(1);
    } else if (std::ranges::count(host, ':') == 1) {
        port = host;
        host = take_until(port, ":");
    }
    if (!port.empty() && port[0] != ':') return "a / must follow the URL's server";
    const std::string_view path = take_until(text, "?");
    if (host.empty() && form != Form::incomplete) return "the URL names no server";
    if (path.empty() && form != Form::incomplete)
        return "the URL has no path; write nfs://server/export/file";

    if (!host.empty()) parts.server = host;
    if (!host.empty() && !path.empty()) {
        const size_t file_start = form == Form::directory ? path.size() : path.rfind('/');
        parts.path = decode(path.substr(0, file_start));
        if (form != Form::directory) parts.file = decode(path.substr(file_start));
    }
    if (port.size() > 1) settings.set("port", port.substr(1));
    while (!text.empty()) {
        text.remove_prefix(1);
        settings.apply(take_until(text, "&"));
    }
    return nullptr;
}

nfs_url* parse_url(nfs_context* nfs, const char* text, Form form) noexcept {
    if (nfs == nullptr) return nullptr;
    const char* problem = "out of memory";
    try {
        UrlParts parts;
        if (const char* wrong = split_url(text != nullptr ? text : "", form, nfs->settings, parts)) {
            problem = wrong;
        } else if (auto* url = static_cast<nfs_url*>(std::calloc(1, sizeof(nfs_url)))) {
            // Programs free and replace the parts, so they come from malloc.
            const auto copy = [](const std::optional<std::string>& part, char*& place) {
                return !part || (place = strdup(part->c_str())) != nullptr;
            };
            if (copy(parts.server, url->server) && copy(parts.path, url->path) && copy(parts.file, url->file))
                return url;
            nfs_destroy_url(url);
        }
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): that is the problem already
    }
    nfs->fail(-EINVAL, problem);
    return nullptr;
}

} // namespace

void Settings::replace(std::string_view name, std::string_view parameter) noexcept {
    std::erase_if(parameters_, [&](const std::string& each) { return name_of(each) == name; });
    try {
        if (!parameter.empty()) parameters_.emplace_back(parameter);
    } catch (const std::bad_alloc&) {
        lacked_memory_ = true;
    }
}

void Settings::set(std::string_view name, std::string_view value) noexcept {
    try {
        replace(name, value.empty() ? "" : std::string(name).append("=").append(value));
    } catch (const std::bad_alloc&) {
        lacked_memory_ = true;
    }
}

void Settings::set(std::string_view name, int64_t value) noexcept {
    std::array<char, 24> digits{};
    set(name, {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr});
}

// What is not libnfs's own goes to nfsrdma as it stands, and a mistake there fails the mount.
void Settings::apply(std::string_view parameter) noexcept {
    const std::string_view name = name_of(parameter);
    const std::string_view value = value_of(parameter);
    if (name == "if") {
        names_interface = !value.empty();
    } else if (name == "autoreconnect") {
        set("max_reconnect_attempts", value);
    } else if ((name == "uid" || name == "gid") && value.starts_with('-')) {
        int id = 0;
        const bool is_number = std::from_chars(value.begin(), value.end(), id).ptr == value.end();
        is_number ? set(name, static_cast<uint32_t>(id)) : replace(name, parameter);
    } else if (std::ranges::count(inert_parameters, name) == 0) {
        replace(name, parameter);
    }
}

void Settings::set_groups(uint32_t count, const uint32_t* groups) noexcept {
    try {
        groups_.assign(groups, groups != nullptr ? groups + count : groups);
    } catch (const std::bad_alloc&) {
        lacked_memory_ = true;
    }
}

std::string_view Settings::find(std::string_view name) const {
    const auto found = std::ranges::find(parameters_, name, name_of);
    return found != parameters_.end() ? value_of(*found) : "";
}

// nfsrdma sends the process's groups with the process's identity, and none with any other.
bool Settings::has_other_groups() const {
    const std::string_view gid = find("gid");
    const bool is_process = gid.empty() && find("uid").empty();
    return std::ranges::any_of(groups_, [&](uint32_t group) {
        if (gid.empty() ? group == getegid() : std::to_string(group) == gid) return false;
        return !is_process || group_member(group) == 0;
    });
}

std::string Settings::url_of(std::string_view host) const {
    const bool needs_brackets = std::ranges::count(host, ':') > 1 && !host.starts_with('[');
    std::string url = needs_brackets ? "nfs://[" : "nfs://";
    url.append(host).append(needs_brackets ? "]/?" : "/?");
    for (const std::string& parameter : parameters_) url.append(parameter).append("&");
    return url;
}

const char* Settings::obstacle() const {
    if (lacked_memory_) return "a setting was lost for lack of memory";
    if (names_interface) return "an interface cannot be chosen by name; use the option localports";
    if (has_other_groups()) return "a list of supplementary groups is not supported; run the program in them";
    return nullptr;
}

std::string Settings::identity() const {
    std::string identity(has_other_groups() ? "+" : "");
    for (const char* name : {"uid", "gid", "sec"}) identity.append(find(name)).append(":");
    return identity;
}

nfs_url* nfs_parse_url_full(nfs_context* nfs, const char* url) {
    return parse_url(nfs, url, Form::full);
}

nfs_url* nfs_parse_url_dir(nfs_context* nfs, const char* url) {
    return parse_url(nfs, url, Form::directory);
}

nfs_url* nfs_parse_url_incomplete(nfs_context* nfs, const char* url) {
    return parse_url(nfs, url, Form::incomplete);
}

void nfs_destroy_url(nfs_url* url) {
    if (url == nullptr) return;
    for (char* part : {url->server, url->path, url->file}) std::free(part);
    std::free(url);
}

void nfs_set_uid(nfs_context* nfs, int uid) {
    nfs->settings.set("uid", static_cast<uint32_t>(uid));
}

void nfs_set_gid(nfs_context* nfs, int gid) {
    nfs->settings.set("gid", static_cast<uint32_t>(gid));
}

void nfs_set_auxiliary_gids(nfs_context* nfs, uint32_t count, uint32_t* groups) {
    nfs->settings.set_groups(count, groups);
}

// The context takes `auth`.
void nfs_set_auth(nfs_context* nfs, AUTH* auth) {
    if (auth == nullptr) return;
    nfs->settings.set("sec", auth->is_anonymous ? "none" : "");
    if (!auth->is_anonymous) {
        nfs->settings.set("uid", auth->uid);
        nfs->settings.set("gid", auth->gid);
    }
    nfs->settings.set_groups(static_cast<uint32_t>(auth->groups.size()), auth->groups.data());
    delete auth;
}

void rpc_set_uid(rpc_context* rpc, int uid) {
    nfs_set_uid(context_of(rpc), uid);
}

void rpc_set_gid(rpc_context* rpc, int gid) {
    nfs_set_gid(context_of(rpc), gid);
}

void rpc_set_auxiliary_gids(rpc_context* rpc, uint32_t count, uint32_t* groups) {
    nfs_set_auxiliary_gids(context_of(rpc), count, groups);
}

void rpc_set_auth(rpc_context* rpc, AUTH* auth) {
    nfs_set_auth(context_of(rpc), auth);
}

AUTH* libnfs_authnone_create() {
    return new (std::nothrow) AUTH{.is_anonymous = true};
}

AUTH* libnfs_authunix_create(const char* /*host*/, uint32_t uid, uint32_t gid, uint32_t count,
                             uint32_t* groups) {
    try {
        return new AUTH{
            .uid = uid, .gid = gid, .groups = {groups, groups != nullptr ? groups + count : groups}};
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

AUTH* libnfs_authunix_create_default() {
    return libnfs_authunix_create(nullptr, getuid(), getgid(), 0, nullptr);
}

void libnfs_auth_destroy(AUTH* auth) {
    delete auth;
}

// The mount then fails, where ignoring these two would weaken security in silence.
void nfs_set_security(nfs_context* nfs, rpc_sec security) {
    nfs->settings.set("sec", security == RPC_SEC_UNDEFINED ? "" : "krb5");
}

void nfs_set_xprtsecurity(nfs_context* nfs, rpc_xprtsec security) {
    nfs->settings.set("xprtsec", security <= RPC_XPRTSEC_NONE ? "" : "tls");
}

void nfs_set_interface(nfs_context* nfs, const char* name) {
    nfs->settings.names_interface = name != nullptr && *name != '\0';
}

int nfs_set_version(nfs_context* nfs, int version) {
    if (version != 3 && version != 4) return nfs->fail(-1, "the NFS version must be 3 or 4");
    nfs->settings.set("version", version);
    return 0;
}

// libnfs's default, until one has been negotiated.
int nfs_get_version(nfs_context* nfs) {
    return nfs->setting("vers").starts_with('4') ? 4 : 3;
}

void nfs_set_nfsport(nfs_context* nfs, int port) {
    nfs->settings.set("nfsport", port);
}

void nfs_set_mountport(nfs_context* nfs, int port) {
    nfs->settings.set("mountport", port);
}

void nfs_set_autoreconnect(nfs_context* nfs, int attempts) {
    nfs->settings.set("max_reconnect_attempts", std::max(attempts, -1));
}

void nfs_set_retrans(nfs_context* nfs, int count) {
    nfs->settings.set("retrans", count);
}

void nfs_set_timeout(nfs_context* nfs, int milliseconds) {
    nfs->settings.timeout_ms = milliseconds > 0 ? milliseconds : -1;
    if (nfs->client != nullptr) nfsrdma_set_timeout(nfs->client, nfs->settings.timeout_ms);
}

int nfs_get_timeout(nfs_context* nfs) {
    return nfs->settings.timeout_ms;
}

void nfs_set_poll_timeout(nfs_context* nfs, int milliseconds) {
    nfs->settings.poll_timeout_ms = milliseconds;
}

int nfs_get_poll_timeout(nfs_context* nfs) {
    return nfs->settings.poll_timeout_ms;
}

void nfs_set_readmax(nfs_context* nfs, size_t size) {
    nfs->settings.set("rsize", static_cast<int64_t>(clamp_count(size)));
}

void nfs_set_writemax(nfs_context* nfs, size_t size) {
    nfs->settings.set("wsize", static_cast<int64_t>(clamp_count(size)));
}

void nfs_set_readdir_max_buffer_size(nfs_context* nfs, uint32_t /*names*/, uint32_t total) {
    nfs->settings.readdir_size = total;
}

size_t nfs_get_readdir_maxcount(nfs_context* nfs) {
    return nfs->settings.readdir_size;
}

// All zeros before the mount.
const sockaddr_storage* nfs_get_server_address(nfs_context* nfs) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    nfs->server_address = {};
    if (nfs->is_mounted &&
        getaddrinfo(nfs->server.c_str(), nfs->setting("port").c_str(), &hints, &found) == 0) {
        std::memcpy(&nfs->server_address, found->ai_addr, found->ai_addrlen);
        freeaddrinfo(found);
    }
    return &nfs->server_address;
}

const char* nfs_get_server(nfs_context* nfs) {
    return nfs->server.c_str();
}

const char* nfs_get_export(nfs_context* nfs) {
    return nfs->exported.c_str();
}

uint16_t nfs_umask(nfs_context* nfs, uint16_t mask) {
    return std::exchange(nfs->settings.umask, mask);
}

void nfs_set_tcp_syncnt(nfs_context* /*nfs*/, int /*count*/) {}
void nfs_set_debug(nfs_context* /*nfs*/, int /*level*/) {}
void nfs_set_dircache(nfs_context* /*nfs*/, int /*enabled*/) {}
void nfs_set_auto_traverse_mounts(nfs_context* /*nfs*/, int /*enabled*/) {}
void nfs4_set_client_name(nfs_context* /*nfs*/, const char* /*name*/) {}
void nfs4_set_verifier(nfs_context* /*nfs*/, const char* /*verifier*/) {}

int nfs_set_hash_size(nfs_context* /*nfs*/, int /*size*/) {
    return 0;
}
