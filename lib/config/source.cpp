#include "lib/config/source.hpp"

#include <algorithm>

#include "lib/base/paths.hpp"
#include "lib/base/percent.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma {
namespace {

Result<std::string> percent_decode(std::string_view text) {
    const auto [decoded, has_stray_percent] = base::percent_decode(text);
    if (has_stray_percent) return text::invalid("a URL writes % as %25, and cannot hold %00");
    return decoded;
}

// Consumes the host, with its brackets if it has any.
Result<std::string> take_host(std::string_view& text) {
    const bool bracketed = text.starts_with('[');
    const size_t end = std::min(text.find_first_of(bracketed ? "]" : ":/?"), text.size());
    if (bracketed && end == text.size()) return text::invalid("the ] after the IPv6 address is missing");
    const std::string_view host = bracketed ? text.substr(1, end - 1) : text.substr(0, end);
    text.remove_prefix(end + (bracketed ? 1 : 0));
    // Two colons apart are a misplaced port, as in server:2049:/export.
    const std::string_view before_path = text.substr(0, text.find_first_of("/?"));
    if (!bracketed && (before_path.starts_with("::") || std::ranges::count(before_path, ':') > 2)) {
        return text::invalid("an IPv6 address goes in brackets, as in [2001:db8::1]:/export");
    }
    if (host.empty())
        return text::invalid("the server is missing; write server:/export or nfs://server/export");
    if (host.find('@') != std::string_view::npos)
        return text::invalid("NFS has no user names; use the options uid and gid");
    return std::string(host);
}

Result<Source> parse_url(std::string_view rest) {
    Source source;
    TRY_ASSIGN(source.host, take_host(rest));
    // RFC 6874 writes a zone as %25eth0.
    if (const size_t zone = source.host.find("%25"); zone != std::string::npos)
        source.host.erase(zone + 1, 2);
    if (rest.starts_with(':')) {
        const std::string_view port = rest.substr(1, rest.find_first_of("/?") - 1);
        if (!port.empty()) source.options.push_back("port=" + std::string(port));
        rest.remove_prefix(1 + port.size());
    }
    if (!rest.empty() && rest[0] != '/' && rest[0] != '?') return text::invalid("a / must follow the server");
    const size_t query = std::min(rest.find('?'), rest.size());
    TRY_ASSIGN(const std::string path, percent_decode(rest.substr(0, query)));
    source.path = Source::clean_path(path);
    for (const std::string_view option : text::split(rest.substr(std::min(query + 1, rest.size())), "&,;")) {
        TRY_ASSIGN(source.options.emplace_back(), percent_decode(option));
    }
    return source;
}

Result<Source> parse_host_and_path(std::string_view rest) {
    Source source;
    TRY_ASSIGN(source.host, take_host(rest));
    if (!rest.starts_with(':')) return text::invalid("write server:/export or nfs://server/export");
    rest.remove_prefix(1);
    if (!rest.empty() && rest[0] != '/')
        return text::invalid("the export's path starts with /, and a port goes in port=");
    source.path = Source::clean_path(rest);
    return source;
}

Result<Source> parse_either(std::string_view text) {
    const size_t scheme_end = text.find("://");
    const std::string scheme = text::lowercase(text.substr(0, scheme_end));
    if (scheme_end == std::string_view::npos) return parse_host_and_path(text);
    if (scheme == "nfs") return parse_url(text.substr(scheme_end + 3));
    for (const char* other : {"http", "https", "file", "smb", "nfs3", "nfs4", "nfsrdma", "rdma"}) {
        if (scheme == other) return text::invalid("a URL starts with nfs://");
    }
    return parse_host_and_path(text); // server://export, with a doubled slash
}

} // namespace

std::string Source::clean_path(std::string_view path) {
    return base::clean_path(path);
}

std::string_view Source::trim(std::string_view typed) {
    const std::string_view bare = text::trim(typed);
    if (bare.find(":/") == std::string_view::npos || text::lowercase(bare).starts_with("nfs://")) return bare;
    const auto start = static_cast<size_t>(bare.data() - typed.data());
    if (start == 0) return typed.substr(0, typed.find_last_not_of("\r\n") + 1);
    const char before = typed[start - 1];
    return before == '"' || before == '\'' ? typed.substr(start, typed.rfind(before) - start) : bare;
}

Result<Source> Source::parse(std::string_view text) {
    auto source = parse_either(trim(text));
    if (!source) return source.error().prefixed("bad source '" + std::string(text) + "'");
    return source;
}

} // namespace nfsrdma
