#include "compat/libnfs/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace nfsrdma::libnfs {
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

} // namespace nfsrdma::libnfs
