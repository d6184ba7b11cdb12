// Parsing libnfs's URLs.
#include <algorithm>
#include <cstring>
#include <optional>

#include "compat/libnfs/context.hpp"
#include "lib/base/percent.hpp"

using namespace nfsrdma::libnfs;

namespace {

// Takes what precedes the first of `separators`, and leaves the rest with its separator.
std::string_view take_until(std::string_view& text, const char* separators) {
    const std::string_view start = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(start.size());
    return start;
}

std::string decode(std::string_view text) {
    return dialect.decodes_urls ? nfsrdma::base::percent_decode(text).text : std::string(text);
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
    if (strcasecmp(std::string(text, 0, scheme.size()).c_str(), "nfs://") != 0)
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
